"""Find the relations among some terms: screen many sets, fit a few, and screen about the best."""

from functools import cache
from itertools import islice

import numpy as np

from bayesdisc.arrays import Floats, Ints, Mask
from bayesdisc.implicit.ranking import NEAR, Choices, Ranking, Scatter, score, tolerance
from bayesdisc.implicit.relation import Relation, fit_relation
from bayesdisc.implicit.rows import Source
from bayesdisc.implicit.screen import Terrain, screen
from bayesdisc.inference.prior import PARSIMONY
from bayesdisc.inference.rows import triangle

MOST_TERMS = 12  # in one relation
_WIDTH, _ROUNDS = 16, 4
_CONTENDING = 14.0  # nats behind the leader within which a set is worth fitting
_USUAL_OCCAM = 2.5  # nats per term, where the screen cannot know better
_NEEDED = 9.0  # χ²: terms that bring less are not needed


def search(source: Source, choices: Choices, closest: bool) -> Ranking | None:
    """None if the terms hold no relation, or, unless the `closest` is wanted, none that can fit."""
    rows, (share, _, clean) = source.count, source.quality
    guide = choices.places[choices.guide]
    data, noise = source.whitened(guide, 1 / source.sizes[guide], choices.places)

    @cache
    def hopeful(degree: int) -> Floats | None:
        excess, weights = singular(data, noise, choices.degree <= degree)
        return weights if excess < max(2 * tolerance(rows), clean * (NEAR / share) ** 2) else None

    def ranked(systematic: bool) -> Ranking | None:
        pool = _Pool(source, choices, Scatter.of(source, systematic))
        simplest = np.where(choices.leads, choices.cost, np.inf).argmin()
        pool.grow(data, noise, np.eye(len(choices.cost))[simplest])
        # One leader's noise is like that of its law. Among several, none need be.
        if choices.slopes.any() and (ranking := pool.ranking()) and ranking.fits:
            return ranking
        likes = (like for like in map(hopeful, degrees) if like is not None)
        for like in islice(likes, 2):
            pool.grow(data, noise, like)
        return pool.ranking()

    degrees = np.unique(choices.degree).tolist()
    if hopeful(degrees[-1]) is None:
        return ranked(systematic=True) if closest else None
    ranking = ranked(systematic=clean)
    if ranking and not clean and not ranking.is_white and (closest or ranking.fits):
        return ranked(systematic=True)
    return ranking


def singular(data: Floats, noise: Floats, used: Mask) -> tuple[float, Floats]:
    """The χ² per row and the weights of the sum of the used terms that is least for its noise."""
    norms = np.linalg.norm(data[:, used], axis=0) + 1e-300
    factor = triangle(np.vstack([data[:, used] / norms, 1e-9 * np.eye(len(norms))]))
    inverse = np.linalg.inv(factor) / norms[:, None]
    whitened = noise[:, used] @ inverse
    sizes, axes = np.linalg.eigh(whitened.T @ whitened)
    weights = np.zeros(len(used))
    weights[used] = inverse @ axes[:, -1]
    return 1 / max(sizes[-1], 1e-300), weights


class _Pool:
    """The relations fitted so far."""

    def __init__(self, source: Source, choices: Choices, scatter: Scatter) -> None:
        self.source, self.choices, self.scatter = source, choices, scatter
        self.relations: list[Relation] = []
        self.tried: set[bytes] = set()
        self.best: Relation | None = None
        self.climbed: Relation | None = None
        self.top = -np.inf
        self.largest = min(MOST_TERMS, len(choices.cost), max(source.count // 2, 3))

    def ranking(self) -> Ranking | None:
        if not self.relations:
            return None
        return Ranking.of(self.source, self.choices, self.scatter, self.relations)

    def grow(self, data: Floats, noise: Floats, like: Floats) -> None:
        """Screen these rows for relations whose noise is `like` that of the given weights.

        Then screen about the best relation, until that stays the best.
        """
        source, own, spent = self.source, self.choices.places, 0.0
        for _ in range(_ROUNDS):
            previous = self.best
            for places, start in self._proposals(data, noise, like, spent):
                self._try(places, start)
            self._climb()
            if self.best is None or self.best is previous:
                return
            places, like = self.best.places, np.zeros(len(own))
            weights = like[own.searchsorted(places)] = self.best.weights / source.sizes[places]
            # With the noise taken out, the columns tell how far a set is from the fitted path.
            data = source.corrected(places, weights, own)[:, :-1]
            noise, spent = source.whitened(places, weights, own)[1], self.best.chi2 / source.count

    def _proposals(
        self, data: Floats, noise: Floats, like: Floats, spent: float
    ) -> list[tuple[Ints, Floats]]:
        """Sets, with guesses of their weights. `spent` χ² per row was taken out of the data."""
        source, choices, rows = self.source, self.choices, self.source.count
        norms, reference = np.linalg.norm(data, axis=0) + 1e-300, noise @ like
        unit = data / norms
        terrain = Terrain(
            unit.T @ unit,
            reference @ noise / (norms * np.linalg.norm(reference) + 1e-300),
            choices.cost + PARSIMONY + _USUAL_OCCAM,
            choices.leads,
            choices.quotients,
            self.scatter.rows / 2,
            self.scatter.offset / rows + spent,
            tolerance(rows) - spent if source.quality.trusted else 0.0,
        )
        beams = screen(terrain, self.largest, _WIDTH)
        proposals = []
        for entry in _promising(beams.loss, source.budget, first=not spent):
            rising = beams.members[entry][: entry[0]].argsort()
            members = beams.members[entry][rising]
            start = beams.weights[entry][rising] / norms[members]
            proposals.append((choices.places[members], start))
        return proposals

    def _climb(self) -> None:
        """Fit the best relation's near neighbours, until it stays the best."""
        choices, sizes = self.choices, self.source.sizes
        while self.best is not None and self.best is not self.climbed:
            best = self.climbed = self.best
            covariance, local = best.root @ best.root.T, choices.places.searchsorted(best.places)
            doubt = 4 * _NEEDED * covariance.diagonal() * self.scatter.variance(best)
            for j in np.flatnonzero(best.weights**2 < doubt):
                start = best.weights - covariance[j] * best.weights[j] / covariance[j, j]
                kept = local != local[j]
                shared = (choices.quotients[:, local[kept]] >= 0).all(1).any()
                if kept.sum() > 1 and choices.leads[local[kept]].any() and not shared:
                    self._try(best.places[kept], (start / sizes[best.places])[kept])
            weights = np.zeros(len(sizes))
            weights[best.places] = best.weights / sizes[best.places]
            for divisor in choices.places[choices.divisors[:, local].any(1)]:
                places = np.union1d(best.places, divisor)
                if len(places) <= self.largest:
                    self._try(places, weights[places])

    def _try(self, places: Ints, start: Floats) -> None:
        source, choices, scatter = self.source, self.choices, self.scatter
        if places.tobytes() in self.tried or not start.any():
            return
        self.tried.add(places.tobytes())
        cost = choices.cost_of(places)
        room = min(2 * (_CONTENDING - self.top - cost) / scatter.rows, 200)
        ceiling = source.count * np.exp(room) - scatter.offset
        relation = fit_relation(source, places, start * source.sizes[places], scatter.rows, ceiling)
        if relation is not None and _is_needed(relation, choices, scatter):
            self.relations.append(relation)
            if (value := score(source, choices, scatter, relation)) > self.top:
                self.best, self.top = relation, value


def _promising(loss: Floats, budget: int, first: bool) -> list[tuple[int, ...]]:
    """Entries of the beams (sizes, kinds, width).

    The screen overrates the loss of a set whose noise is unlike the one expected. So the best set
    of each smaller size and each kind is tried as well, from the largest down.
    """
    loss = loss.copy()
    loss[:2] = np.inf
    order = np.argsort(loss, axis=None, kind="stable")[: budget // 4 if first else budget]
    order = order[loss.flat[order] < loss.min() + _CONTENDING]
    entries = list(zip(*np.unravel_index(order, loss.shape), strict=True))
    slots, sizes = loss.argmin(2), range(entries[0][0] if entries else 0, 1, -1)
    heads = [(size, kind, slots[size, kind]) for size in sizes for kind in range(loss.shape[1])]
    return entries + [entry for entry in heads if np.isfinite(loss[entry])][:budget]


def _is_needed(relation: Relation, choices: Choices, scatter: Scatter) -> bool:
    """False for a relation with no leading term, or with a common factor, plus idle terms."""
    root, weights = relation.root * np.sqrt(scatter.variance(relation)), relation.weights
    weak = weights**2 < _NEEDED * (root**2).sum(1)
    local = choices.places.searchsorted(relation.places)
    leads, lacking = choices.leads[local], choices.quotients[:, local] < 0
    idle = weak | (np.abs(weights) < NEAR)  # a factor that vanishes needs a tiny term to mend it
    if (len(local) == 2 and weak.any()) or lacking[lacking.sum(1) == 1][:, idle].any():
        return False
    if not weak[leads].all():
        return True
    return bool(np.sum(np.linalg.lstsq(root[leads], weights[leads])[0] ** 2) > _NEEDED)
