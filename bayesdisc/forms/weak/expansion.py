"""Terms to first order about a smooth field, so that noise enters them linearly."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr

Orders = tuple[int, ...]  # of a derivative, along each axis


@dataclass(frozen=True)
class Expansion:
    terms: tuple[Expr, ...]
    axes: tuple[str, ...]

    @cached_property
    def variables(self) -> tuple[Expr, ...]:
        return tuple(ex.variables_in(self.terms))

    @cached_property
    def jets(self) -> tuple[Expr, ...]:
        """The measured variables and their derivatives, as the terms use them."""
        return tuple(v for v in self.variables if v.name not in self.axes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The measured variables."""
        return tuple(dict.fromkeys(jet.name for jet in self.jets))

    @cached_property
    def orders(self) -> Orders:
        """The highest derivative along each axis."""
        return tuple(max((jet.axes.count(a) for jet in self.jets), default=0) for a in self.axes)

    def about(self, places: tuple[int, ...]) -> tuple[Expr, ...]:
        """How each of these terms changes, given a `change` in every jet."""
        return tuple(ex.tangent(self.terms[j], self.jets) for j in places)

    @cached_property
    def unbiased(self) -> tuple[Expr, ...]:
        """The terms less what the smooth field's own noise adds, by the `covariance` of jets."""
        return tuple(ex.add(term, ex.negate(_curvature(term, self.axes))) for term in self.terms)

    @cached_property
    def pairs(self) -> tuple[tuple[Expr, Expr], ...]:
        """The jets whose `covariance` matters."""
        used = ex.variables_in(self.unbiased)
        return tuple((a, b) for a in self.jets for b in self.jets if covariance(a, b) in used)


def covariance(first: Expr, second: Expr) -> Expr:
    return ex.variable(f"`{first.label}`{second.label}")


def jets_of(term: Expr, axes: tuple[str, ...]) -> list[Expr]:
    return sorted(v for v in ex.variables(term) if v.name not in axes)


@lru_cache(maxsize=1 << 14)
def _curvature(term: Expr, axes: tuple[str, ...]) -> Expr:
    return ex.add(
        *(
            ex.multiply(ex.number(0.5), ex.partial(ex.partial(term, a), b), covariance(a, b))
            for a, b in product(jets_of(term, axes), repeat=2)
            # Different variables have independent noise, and odd derivatives cancel on average.
            if a.name == b.name and all((a.axes + b.axes).count(axis) % 2 == 0 for axis in axes)
        )
    )
