"""The plausible models and their probabilities, under a proper prior on the weights."""

from itertools import groupby

import numpy as np
from scipy.special import log_ndtr

from bayesdisc.arrays import Floats, Ints
from bayesdisc.inference.gaussian import Gaussian
from bayesdisc.inference.prior import REFUND, RESERVE, Prior, log_weight_density
from bayesdisc.inference.regression import Regression
from bayesdisc.inference.rows import Rows
from bayesdisc.inference.search import Explorer, Model, ranked

REACH = 7.0  # nats below the top at which a model stops mattering
_EXPANDED, _PER_MODEL, _MOST = 12, 100, 300


def plausible_models(regression: Regression) -> tuple[list[Gaussian], Floats]:
    """Models, the best first and then by probability, and those probabilities."""
    best, (log_odds, homes) = regression.best, _weighed(regression)
    if regression.rival is not None:
        other, lead = regression.rival
        lead += (REFUND - RESERVE) * (len(other.best) - len(best))
        own, places = _weighed(other)
        for model, odds in own.items():
            log_odds[model] = np.logaddexp(log_odds.get(model, -np.inf), odds + lead)
        homes = places | homes
    floor = max(log_odds.values()) - REACH
    models = [best, *(m for m in ranked(log_odds) if m != best and log_odds[m] > floor)]
    odds = np.exp(np.array([log_odds[model] for model in models]) - floor)
    return [batch.posterior(i) for batch, i in map(homes.__getitem__, models)], odds / odds.sum()


def _weighed(found: Regression) -> tuple[dict[Model, float], dict[Model, tuple["_Batch", int]]]:
    """Each model's log odds against the best, and where its posterior is to be had."""
    log_odds, homes = {}, {}
    for size, group in groupby(sorted(_pool(found), key=len), len):
        models = list(group)
        batch = _Batch(
            found.rows, found.prior, np.array(models, np.intp).reshape(len(models), size)
        )
        for i, model in enumerate(models):
            log_odds[model] = batch.log_odds[i] + _bonus(model, found.bonus)
            homes[model] = batch, i
    return {model: odds - log_odds[found.best] for model, odds in log_odds.items()}, homes


def _bonus(model: Model, known: dict[Model, float]) -> float:
    """Rows about one model flatter others. A model not refitted fares as the nearest one did."""
    if not known:
        return 0.0
    return known[min(known, key=lambda other: len(set(model).symmetric_difference(other)))]


def _pool(found: Regression) -> list[Model]:
    """Grow the models met by the neighbours of the most probable ones."""
    best, explorer, expanded = found.best, Explorer(found.rows, found.prior), {found.best}

    def lenient(scores: dict[Model, float]) -> dict[Model, float]:
        return {m: score + REFUND * len(m) + _bonus(m, found.bonus) for m, score in scores.items()}

    pool = lenient(found.met | explorer.around(best, np.inf, 0))
    model: Model | None = best
    floor = pool[best] - REACH
    while model is not None and len(expanded) <= _EXPANDED:
        expanded.add(model)
        score_floor = floor - REFUND * (len(model) + 1) - _bonus(model, found.bonus)
        pool |= lenient(explorer.around(model, score_floor, _PER_MODEL))
        waiting = [m for m, score in pool.items() if score > floor + 3 and m not in expanded]
        model = max(waiting, key=lambda m: round(pool[m], 4), default=None)
    return [best, *(m for m in ranked(pool)[:_MOST] if m != best and pool[m] > floor)]


class _Batch:
    """Models of one size, each weight with its own Gaussian stand-in for the heavy-tailed prior."""

    def __init__(self, rows: Rows, prior: Prior, places: Ints) -> None:
        self.rows, self.places = rows, places
        count, size = places.shape
        columns = np.vstack([rows.scaled, np.zeros(len(rows.columns) + 1)]).T
        with_target = np.column_stack([places, np.full(count, -1)])
        factor = np.linalg.qr(columns[with_target].transpose(0, 2, 1), mode="r")
        self.freedom = np.inf if rows.known_noise else rows.count - size
        self.noise = np.ones(count) if rows.known_noise else factor[:, -1, -1] ** 2 / self.freedom
        factor /= np.sqrt(self.noise)[:, None, None]

        mean, variance = self._solve(factor)
        width = np.maximum(mean**2 - variance, np.minimum(variance, 1.0))
        ridge = np.eye(size, size + 1) / np.sqrt(width)[:, :, None]
        factor = np.linalg.qr(np.concatenate([factor, ridge], axis=1), mode="r")
        mean, variance = self._solve(factor)

        # What the data alone say of each weight, against the true prior in place of its stand-in.
        seen = 1 / np.maximum(1 / variance - 1 / width, 1e-9 / width)
        estimate = mean * seen / variance
        stand_in = -0.5 * (estimate**2 / (seen + width) + np.log(seen + width))
        per_term = log_weight_density(estimate, seen) - stand_in - prior.cost[places]
        per_term -= 0.5 * np.log(width * np.einsum("mii->mi", factor)[:, :size] ** 2)
        if prior.sign.any():
            z = prior.sign[places] * mean / np.sqrt(variance)
            per_term += np.log(2) + log_ndtr(z)
        chi2 = factor[:, -1, -1] ** 2
        fit = chi2 if rows.known_noise else rows.count * np.log(chi2 * self.noise)
        self.log_odds = per_term.sum(1) + prior.refund(places, mean) - 0.5 * fit

    def _solve(self, factor: Floats) -> tuple[Floats, Floats]:
        self.root = np.linalg.inv(factor[:, :-1, :-1])
        self.mean = np.einsum("mij,mj->mi", self.root, factor[:, :-1, -1])
        return self.mean, (self.root**2).sum(2)

    def posterior(self, i: int) -> Gaussian:
        scale = self.rows.scale[self.places[i]]
        mean, root = self.mean[i] * scale, self.root[i] * scale[:, None]
        return Gaussian(self.places[i], mean, root, 1 / self.noise[i], self.freedom)
