"""The best model, to be read: as text, in a notebook, as LaTeX or as SymPy."""

import html
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.results import stored
from bayesdisc.results.container import Result, group, settings
from bayesdisc.results.figures import with_error
from bayesdisc.results.notation import latex, latex_number, to_sympy
from bayesdisc.system import System
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Term

DOUBTFUL = (0.1, 0.9)  # probabilities between which a term is named as doubtful
_MOST_DOUBTS = 8


class Addend(NamedTuple):
    term: Term
    mean: float
    sd: float  # 0 for a fixed weight, NaN where the method gives no error bar


@dataclass(frozen=True)
class FittedEquation:
    left: Expr
    addends: tuple[Addend, ...]

    def _right(self, write: Callable[[Addend], str]) -> str:
        text = " ".join(f"{'-' if a.mean < 0 else '+'} {write(a)}" for a in self.addends)
        return "0" if not text else text[2:] if text[0] == "+" else "-" + text[2:]

    def __str__(self) -> str:
        def write(addend: Addend) -> str:
            weight, (label, expr) = with_error(abs(addend.mean), addend.sd), addend.term
            if expr == ex.ONE:
                return weight
            if (expr.op == "sum" and not label.startswith("(")) or label.startswith("-"):
                label = f"({label})"
            return label if weight == "1" else f"{weight} {label}"

        return f"{self.left.label or 0} = {self._right(write)}"

    def latex(self, order: tuple[str, ...]) -> str:
        def write(addend: Addend) -> str:
            weight, expr = latex_number(abs(addend.mean), addend.sd), addend.term.expr
            term = latex(expr, order)
            if expr.op == "sum" or term[0] in "-0123456789":
                term = rf"\left({term}\right)"
            return weight if expr == ex.ONE else term if weight == "1" else rf"{weight}\,{term}"

        return f"{latex(self.left)} &= {self._right(write)}"


@dataclass(frozen=True, repr=False)
class Equations:
    """The best model with its own weights (± one sd), and what a reader should know about it."""

    equations: tuple[FittedEquation, ...]
    remarks: tuple[str, ...]
    names: tuple[str, ...] = ()  # the order of a term's factors

    def __repr__(self) -> str:
        remarks = [
            textwrap.fill(remark, 100, subsequent_indent="  ", break_on_hyphens=False)
            for remark in self.remarks
        ]
        return "\n".join([*map(str, self.equations), "", *remarks]).rstrip()

    def _repr_html_(self) -> str:
        lines = html.escape("\n".join(map(str, self.equations)))
        remarks = "".join(f"<li>{html.escape(remark)}</li>" for remark in self.remarks)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><pre>{lines}</pre><ul>{remarks}</ul></div>'
        )

    def latex(self) -> str:
        """An `aligned` environment, for math mode."""
        lines = " \\\\\n".join(equation.latex(self.names) for equation in self.equations)
        return f"\\begin{{aligned}}\n{lines}\n\\end{{aligned}}"

    def sympy(self) -> dict[str, Any]:
        """Each equation's right side at its mean weights, by its label, in plain symbols."""
        return {
            e.left.label or "0": sum(
                (to_sympy(ex.number(a.mean)) * to_sympy(a.term.expr) for a in e.addends),
                to_sympy(ex.ZERO),
            )
            for e in self.equations
        }


def model_equations(system: System, mean: Floats, sd: Floats) -> tuple[FittedEquation, ...]:
    """One model's equations, from its weights (candidates,)."""
    return tuple(
        FittedEquation(
            equation.left,
            (
                *(Addend(term, weight, 0.0) for term, weight in equation.fixed),
                *(
                    Addend(system.terms[j], float(mean[j]), float(sd[j]))
                    for j in np.flatnonzero((system.owner == number) & (mean != 0))
                ),
            ),
        )
        for number, equation in enumerate(system.equations)
    )


def equations(result: Result) -> Equations:
    """The best model: it prints well, renders in a notebook, and has `.latex()` and `.sympy()`."""
    saved, system, estimates = settings(result), stored.system(result), group(result, "estimates")
    mean, sd = estimates["model_mean"].values[0], estimates["model_sd"].values[0]
    remarks = []
    if saved["averaged"]:
        chance = estimates["model_probability"].values[0]
        remarks.append(f"± is one sd, given this model, whose probability is {percent(chance)}.")
        remarks += _doubts(system, estimates["probability"].values, mean != 0)
    remarks += saved["notes"]
    remarks += [f"MisfitWarning: {text}" for text in saved["misfits"]]
    remarks += [f"AmbiguityWarning: {text}" for text in saved["ambiguities"]]
    return Equations(model_equations(system, mean, sd), tuple(remarks), system.scope.names)


def percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def _doubts(system: System, probability: Floats, selected: Floats) -> list[str]:
    groups = {
        "Doubtful terms": np.flatnonzero(selected & (probability < DOUBTFUL[1])),
        "Possible further terms": np.flatnonzero(~selected & (probability > DOUBTFUL[0])),
    }
    lines = []
    for title, members in groups.items():
        members = members[np.argsort(-probability[members].round(3), kind="stable")]
        named = [f"{system.labels[j]} ({percent(probability[j])})" for j in members[:_MOST_DOUBTS]]
        more = f", and {len(members) - len(named)} more" if len(members) > len(named) else ""
        lines += [f"{title}: {', '.join(named)}{more}."] if named else []
    return lines
