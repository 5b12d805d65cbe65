"""Score rival relations by their evidence, and judge whether the best of them fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Ints, Mask
from bayesdisc.implicit.relation import Relation
from bayesdisc.implicit.rows import FINEST, Source
from bayesdisc.inference.prior import PARSIMONY, REFUND, spread

NEAR = 1e-3  # on clean data, a miss below this may be the simulation's own error
VAGUE = 0.1  # an error bar too large to settle a doubt
_FAR = 0.15  # a miss that correlated noise would hardly explain
_MARGIN = 5.0  # nats by which a later library must win, as it offers more to choose from
_BLIND, _LOOSE = 0.7, 0.1  # where the bound on the noise is this high, a larger miss is misfit
_DIVISOR = 0.4  # the share of its cost that a term pays if it divides another
# Nats, and more per row, for a rate that is infinite among the data: a path is free to jump there.
_POLE, _POLE_PER_ROW = 6.0, 0.05
_REAL = 1e3  # a tiny term can mend a simulation's error, but only a real one divides χ² by this
_SLACK = 1e-3  # nats per row that a term can gain from χ² being only of first order in the noise
_TRUST = 30.0  # the measured noise level counts as so many rows
_SYSTEMATIC = 16.0  # errors that are not noise inform like so many rows, however many there are


class Choices(NamedTuple):
    """The terms that a search may use, and what it knows of each."""

    places: Ints  # among the source's terms, rising
    cost: Floats  # minus the log prior odds that the term is present
    degree: Ints
    leads: Mask  # a relation needs one of these
    quotients: Ints  # (factors, terms): the choice that is left without the factor, or -1
    divisors: Mask  # (terms, terms): whether the first divides the second
    slopes: Floats  # (terms, points): the derivative by the leader, or NaN where it is not known
    guide: Ints  # a few simple ones, whose sum has noise like that of any relation

    def cost_of(self, places: Ints) -> float:
        """Multiplying out a denominator brings in terms with their divisors, so these are cheap."""
        local = self.places.searchsorted(places)
        cost, inherited = self.cost[local], self.divisors[local][:, local].any(1)
        return float(np.where(inherited, _DIVISOR * cost, cost).sum() + PARSIMONY * len(local))


class Scatter(NamedTuple):
    """A model of the residuals, under which the log likelihood is -rows/2 log(χ² + offset)."""

    rows: float
    offset: float

    @classmethod
    def of(cls, source: Source, systematic: bool) -> "Scatter":
        floor = source.count * (FINEST / source.quality.share) ** 2
        if systematic:
            return cls(min(source.count, _SYSTEMATIC), floor)
        if source.quality.trusted:
            return cls(source.count + _TRUST, _TRUST)
        return cls(source.count, floor)

    def freedom(self, relation: Relation) -> float:
        return max(self.rows - len(relation.places) + 1, 3.0)

    def variance(self, relation: Relation) -> float:
        """Of the noise, as a multiple of what was measured."""
        return (relation.chi2 + self.offset) / self.freedom(relation)


def score(source: Source, choices: Choices, scatter: Scatter, relation: Relation) -> float:
    """The log evidence and prior, less a cost per term that stands in for the paper's threshold."""
    local = choices.places.searchsorted(relation.places)
    noise, size = scatter.variance(relation), len(local)
    prior = np.log(spread(relation.weights, noise * (relation.root**2).sum(1))).sum()
    occam = relation.log_volume + 0.5 * ((size - 1) * np.log(noise) - prior)
    fit = -0.5 * scatter.rows * np.log((relation.chi2 + scatter.offset) / source.count)
    slope = relation.weights / source.sizes[relation.places] @ choices.slopes[local]
    low, high = slope.min(), slope.max()
    pole = (_POLE + _POLE_PER_ROW * scatter.rows) * (min(-low, high) > 0.01 * (high - low))
    share, trusted, _ = source.quality
    if not trusted and relation.chi2 * share**2 < source.count * NEAR**2:
        tiny = np.count_nonzero(np.abs(relation.weights) < 5 * NEAR)
        fit -= 0.5 * scatter.rows * np.log(_REAL) * tiny
    fit -= _SLACK * scatter.rows * size
    return float(fit + occam - pole - choices.cost_of(relation.places))


def tolerance(rows: int) -> float:
    """Chance seldom gives a larger χ² per row, with an error in the measured noise allowed for."""
    return float(1.1 + 7 * np.sqrt(2 / rows))


@dataclass(frozen=True)
class Ranking:
    """Rival relations, the best first."""

    source: Source
    choices: Choices
    scatter: Scatter
    relations: list[Relation]
    scores: Floats

    @classmethod
    def of(
        cls, source: Source, choices: Choices, scatter: Scatter, relations: list[Relation]
    ) -> "Ranking":
        scores = np.array([score(source, choices, scatter, relation) for relation in relations])
        order = np.argsort(-scores.round(4), kind="stable")
        return cls(source, choices, scatter, [relations[i] for i in order], scores[order])

    @property
    def best(self) -> Relation:
        return self.relations[0]

    @cached_property
    def probability(self) -> Floats:
        odds = self.scores + REFUND * np.array([len(r.places) for r in self.relations])
        odds = np.exp(odds - odds.max())
        return odds / odds.sum()

    @property
    def excess(self) -> float:
        """The best relation's χ², as a multiple of what the measured noise would give."""
        return self.best.chi2 / (self.source.count - len(self.best.places) + 1)

    @property
    def error_bar(self) -> float:
        """The paper's (3.13), with the best relation's largest weight fixed."""
        variance = (self.best.root**2).sum(1) * self.scatter.variance(self.best)
        return float((variance / self.best.weights**2).sum())

    @property
    def miss(self) -> float:
        """The noise that the best relation needs, as a share of the variables' spread."""
        return float(np.sqrt(self.excess) * self.source.quality.share)

    @property
    def fits(self) -> bool:
        limit = tolerance(self.source.count)
        if self.source.quality.trusted:
            return self.excess < limit
        if self.source.quality.share > _BLIND:
            return self.miss < _LOOSE
        return self.excess < 2 * limit or self.miss < FINEST

    @property
    def is_white(self) -> bool:
        """Whether the best relation leaves independent noise."""
        return self.fits and self.best.persistence < max(0.3, 3.5 / np.sqrt(self.source.count))

    @property
    def close(self) -> bool:
        """Whether it may be the law, although a larger library could do better."""
        return self.fits or (self.source.quality.clean and self.miss < NEAR)

    @property
    def plausible(self) -> bool:
        """Whether it is worth showing, even if it does not fit."""
        return self.miss < _FAR and self.error_bar < VAGUE

    def beats(self, other: "Ranking") -> bool:
        """Whether it is to replace an earlier library's, even if the errors are systematic."""
        scatter = Scatter.of(self.source, systematic=True)
        old = score(other.source, other.choices, Scatter.of(other.source, True), other.best)
        return score(self.source, self.choices, scatter, self.best) > old + _MARGIN
