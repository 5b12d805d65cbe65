"""Learn the measurement noise from how each value differs from what all the others predict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.forms.state_space.noise import EXTRA, Noise
from bayesdisc.forms.state_space.state import Pass, PathState

_MOST_OUTLIERS = 0.2
_NARROWEST = 16.0  # the least inflation of an outlier's variance
_FREEDOM = 4.0  # imagined values that agree with the present sd: they steady it on short data


class _Residuals(NamedTuple):
    """One entry per measured value. Its variance is other + own · (the noise's variance)."""

    state: Floats
    square: Floats
    other: Floats
    own: Floats
    power: Floats  # the expected square of the state itself

    def total(self, variance: Floats) -> Floats:
        return self.other + self.own * variance

    def fit(self, variance: Floats, kept: Mask) -> float:
        total = self.total(variance)
        return -0.5 * (np.log(total) + self.square / total) @ kept


def _residuals(state: PathState) -> _Residuals:
    def deleted(piece: Pass) -> tuple[Floats, ...]:
        shift, pull = piece.filter.smooth(piece.gap, piece.residual)
        variance, precision = piece.filter.variances()
        power = (state.path[piece.nodes] + shift) ** 2 + variance
        return tuple(array[piece.filter.seen] for array in (pull, precision, power))

    pull, precision, power = state.joined(deleted)
    noise, seen = state.noise, state.grid.series.seen
    variance = noise.variance[seen]
    ordinary = np.maximum(1 / precision - noise.excess[seen], 1e-6 * variance)
    own = ordinary / variance if noise.memory else np.ones_like(variance)
    other = np.maximum(ordinary - own * variance, 0.0)
    return _Residuals(seen.nonzero()[1], (pull / precision) ** 2, other, own, power)


def _sizes(found: _Residuals, kept: Mask, parts: Floats, floor: Floats) -> Floats:
    """Fixed-point steps on the variance's constant part and its part per state², (2, d)."""
    d, proportional = parts.shape[1], parts[1].any()
    for _ in range(12 if proportional else 2):
        constant, growing = parts[0][found.state], parts[1][found.state] * found.power
        total = found.total(constant + growing)
        surprise = found.square / total
        for k, part in enumerate((constant, growing)[: 1 + proportional]):
            say = part * found.own / total * kept
            steady = _FREEDOM * (not proportional) + 1e-9
            ratio = np.bincount(found.state, say * surprise, d) + steady
            parts[k] *= (ratio / (np.bincount(found.state, say, d) + steady)) ** (
                1 + proportional / 2
            )
        parts[0] = np.maximum(parts[0], floor**2)
    return parts


def _outliers(found: _Residuals, variance: Floats) -> tuple[Mask, float]:
    """The values better explained by a wider Gaussian, if that pays, and its inflation."""
    total = found.total(variance)
    z2 = found.square / total
    odd = z2 > 12
    if z2.max() > 16:
        for _ in range(4):
            share = max(odd.mean(), 1e-9)
            inflation = max((found.square / variance) @ odd / max(odd.sum(), 1), _NARROWEST)
            wide = total + (inflation - 1) * variance
            odds = np.log(share) + 0.5 * (z2 - found.square / wide - np.log(wide / total))
            odd = odds > 0
        if odds @ odd - odd.sum() > EXTRA and odd.mean() < _MOST_OUTLIERS:
            return odd, inflation
    return np.zeros_like(odd), 1.0


def _grows(found: _Residuals, variance: Floats, kept: Mask) -> bool:
    """A quick test of whether larger values have larger errors."""
    d = found.state.max() + 1
    size = np.sqrt(found.power)
    size /= (np.bincount(found.state, size, d) / np.bincount(found.state, None, d))[found.state]
    lean = (np.sqrt(size) - np.sqrt(size).mean()) * kept
    surprise = np.minimum(found.square / found.total(variance), 9.0)
    return bool(lean @ surprise > 2 * surprise.std() * np.linalg.norm(lean))


def learn_measurement(state: PathState) -> Noise:
    """The size of the noise, a part in proportion to the state, and the outliers."""
    noise, series, found = state.noise, state.grid.series, _residuals(state)
    if not np.isfinite(found.square + found.other).all():
        return noise
    seen, given = series.seen, series.known[series.seen]
    unknown, variance, odd = np.isnan(given), noise.variance[seen], noise.outliers[seen]
    parts = np.array([noise.sd, noise.share]) ** 2

    def variance_of(parts: Floats) -> Floats:
        learnt = parts[0][found.state] + parts[1][found.state] * found.power
        return np.where(unknown, learnt, variance)

    for _ in range(4):
        kept = ~odd & unknown
        power = np.bincount(found.state, found.power, len(noise.sd)) / np.maximum(seen.sum(0), 1)
        plain = np.array([parts[0] + parts[1] * power, 0 * power])
        plain = _sizes(found, kept, plain, noise.floor)
        best = plain
        if parts[1].any() or _grows(found, variance_of(plain), kept):
            least = np.array([0 * power, 0.01 * plain[0] / (power + 1e-300)])
            start = np.maximum(parts, least) if parts[1].any() else least * 50 + plain / 2
            mixed = _sizes(found, kept, start, noise.floor)
            gain = found.fit(variance_of(mixed), kept) - found.fit(variance_of(plain), kept)
            best = mixed if gain > EXTRA + 0.5 * len(power) else plain
        parts, before = best, odd
        variance = variance_of(parts)
        odd, inflation = _outliers(found, variance)
        if np.array_equal(odd, before):
            break

    variances, outliers = noise.variance.copy(), np.zeros_like(seen)
    variances[seen], outliers[seen] = variance, odd
    sd, share = np.sqrt(parts)
    return replace(
        noise, variance=variances, sd=sd, share=share, outliers=outliers, inflation=inflation
    )
