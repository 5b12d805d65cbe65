"""Move values along one axis: to a smooth grid, across gaps, to fewer points, or smoother."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded, solveh_banded
from scipy.ndimage import gaussian_filter1d

from bayesdisc.arrays import Floats, Mask
from bayesdisc.forms.weak.stencils import along, stencil

ROUGHNESS = 4  # smoothers penalise differences of this order
_STIFFEST = 1e10  # a larger penalty would lose the data in rounding
_PENALTIES = 10.0 ** np.arange(-6, 11)
_DIFFERENCE = np.diff(np.eye(ROUGHNESS + 1), ROUGHNESS)[:, 0]
_TRIAL_VALUES = 20_000  # the penalty is chosen on about so many


def is_smooth(coordinates: Floats) -> bool:
    """Whether the steps are even, or stretch so gradually that a sum is a good integral."""
    steps = np.diff(coordinates)
    jitter = np.abs(np.diff(steps, min(4, len(steps) - 1))).max()
    return bool(jitter < 1e-3 * steps.mean())


def smooth_grid(coordinates: Floats) -> Floats:
    """As many points over the same range, with the same density at large."""
    steps = gaussian_filter1d(np.diff(coordinates), 16.0, mode="reflect", truncate=5)
    return coordinates[0] + np.append(0, steps.cumsum() / steps.sum()) * np.ptp(coordinates)


def fewer(coordinates: Floats, size: int) -> Floats:
    """A smooth grid with fewer points, stretched alike."""
    index = np.arange(len(coordinates), dtype=float)
    return stencil(index, np.linspace(0, index[-1], size), widest=7) @ coordinates


def _roughness_band(size: int, width: int) -> Floats:
    """(width, size): the lower band of DᵀD, where D takes differences."""
    band = np.zeros((width, size))
    for offset in range(ROUGHNESS + 1):
        for i in range(ROUGHNESS + 1 - offset):
            band[offset, i : i + max(size - ROUGHNESS, 0)] += (
                _DIFFERENCE[i] * _DIFFERENCE[i + offset]
            )
    return band


def _solve_along(band: Floats, values: Floats, axis: int) -> Floats:
    lines = np.moveaxis(values, axis, 0)
    size = len(lines)
    few = size < 300 and lines.size > size * size  # then an inverse is quicker, by matrix products
    right = np.eye(size) if few else lines.reshape(size, -1)
    solved = solveh_banded(band[:size], right, lower=True, check_finite=False)
    return along(solved, values, axis) if few else np.moveaxis(solved.reshape(lines.shape), 0, axis)


def project(values: Floats, coordinates: Floats, nodes: Floats, axis: int) -> Floats:
    """Least-squares values at fewer nodes. White noise stays white, and averages down."""
    spread = stencil(nodes, coordinates)
    gram = sparse.tril(spread.T @ spread, format="coo")
    band = np.zeros((int((gram.row - gram.col).max()) + 1, len(nodes)))
    band[gram.row - gram.col, gram.col] = gram.data
    gather = spread.T if len(nodes) > 300 or values.ndim < 3 else spread.toarray().T
    return _solve_along(band, along(gather, values, axis), axis)


def low_pass(values: Floats, cutoff: float, axis: int) -> Floats:
    """Halve waves of `cutoff` radians per step. Cubics pass unchanged, at the ends too."""
    if cutoff >= np.pi:
        return values
    band = min(cutoff ** (-2 * ROUGHNESS), _STIFFEST) * _roughness_band(
        values.shape[axis], ROUGHNESS + 1
    )
    band[0] += 1
    level = values.take([0], axis)  # a stiff penalty would turn an offset into rounding errors
    return level + _solve_along(band, values - level, axis)


def bridge(
    lines: Floats, precision: Floats, coordinates: Floats, nodes: Floats
) -> tuple[Floats, Floats, float]:
    """Values and variances at `nodes`, from lines of uneven samples; and the smoothing length.

    `precision` is 0 where a sample is missing. The values are a smoothing spline with its
    residuals put back, so that they stand for the samples themselves, noise and all.
    """
    spread = stencil(nodes, coordinates, widest=7)
    unit = precision[precision > 0].mean()
    weights, lines = precision / unit, np.where(precision > 0, lines, 0.0)
    level = (weights * lines).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    lines = lines - level
    trial = slice(None, None, max(lines.size // _TRIAL_VALUES, 1))
    splines = _Splines(lines[trial], weights[trial], spread)
    penalty = min(_PENALTIES, key=lambda penalty: splines.deviance(penalty, unit))
    curve = _Splines(lines, weights, spread).fit(penalty)[0]

    length = max(penalty ** (0.5 / ROUGHNESS), 1.0)
    nearest = stencil(nodes, coordinates, widest=2)
    density = gaussian_filter1d(np.abs(weights @ nearest), length, axis=1) + 1e-6
    residual = (weights * (lines - curve @ spread.T)) @ spread
    return level + curve + residual / density, 1 / (unit * density), length


class _Splines:
    """Penalised least squares for every line at once, as one banded system."""

    def __init__(self, lines: Floats, weights: Floats, spread: Any) -> None:
        self.lines, self.weights, self.spread = lines, weights, spread
        size, by_column = spread.shape[1], spread.tocsc()
        self.band = np.zeros((7, len(lines), size))
        for k in range(min(7, size)):
            self.band[k, :, : size - k] = weights @ (by_column[:, : size - k] * by_column[:, k:])
        self.band[0] += 1e-12
        self.roughness = _roughness_band(size, 7)[:, None]
        self.right = ((weights * lines) @ spread).ravel()

    def fit(self, penalty: float) -> tuple[Floats, float]:
        """The curves (lines, nodes), and the log determinant of their precision."""
        band = (self.band + penalty * self.roughness).reshape(7, -1)
        band[0] *= 1 + 1e-14
        root = cholesky_banded(band, lower=True, check_finite=False)
        curve = cho_solve_banded((root, True), self.right, check_finite=False)
        return curve.reshape(len(self.lines), -1), 2 * np.log(root[0]).sum()

    def deviance(self, penalty: float, unit: float) -> float:
        """Minus twice the log evidence, where a weight of 1 is a precision of `unit`."""
        curve, log_determinant = self.fit(penalty)
        rough = np.diff(curve, ROUGHNESS)
        misfit = (self.weights * (self.lines - curve @ self.spread.T) ** 2).sum()
        squares = unit * (misfit + penalty * (rough**2).sum())
        return float(squares + log_determinant - rough.size * np.log(penalty))


def in_long_gap(present: Mask, coordinates: Floats, nodes: Floats, longest: float) -> Mask:
    """(lines, nodes): where no sample is near, on one side or on both. Lengths count nodes."""
    place = np.interp(coordinates, nodes, np.arange(len(nodes)))
    last = np.maximum.accumulate(np.where(present, place, -np.inf), axis=1)
    following = np.minimum.accumulate(np.where(present, place, np.inf)[:, ::-1], axis=1)[:, ::-1]
    index = np.arange(len(nodes))
    before = last[:, np.searchsorted(place, index + 1e-6, "right") - 1]
    after = following[:, np.searchsorted(place, index - 1e-6)]
    # Windows all but vanish at the ends of a record, so a short gap there does no harm.
    return np.minimum(after, len(nodes) + longest / 2) - np.maximum(before, -longest / 2) > longest
