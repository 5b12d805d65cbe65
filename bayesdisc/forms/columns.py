"""Terms evaluated on measurements, which must give finite numbers."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.errors import InputError
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Term
from bayesdisc.terms.program import evaluate

_LARGEST = 1e140  # sums of squares of anything larger overflow


def term_columns(
    terms: Sequence[Term], values: dict[Expr, Floats], place: Callable[[int], str]
) -> Floats:
    """(terms, points). A value is NaN only where a variable of its term is NaN (empty)."""
    columns = evaluate([term.expr for term in terms], values)
    for j in np.flatnonzero(~(np.abs(columns) < _LARGEST).all(1)).tolist():
        used = sorted(ex.variables(terms[j].expr))
        bad = ~(np.abs(columns[j]) < _LARGEST)
        for variable in used:
            bad &= ~np.isnan(values[variable])
        if bad.any():
            point = int(bad.argmax())
            there = "".join(f", {v.label} = {values[v][point]:.6g}" for v in used if v != ex.TIME)
            raise InputError(
                f"Expected the term {terms[j].label!r} to be finite on the data, but it is "
                f"{columns[j, point]:.3g} at {place(point)}{there}. Remove the term, or shift or "
                "rescale what it is a function of."
            )
    return columns
