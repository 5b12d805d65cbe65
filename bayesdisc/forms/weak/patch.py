"""Put a piece of the record on a smooth grid, no finer than its noise warrants."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from bayesdisc.arrays import Floats, Mask
from bayesdisc.forms.weak import resample
from bayesdisc.forms.weak.spectrum import DIFFERENCES_PER_DEGREE, ORDER, noise_squares

_SHORT_GAP = 6.0  # grid steps that a spline may always bridge
_DEAD_CELLS = 2  # so few cells that are never measured are broken sensors, and not an obstacle
_NEIGHBOURS = 120  # values that tell the local noise
_STILL = 0.02  # a share of values that equal the next four, which noise would not leave
_EXACT = 1e-9  # no value is taken to be more precise than this share of its variable's size


@dataclass(frozen=True)
class Patch:
    """Part of one run, with the variables in the order of the expansion's names."""

    coordinates: tuple[Floats, ...]
    values: Floats  # (variables, *grid): NaN where missing
    variance: Floats  # broadcasts to `values`: relative to the variable's overall noise

    @cached_property
    def squares(self) -> list[Floats]:
        """Per variable, (*grid): noisy estimates of the variance, or NaN."""
        found = [self._squares(v) for v in range(len(self.values))]
        for squares, values, variance in zip(found, self.values, self.variance, strict=True):
            # Where values stand still, rounding hides their error; it does not make them exact.
            squares[squares * variance <= 1e-30 * values**2] = np.nan
        return found

    def _squares(self, v: int) -> Floats:
        values = self.values[v]
        if values.ndim == 1:
            present, squares = ~np.isnan(values), np.full(values.shape, np.nan)
            if present.sum() > 2:
                squares[present] = noise_squares(values[present], self.coordinates[0][present], 0)
            return squares / self.variance[v]
        # Signal leaks in least along the best-resolved axis.
        axis = int(np.argmin(self.roughness(v, ORDER)))
        return noise_squares(values, self.coordinates[axis], axis) / self.variance[v]

    def roughness(self, v: int, order: int) -> Floats:
        """(axes,): the mean squared difference of this order, on a few lines."""
        values, levels = self.values[v], []
        for axis, coordinates in enumerate(self.coordinates):
            few = tuple(
                slice(None, None, 1 if a == axis else max(n // 16, 1))
                for a, n in enumerate(values.shape)
            )
            total, count = _total(noise_squares(values[few], coordinates, axis, order))
            # Zero means a variable that is constant along the axis, noise included.
            levels.append(total / max(count, 1) or np.inf)
        return np.array(levels)


def is_clean(patch: Patch) -> bool:
    """Whether no variable shows white noise, which differences of all orders would see alike."""

    def clean(v: int) -> bool:
        low, usual, high = (patch.roughness(v, ORDER + more).min() for more in (-2, 0, 2))
        exact = usual < _EXACT**2 * np.nanmax(patch.values[v] ** 2, initial=0)
        return bool(exact or usual == np.inf or (usual < 0.5 * low and high < 0.7 * usual))

    return all(map(clean, range(len(patch.values))))


def is_rounded(patch: Patch) -> bool:
    """Whether a variable often stands still, as it does if rounded more coarsely than its noise."""
    for values, axis in product(patch.values, range(len(patch.coordinates))):
        same = np.moveaxis(np.diff(values, axis=axis) == 0, axis, 0)
        pairs = same[1:] & same[:-1]
        if not same.all() and (pairs[2:] & pairs[:-2]).sum() > _STILL * same.size:
            return True
    return False


def noise_variance(patches: list[Patch]) -> Floats:
    """(variables,): pooled over the patches."""
    sums = np.zeros((4, len(patches[0].values)))
    for patch in patches:
        for v, (squares, values) in enumerate(zip(patch.squares, patch.values, strict=True)):
            sums[:, v] += *_total(squares), *_total(values * values)
    noise, size = sums[0] / np.maximum(sums[1], 1), sums[2] / np.maximum(sums[3], 1)
    return np.maximum(noise, _EXACT**2 * np.where(size > 0, size, 1.0))


def _total(values: Floats) -> tuple[float, int]:
    present = values == values
    return values.sum(where=present), int(np.count_nonzero(present))


def with_local_noise(patch: Patch, overall: Floats, known: Mask) -> Patch:
    """The patch with absolute variances, which vary over it if its own differences say so."""
    variances = [
        patch.variance[v] * overall[v] * (1.0 if known[v] else _local(squares, overall[v]))
        for v, squares in enumerate(patch.squares)
    ]
    return replace(patch, variance=np.array(np.broadcast_arrays(*variances)))


def _local(squares: Floats, overall: float) -> Floats | float:
    """The local noise variance relative to the overall one, or 1 where chance explains it."""
    present = squares == squares
    side = int(np.ceil(_NEIGHBOURS ** (1 / squares.ndim))) + 2
    total, count = np.where(present, squares, 0.0), present.astype(float)
    tiles = [total, count]
    for axis, size in enumerate(squares.shape):
        starts = np.arange(0, max(size - side // 2, 1), side)
        tiles = [np.add.reduceat(part, starts, axis) for part in tiles]
    full = tiles[1] > _NEIGHBOURS / 3
    if not full.any():
        return 1.0
    ratio = np.maximum(tiles[0][full] / tiles[1][full] / overall, 1e-2)
    scatter = np.log(ratio) ** 2 * tiles[1][full] / (2 * DIFFERENCES_PER_DEGREE)
    if scatter.mean() < 1.5 + 8 / np.sqrt(len(scatter)):
        return 1.0
    for _ in range(2):
        total, count = ndimage.uniform_filter(total, side), ndimage.uniform_filter(count, side)
    return np.maximum((total / overall + 1e-3) / (count + 1e-3), 1e-2)


def filled(patch: Patch) -> tuple[Patch, Mask | None]:
    """The patch on a smooth grid with short gaps bridged, and the holes that remain."""
    for axis, coordinates in enumerate(patch.coordinates):
        smooth = resample.is_smooth(coordinates)
        missing = np.isnan(patch.values)
        if not smooth or missing.any():
            nodes = coordinates if smooth else resample.smooth_grid(coordinates)
            patch = _bridged(patch, missing, axis, nodes)
    holes = np.isnan(patch.values).any(axis=0)
    if not holes.any():
        return patch, None
    if holes.all():
        return patch, holes
    # Any finite values will do there, as no window reaches them; near ones keep the field smooth.
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    variance = np.broadcast_to(patch.variance, patch.values.shape)
    return Patch(patch.coordinates, patch.values[:, *nearest], variance[:, *nearest]), holes


def _bridged(patch: Patch, missing: Mask, axis: int, nodes: Floats) -> Patch:
    coordinates = patch.coordinates[axis]
    values = patch.values.copy()
    variance = np.broadcast_to(patch.variance, values.shape).copy()
    for v in range(len(values)):
        # In space, a spline must not carry values across an obstacle, however thin.
        solid = _obstacles(missing[v]) if axis else np.zeros_like(missing[v])
        absent = np.moveaxis(missing[v], axis, -1)
        enough = (~absent).sum(axis=-1) > resample.ROUGHNESS
        wanted = np.moveaxis(missing[v] & ~solid, axis, -1).any(axis=-1)
        chosen = enough & wanted if nodes is coordinates else enough
        lines, spreads = np.moveaxis(values[v], axis, -1), np.moveaxis(variance[v], axis, -1)
        if nodes is not coordinates:
            lines[~enough] = np.nan
        if chosen.any():
            present = ~absent[chosen]
            new, spreads[chosen], length = resample.bridge(
                lines[chosen], present / spreads[chosen], coordinates, nodes
            )
            new[resample.in_long_gap(present, coordinates, nodes, _SHORT_GAP + 2 * length)] = np.nan
            nearest = np.rint(np.interp(nodes, coordinates, np.arange(len(nodes)))).astype(int)
            new[np.moveaxis(solid, axis, -1)[chosen][:, nearest]] = np.nan
            lines[chosen] = new
    grid = (*patch.coordinates[:axis], nodes, *patch.coordinates[axis + 1 :])
    return Patch(grid, values, variance)


def _obstacles(missing: Mask) -> Mask:
    """The missing cells that have several missing neighbours in space."""
    links = np.zeros((3,) * missing.ndim, bool)
    links[1] = True
    labels = ndimage.label(missing, links)[0]
    return missing & (np.bincount(labels.ravel()) > _DEAD_CELLS)[labels]
