"""Expressions as LaTeX and as SymPy, built from their trees so that users' names stay text."""

import re
from collections.abc import Sequence
from typing import Any

from bayesdisc.results.figures import figures
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.spelling import in_order

_SPECIAL = {"\\": r"\backslash{}", "^": r"\hat{}", "~": r"\sim{}", " ": r"\ "}
_SPECIAL |= {sign: f"\\{sign}" for sign in "#$%&_{}"} | {"<": "{<}", ">": "{>}"}


def _name(name: str) -> str:
    """A name or a unit, upright unless it is one letter, with nothing in it read as a command."""
    if re.fullmatch("[A-Za-z]", name):
        return name
    return r"\mathrm{" + "".join(_SPECIAL.get(letter, letter) for letter in name) + "}"


def latex_number(mean: float, sd: float = 0.0) -> str:
    value, error, exponent = figures(mean, sd)
    text = rf"({value} \pm {error})" if error else value
    return rf"{text} \times 10^{{{exponent}}}" if exponent else text


def latex(expr: Expr, order: Sequence[str] = ()) -> str:
    def bracketed(part: Expr, *loose: str) -> str:
        text = latex(part, order)
        return rf"\left({text}\right)" if part.op in loose else text

    if expr.op == "number":
        return latex_number(expr.value)
    if expr.op == "variable":
        return _name(expr.name) + (f"_{{{' '.join(map(_name, expr.axes))}}}" if expr.axes else "")
    if expr.op == "sum":
        return " + ".join(latex(addend, order) for addend in expr.args).replace("+ -", "- ")
    if expr.op in ex.FUNCTIONS:
        return rf"\operatorname{{{expr.op}}}\left({latex(expr.args[0], order)}\right)"
    if expr.op == "power" and ex.split_power(expr)[1] > 0:
        base = bracketed(expr.args[0], "sum", "product", "power")
        return f"{base}^{{{latex(expr.args[1], order)}}}"
    above, below = (
        r"\,".join(bracketed(factor, "sum") for factor in side) for side in in_order(expr, order)
    )
    return rf"\frac{{{above or 1}}}{{{below}}}" if below else above


def to_sympy(expr: Expr) -> Any:
    import sympy

    if expr.op == "number":
        return (
            sympy.Integer(int(expr.value)) if expr.value.is_integer() else sympy.Float(expr.value)
        )
    if expr.op == "variable":
        return sympy.Symbol(expr.label)
    builders = {"sum": "Add", "product": "Mul", "power": "Pow", "abs": "Abs"}
    name = ({function: function for function in ex.FUNCTIONS} | builders)[expr.op]
    return getattr(sympy, name)(*map(to_sympy, expr.args))
