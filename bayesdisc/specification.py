"""From the user's `library`, `targets` and `assume` to the system of equations sought."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bayesdisc.errors import InputError
from bayesdisc.system import Equation, System
from bayesdisc.terms import expression as ex
from bayesdisc.terms.assumptions import Assumptions, left_side, read_assumptions
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import (
    Library,
    LibraryLike,
    Term,
    as_library,
    check_size,
    names_of,
    polynomials,
)
from bayesdisc.terms.parser import Scope

Libraries = LibraryLike | Mapping[str, LibraryLike]

_DEFAULT_SIZE = {2: 5000, 3: 600}  # candidates, over all equations; 300 for higher degrees
_HIGHEST_DEGREE = 7


@dataclass(frozen=True)
class Specification:
    """Everything about the equations but their candidate terms."""

    scope: Scope
    lefts: tuple[Expr, ...]
    known: Assumptions
    copies: dict[str, Expr] = field(default_factory=dict)

    @property
    def variables(self) -> list[Expr]:
        """What a builder uses by default: each column, with its derivatives below the left side."""
        orders = {left.name: len(left.axes) for left in self.lefts}
        return [
            ex.variable(name, "t" * order)
            for name in self.scope.columns
            for order in range(orders.get(name, 1))
        ]

    def default_libraries(self) -> Iterator[Library]:
        """Polynomials: degree 3 where the size allows, then those to try while misfit remains."""
        unknown, count = len(self.lefts) - len(self.known.equations), len(self.variables)
        fits = [
            degree
            for degree in range(2, _HIGHEST_DEGREE + 1)
            if unknown * math.comb(count + degree, degree) <= _DEFAULT_SIZE.get(degree, 300)
        ]
        yield polynomials(min(max(fits, default=1), 3))
        yield from (polynomials(degree) for degree in fits if degree > 3)

    def system(self, library: Libraries) -> System:
        terms = self._terms(library)
        equations = tuple(
            Equation(left, terms.get(left, ()), self.known.equations.get(left, ()))
            for left in self.lefts
        )
        check_size(sum(len(equation.terms) for equation in equations))
        pairs = [(equation.left, term.expr) for equation in equations for term in equation.terms]
        signs: dict[int, int] = {}
        required = set()
        for sign in self.known.signs:
            if (sign.left, sign.term) not in pairs:
                raise InputError(
                    f"The assumption {sign.text!r} is about a term that is no candidate for "
                    f"{sign.left.label}. Add the term to the library, or drop the assumption."
                )
            candidate = pairs.index((sign.left, sign.term))
            if signs.setdefault(candidate, sign.sign) != sign.sign:
                raise InputError(f"The assumption {sign.text!r} contradicts another. Keep one.")
            if sign.strict:
                required.add(candidate)
        sums = tuple(self.known.sums)
        return System(self.scope, equations, signs, frozenset(required), sums, self.copies)

    def _terms(self, library: Libraries) -> dict[Expr, tuple[Term, ...]]:
        unknown = [left for left in self.lefts if left not in self.known.equations]
        if isinstance(library, Mapping):
            given = {left_side(str(label), self.scope): part for label, part in library.items()}
            if set(given) != set(unknown):
                raise InputError(
                    f"Expected a library for each of {_listed(unknown)}, but got one for "
                    f"{_listed(given)}. Give one per equation, or choose equations with `targets`."
                )
            terms = {k: as_library(v).terms(self.scope, self.variables) for k, v in given.items()}
        else:
            terms = dict.fromkeys(unknown, as_library(library).terms(self.scope, self.variables))
        if not any(terms.values()):
            raise InputError(
                "There is nothing to find: the library is empty, or every equation is assumed. "
                "Give at least one candidate term."
            )
        for left, candidates in terms.items():
            for term in candidates:
                if left in ex.variables(term.expr):
                    raise InputError(
                        f"The term {term.label!r} holds {left.label}, the left side of its own "
                        "equation. Remove it, ask for a higher derivative with `targets`, or use "
                        "discover_implicit."
                    )
        return terms


def specify(
    scope: Scope,
    states: Sequence[str],
    targets: str | Iterable[str] | None,
    assume: str | Iterable[str] | None,
) -> Specification:
    """Decide which equations there are. A state that gets none is treated as an input."""
    known = read_assumptions(names_of(assume, "assume") or (), scope)
    labels = names_of(targets, "targets")
    asked = [*(left_side(label, scope) for label in labels or ()), *known.equations]
    lefts: dict[str, Expr] = {}
    for left in asked:
        if left.name not in states:
            raise InputError(
                f"Expected an equation for one of the states {', '.join(states)}, but "
                f"{left.label} is not one's. List {left.name!r} in `states`, not in `inputs`."
            )
        if lefts.setdefault(left.name, left) != left:
            raise InputError(
                f"Expected one equation per state, but got both {lefts[left.name].label} and "
                f"{left.label}. Keep one of them."
            )
    if labels is None:
        lefts = {name: ex.variable(name, "t") for name in states} | lefts
    for total in known.sums:
        for name in total:
            if name not in lefts or lefts[name] in known.equations or len(lefts[name].axes) > 1:
                raise InputError(
                    f"Expected a conserved sum of states whose first-order equations are to be "
                    f"found, but {name!r} is not one. Drop the sum, or seek {name}_t."
                )
    return Specification(scope, tuple(lefts[name] for name in states if name in lefts), known)


def _listed(lefts: Iterable[Expr]) -> str:
    return ", ".join(left.label for left in lefts) or "none"
