"""The options `units` and `constants`: keep the terms of one dimension, and convert them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

from bayesdisc.errors import InputError
from bayesdisc.terms import expression as ex
from bayesdisc.terms.dimensions import dimension, raised, ratio, unit_text
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Library, Term
from bayesdisc.terms.parser import Scope
from bayesdisc.terms.quantities import Measure, measure, split_quantity
from bayesdisc.terms.spelling import spell

MAX_CONSTANTS = 20
_MOST_FACTORS = 3  # constants, or their inverses, in one built term


@dataclass(frozen=True)
class Units:
    """What is known of the units. Without `measures`, they are only printed."""

    written: dict[str, str] = field(default_factory=dict)  # of columns and axes
    constants: dict[str, float] = field(default_factory=dict)  # each in its own unit
    measures: dict[str, Measure] = field(default_factory=dict)  # of every name, or of none
    notes: tuple[str, ...] = ()

    def scope(self, scope: Scope) -> Scope:
        return replace(scope, constants=tuple(self.constants))

    def dimension(self, expr: Expr) -> Expr | None:
        return dimension(expr, {name: m.dimension for name, m in self.measures.items()})

    def terms(
        self, library: Library, scope: Scope, variables: Sequence[Expr], like: Expr
    ) -> tuple[Term, ...]:
        """The library's terms that can be added to `like`, as numbers in its unit.

        A string that the user gave is kept or left out as it stands. A built term is multiplied
        by the fewest constants that give it the right dimension.
        """
        terms = library.terms(scope, variables)
        if not self.measures:
            return tuple(self.converted(term, like) for term in terms) if self.constants else terms
        wanted, given = self.dimension(like) or ex.ONE, set(library.parts)
        kept: dict[Term, None] = {}
        shapes = set()  # k*x and g*x/L would be one column twice
        for term in sorted(terms, key=lambda term: term.label not in given):
            own, built = self.dimension(term.expr), term.label not in given
            factor = own and self._products.get(ratio(wanted, own))
            if factor is None or not (built or own == wanted):
                continue
            if built:
                expr = ex.multiply(factor, term.expr)
                term = Term(spell(expr, (*self.constants, *scope.names)), expr)
            term = self.converted(term, like)
            if not built or ex.split_number(term.expr)[1] not in shapes:
                shapes.add(ex.split_number(term.expr)[1])
                kept[term] = None
        return tuple(kept)

    def families(
        self, library: Library, scope: Scope, variables: Sequence[Expr]
    ) -> list[tuple[Term, ...]]:
        """For an equation with no left side: the largest sets of terms that share a dimension."""
        if not self.measures:
            return [self.terms(library, scope, variables, ex.ONE)]
        leaders: dict[Expr | None, Expr] = {}
        for term in library.terms(scope, variables):
            leaders.setdefault(self.dimension(term.expr), term.expr)
        leaders.pop(None, None)
        found: dict[frozenset[Expr], tuple[Term, ...]] = {}
        for like in leaders.values():
            terms = self.terms(library, scope, variables, like)
            found.setdefault(frozenset(ex.split_number(term.expr)[1] for term in terms), terms)
        return [
            terms
            for shapes, terms in found.items()
            if len(terms) > 1 and not any(shapes < other for other in found)
        ]

    def converted(self, term: Term, like: Expr) -> Term:
        """With numbers for its constants, and in the unit of `like` if it has that dimension."""
        values = {ex.variable(name): ex.number(value) for name, value in self.constants.items()}
        if not self.measures:
            return Term(term.label, ex.substitute(term.expr, values))
        if self.dimension(term.expr) == self.dimension(like):
            in_si = ex.substitute(self._in_si(term.expr), values)
            size, rest = ex.split_number(ex.multiply(ex.number(1 / self._factor(like)), in_si))
            return Term(term.label, ex.multiply(ex.number(float(f"{size:.14g}")), rest))
        if ex.variables(term.expr) & values.keys():
            raise InputError(
                f"Expected {term.label!r} to have the dimension of {spell(like)}, which is "
                f"{self.describe(like)}. Correct the term, or the units."
            )
        return term

    def describe(self, expr: Expr) -> str:
        return unit_text(self.dimension(expr) or ex.ONE) or "that of a pure number"

    def _in_si(self, expr: Expr) -> Expr:
        return ex.substitute(
            expr,
            {
                v: ex.add(
                    ex.multiply(ex.number(self._factor(v)), v),
                    ex.number(0 if v.axes else self.measures[v.name].offset),
                )
                for v in ex.variables(expr)
            },
        )

    def _factor(self, expr: Expr) -> float:
        """The size, in SI units, of the unit of a product of variables."""
        sizes = {name: ex.number(m.factor) for name, m in self.measures.items()}
        return (dimension(expr, sizes, strict=False) or ex.ONE).value

    @cached_property
    def _products(self) -> dict[Expr | None, Expr]:
        """For each dimension that the constants can make, the shortest product that has it."""
        factors = [raised(ex.variable(name), n) for n in (1, -1) for name in self.constants]
        products: dict[Expr | None, Expr] = {}
        for size in range(_MOST_FACTORS + 1):
            for chosen in combinations_with_replacement(factors, size):
                product = ex.multiply(*chosen)
                products.setdefault(self.dimension(product), product)
        return products


def read_units(
    units: Any, constants: Any, scope: Scope, in_data: Mapping[str, str], time: str = "t"
) -> Units:
    """`in_data` holds the units that the data's headings give; `time` is the column behind t."""
    given = _texts(units, "units", "{'x': 'm', 't': 's'}")
    given = {"t" if name == time else name: text for name, text in given.items()}
    texts = _texts(constants, "constants", "{'g': '9.8 m/s^2'}")
    if len(texts) > MAX_CONSTANTS:
        raise InputError(
            f"Expected at most {MAX_CONSTANTS} constants, but got {len(texts)}. Combine some."
        )
    values = {name: _constant(name, text, scope) for name, text in texts.items()}
    numbers = {name: number for name, (number, _) in values.items()}
    written = {name: in_data[name] for name in scope.names if in_data.get(name)}
    if units is None:
        unused = [name for name, (_, unit) in values.items() if unit]
        note = f"Without `units`, {', '.join(unused)} count(s) as a plain number in the terms."
        return Units(written, numbers, notes=(note,) if unused else ())

    if missing := [name for name in scope.names if name not in given | written]:
        raise InputError(
            f"Expected `units` for each of {', '.join(scope.names)}, but {', '.join(missing)} "
            f"has none among {', '.join(given) or 'the headings'}. Add it; '1' is a pure number."
        )
    if written.get("t") and "t" in given:
        _check_time(written["t"], given["t"])
    written = {name: given.get(name, written.get(name)) or "1" for name in scope.names}
    measures = {name: measure(text, name) for name, text in written.items()}
    measures |= {name: measure(given.get(name, unit), name) for name, (_, unit) in values.items()}
    listed = [f"{name} in {text}" for name, text in written.items() if text != "1"]
    listed += [f"{name} = {text}" for name, text in texts.items()]
    note = (
        f"Units: {', '.join(listed) or 'none'}. Only terms of the right dimension were tried, each "
        "converted to the unit of its equation, so the weights are pure numbers."
    )
    return Units(written, numbers, measures, (note,))


def _texts(option: Any, name: str, example: str) -> dict[str, str]:
    if not isinstance(option, Mapping | None):
        raise InputError(f"Expected `{name}` as a dict, such as {example}, but got {option!r:.80}.")
    return {str(key): str(value).removesuffix(".0") for key, value in (option or {}).items()}


def _constant(name: str, text: str, scope: Scope) -> tuple[float, str]:
    if scope.lookup(name) or not re.fullmatch("[^`]+", name):
        raise InputError(
            f"Expected a constant to have a name of its own, without backticks, but {name!r} "
            f"cannot stand beside {', '.join(scope.names)}. Rename the constant."
        )
    number, unit = split_quantity(text)
    if number is None or not 0 < abs(number) < math.inf:
        raise InputError(
            f"Expected the constant {name!r} to start with a finite number other than 0, but got "
            f"{text!r:.80}. Write it as in '9.8 m/s^2'."
        )
    return number, unit


def _check_time(counted: str, given: str) -> None:
    """Dates are counted in a unit that the user did not choose, and may not expect."""
    try:
        expected = measure(counted, "t")
    except InputError:  # a heading's brackets may hold anything
        return
    if measure(given, "t") != expected:
        raise InputError(
            f"The data count time in {counted}, but `units` says {given}. "
            "Leave t out of `units`, or correct it."
        )
