"""Choose a patch's windows, and cut it into blocks that can be whitened quickly."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from bayesdisc.arrays import Floats, Ints, Mask
from bayesdisc.forms.weak import resample
from bayesdisc.forms.weak.axis import most_windows, points_for, spline_degree
from bayesdisc.forms.weak.block import Block, Sample
from bayesdisc.forms.weak.expansion import Expansion
from bayesdisc.forms.weak.patch import Patch, filled, with_local_noise
from bayesdisc.forms.weak.spectrum import Content, content
from bayesdisc.forms.weak.stencils import WIDEST

_BANDWIDTH = 1500  # of a block's covariance: whitening costs its square per row
_LONGEST, _LARGEST = 400, 250_000  # grid points of a block: along an axis, and in all
_AFFORDABLE = 900  # windows that any field may have
_POINTS_PER_WINDOW = 150  # beyond those
_FEWEST = 8  # along an axis, where the grid allows
_NEAR_HOLES = 7  # points in a stencil, which must stay clear of holes


@dataclass(frozen=True)
class Plan:
    """What all patches of a record share."""

    expansion: Expansion
    equations: int
    variance: Floats  # (variables,): of the noise
    known: Mask  # (variables,): the user gave it
    points: int  # in the whole record
    windows: int | None = None  # in the whole record, if the user chose


def blocks_of(patch: Patch, plan: Plan, seed: tuple[int, int]) -> list[Block]:
    """None if the patch is too small for a window."""
    orders, shape = plan.expansion.orders, patch.values.shape[1:]
    most = np.array([most_windows(n, order) for n, order in zip(shape, orders, strict=True)])
    if most.min() < 1:
        return []
    patch, holes = filled(with_local_noise(patch, plan.variance, plan.known))
    if holes is not None and holes.all():
        return []
    share = np.prod(shape) / plan.points
    contents = [
        content(values, variance.mean(), share)
        for values, variance in zip(patch.values, patch.variance, strict=True)
    ]
    finest = Content(*np.max(contents, axis=0))
    windows = _window_counts(finest, most, share, plan)
    if holes is None:
        needed = [points_for(k, order) for k, order in zip(windows, orders, strict=True)]
        patch = _coarsened(patch, np.maximum(finest.nodes, needed))
    shape = patch.values.shape[1:]
    cutoffs = np.pi * np.array([found.cutoff for found in contents]) / shape
    whole = Sample(
        patch.coordinates,
        patch.values,
        np.array([smoothed(*pair) for pair in zip(patch.values, cutoffs, strict=True)]),
        patch.variance,
        cutoffs,
        np.ones((1,) * len(shape)) if holes is None else _taper(holes, shape / windows),
    )
    parts = _parts(np.array(shape), windows, plan)
    edges = [np.linspace(0, n, k + 1).astype(int) for n, k in zip(shape, parts, strict=True)]
    counts = [
        max(min(round(k / part), most_windows(n // part, order)), 1)
        for k, part, n, order in zip(windows, parts, shape, orders, strict=True)
    ]
    widest = WIDEST if holes is None else _NEAR_HOLES
    samples = [
        whole.inside(tuple(slice(*ends) for ends in box)) for box in product(*map(pairwise, edges))
    ]
    blocks = [
        Block(sample, plan.expansion, counts, widest, (*seed, number))
        for number, sample in enumerate(samples)
    ]
    return [block for block in blocks if block.kept.any()]


def smoothed(values: Floats, cutoffs: Floats) -> Floats:
    for axis, cutoff in enumerate(cutoffs):
        values = resample.low_pass(values, cutoff, axis)
    return values


def _window_counts(found: Content, most: Ints, share: float, plan: Plan) -> Ints:
    """One window per mode that shows above the noise: more would add rows of noise alone."""
    wanted = np.clip(found.cutoff, np.minimum(_FEWEST, most), most)

    def scaled_to(total: float) -> Floats:
        counts = wanted
        for _ in most:  # what one axis cannot take goes to the others
            factor = (total / counts.prod()) ** (1 / len(most))
            counts = np.clip(counts * factor, np.minimum(_FEWEST / 2, most), most)
        return counts

    enough = share * (30 + 3 * len(plan.expansion.terms))
    affordable = share * max(_AFFORDABLE, plan.points / _POINTS_PER_WINDOW)
    if plan.windows is not None:
        wanted = scaled_to(share * plan.windows)
    elif wanted.prod() < enough:
        wanted = scaled_to(enough)
    elif wanted.prod() > affordable and len(most) > 1:
        wanted = np.maximum(scaled_to(affordable), np.minimum(1.3 * found.bulk, wanted))
    return np.rint(wanted).astype(np.intp)


def _coarsened(patch: Patch, sizes: Floats) -> Patch:
    coordinates, values, variance = list(patch.coordinates), patch.values, patch.variance
    for axis in np.argsort(sizes / values.shape[1:]):
        old, size = coordinates[axis], int(np.ceil(sizes[axis]))
        if 1.5 * size <= len(old):
            coordinates[axis] = resample.fewer(old, size)
            values = resample.project(values, old, coordinates[axis], axis + 1)
            if variance.shape[axis + 1] > 1:
                edges = np.rint((np.arange(size) - 0.5).clip(0) * (len(old) - 1) / (size - 1))
                widths = np.diff(edges, append=len(old)).reshape(-1, *[1] * (len(sizes) - 1 - axis))
                variance = np.add.reduceat(variance, edges.astype(int), axis + 1) / widths
            variance = variance * (size - 1) / (len(old) - 1)
    return Patch(tuple(coordinates), values, variance)


def _taper(holes: Mask, spacing: Floats) -> Floats:
    """A smooth factor for all windows, which is 0 wherever a stencil would touch a hole."""
    # Along an axis on which the holes never change, nothing needs smoothing.
    static = [axis for axis in range(holes.ndim) if not np.diff(holes, axis=axis).any()]
    holes = holes.any(axis=tuple(static), keepdims=True)
    ramp = np.clip(spacing / 2, 1, 4).astype(int)
    taper = 1.0 - ndimage.maximum_filter(holes, _NEAR_HOLES + 8 * ramp)
    for axis, half in enumerate(ramp):
        bump = (1 - np.linspace(-1, 1, 8 * half + 3) ** 2) ** 5
        taper = ndimage.correlate1d(taper, bump / bump.sum(), axis, mode="nearest")
    return taper


def _parts(shape: Ints, windows: Ints, plan: Plan) -> Ints:
    """Into how many parts to cut each axis. A cut loses the windows that would span it."""
    parts = -(-shape // _LONGEST)
    degrees = np.array([spline_degree(order) for order in plan.expansion.orders])
    fewest = np.array([points_for(3, order) for order in plan.expansion.orders])
    while True:
        counts = windows / parts
        lead = (counts / degrees).argmax()
        choice = np.where(shape // (parts + 1) >= fewest, counts, 0)
        if np.prod(shape / parts) <= _LARGEST:
            if degrees[lead] * plan.equations * counts.prod() / counts[lead] <= _BANDWIDTH:
                return parts
            choice[lead] = 0
        if not choice.any():
            return parts
        parts[choice.argmax()] += 1
