"""The libraries that are tried, one after another, when the user gives none."""

from dataclasses import dataclass
from functools import lru_cache
from math import comb

from bayesdisc.data.field import Field
from bayesdisc.forms.weak.windows import highest_order
from bayesdisc.terms import expression as ex
from bayesdisc.terms.derivatives import field_libraries
from bayesdisc.terms.expression import Expr
from bayesdisc.terms.library import Library, monomials
from bayesdisc.terms.parser import Scope

HIGHEST_DEGREE, HIGHEST_ORDER = 5, 2
LARGEST = 130  # terms of a tensor product
_USUAL = 32  # terms in the first search for one state's law


@dataclass(frozen=True)
class _Listed:
    """A builder of terms that are known already."""

    exprs: tuple[Expr, ...]

    def expressions(self, scope: Scope, variables: object) -> tuple[Expr, ...]:
        return self.exprs


def _library(exprs: list[Expr]) -> Library:
    return Library((_Listed(tuple(dict.fromkeys(exprs))),))


@dataclass(frozen=True)
class Vocabulary:
    """What terms are made of."""

    scope: Scope
    states: tuple[str, ...]

    def jets(self, order: int, only: frozenset[Expr] = frozenset()) -> list[Expr]:
        """The columns, and the states' derivatives up to this order: all, or `only` some."""
        rates = [ex.variable(name, "t" * k) for k in range(1, order + 1) for name in self.states]
        return [*map(ex.variable, self.scope.columns), *(r for r in rates if r in only or not only)]


def _tensor_products(jets: list[Expr], most: int = LARGEST) -> list[list[Expr]]:
    """Zhang and Lin's (2.4), from degree 1 up: all products of 1, t and the jets."""
    degrees = range(1, HIGHEST_DEGREE + 1)
    fitting = [d for d in degrees if d == 1 or comb(len(jets) + 1 + d, d) <= most]
    return [monomials([ex.TIME, *jets], degree) for degree in fitting]


def _rational(lower: list[Expr], jets: list[Expr]) -> list[Expr]:
    """The products that are linear in the jets beyond `lower`, to a degree that the size allows."""
    count = len(lower)
    degree = max(
        d
        for d in range(1, HIGHEST_DEGREE + 1)
        if comb(count + d, d) + comb(count + d - 1, d - 1) <= _USUAL
        or d == 1
        or (d == 2 and comb(count + d, d) <= LARGEST)
    )
    factors, highest = monomials(lower, degree - 1), [jet for jet in jets if jet not in lower]
    return monomials(lower, degree) + [ex.multiply(f, jet) for jet in highest for f in factors]


def _highest(supplied: frozenset[Expr]) -> int:
    return max((len(rate.axes) for rate in supplied), default=HIGHEST_ORDER)


def papers(words: Vocabulary, supplied: frozenset[Expr]) -> list[Library]:
    """The tensor products by degree, and within a degree by order: (2.5) to (2.8) and onwards."""
    orders = [_tensor_products(words.jets(k + 1, supplied)) for k in range(_highest(supplied))]
    return [_library(own[d]) for d in range(HIGHEST_DEGREE) for own in orders if d < len(own)]


@lru_cache(maxsize=16)
def growing(words: Vocabulary, supplied: frozenset[Expr], one_run: bool) -> list[Library]:
    """Rational laws first, as most laws are; then tensor products, of degree 3 and the highest.

    A small library's near miss would pass for a law, so none is tried before a larger one that
    costs as little. One run of one state obeys some law x_t = f(x) wherever it is monotonic, so
    there `t` competes from the start.
    """
    stages, orders = [], range(1, HIGHEST_ORDER + 1)
    if supplied:
        top = _highest(supplied)
        jets = words.jets(top, supplied)
        first = _tensor_products(jets, 40)[-1] + _rational(words.jets(top - 1, supplied), jets)
        stages += [first, _tensor_products(jets)[-1]]
    for order in orders:
        lower, jets = words.jets(order - 1), words.jets(order)
        if not (one_run and order == len(lower) == 1):
            stages.append(_rational(lower, jets))
        stages.append(_rational([ex.TIME, *lower], jets))
    for order in orders:
        products = _tensor_products(words.jets(order))
        stages += [*products[2:3], products[-1]]
    new = [s for i, s in enumerate(stages) if not any(set(s) <= set(old) for old in stages[:i])]
    return list(map(_library, new))


def for_field(words: Vocabulary, field: Field) -> list[Library]:
    """What `discover` would try, with each state's first derivative in time; then its second."""
    columns = words.jets(0)
    spatial = field_libraries(words.scope, columns, highest_order(field))
    first, second = (_library(words.jets(order)) for order in (1, 2))
    return [*(library + first for library in spatial), spatial[0] + second]
