"""The library of partial differential equations: space derivatives times powers of the fields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement

from bayesdisc.errors import InputError, whole_number
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Library, check_size, chosen, monomials, names_of, polynomials
from bayesdisc.terms.parser import MAX_EXPONENT, MAX_ORDER, Scope
from bayesdisc.terms.spelling import quote

_USUAL, _LARGEST = 64, 160  # candidates per equation in the default libraries


@dataclass(frozen=True)
class _Derivatives:
    order: int
    degree: int
    variables: tuple[str, ...] | None

    def expressions(self, scope: Scope, variables: Sequence[Expr]) -> Iterable[Expr]:
        if len(scope.axes) == 1:
            raise InputError(
                "Expected a field for `derivatives`, but the data have no space dimension. "
                "Use `polynomials`; for a higher derivative in time, use `targets`."
            )
        fields = chosen(self.variables, scope, variables)
        factors = monomials(fields, self.degree)
        slopes = [
            reduce(scope.derivative, axes, field)
            for order in range(1, self.order + 1)
            for field in fields
            if not field.axes
            for axes in combinations_with_replacement(scope.axes[1:], order)
        ]
        check_size(len(factors) * len(slopes))
        return [ex.multiply(factor, slope) for slope in slopes for factor in factors]


def derivatives(
    order: int, degree: int = 0, variables: str | Iterable[str] | None = None
) -> Library:
    """Space derivatives up to `order`, mixed ones too, each times every monomial up to `degree`.

    `derivatives(2, 1)` of one field u(t, x) is u_x, u*u_x, u_xx and u*u_xx.
    """
    order = whole_number(order, "order", 1, MAX_ORDER)
    degree = whole_number(degree, "degree", 0, MAX_EXPONENT)
    return Library((_Derivatives(order, degree, names_of(variables, "variables")),))


def field_libraries(scope: Scope, variables: Sequence[Expr], highest: int) -> list[Library]:
    """The default library, then a richer one to try if misfit remains.

    `highest` is the order of derivative that the grid can bear.
    """

    def library(*orders: int) -> Library:
        """Derivatives up to the first order alone, to the second times a field, and so on."""
        parts = [derivatives(min(order, highest), degree) for degree, order in enumerate(orders)]
        return sum(parts, polynomials(3))

    def fits(candidates: Library, limit: int) -> bool:
        return len(candidates.terms(scope, variables)) <= limit

    # Windows for fourth derivatives are wide, which costs much in two or three dimensions.
    order = 4 if len(scope.axes) == 2 else 2
    slopes = [f"{quote(name)}_{axis}" for name in scope.columns for axis in scope.axes[1:]]
    full, products = library(order, order, order), polynomials(2, slopes)
    choices = [full + products, full, library(order, 2), library(order, 1)]
    first = next((choice for choice in choices if fits(choice, _USUAL)), choices[-1])
    richer = first + library(4, 2) + products
    if fits(richer, len(first.terms(scope, variables))):
        return [first]
    return [first, richer] if fits(richer, _LARGEST) else [first]
