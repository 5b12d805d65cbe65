"""The part of a field that a result can afford to keep."""

from dataclasses import replace

import numpy as np

from bayesdisc.data.field import Field, Grid

KEPT = 5_000_000  # values
FRAMES = 32  # at least, or as many as there are


def excerpt(field: Field, last: int | None = None) -> Field:
    """A copy in memory: of all of it, or else of the end of the last run, about its middle.

    With `last`, only so many frames of that end.
    """
    if field.size <= KEPT and last is None:
        grids = tuple(_read(grid, (slice(None),) * len(grid.shape)) for grid in field.grids)
        return replace(field, grids=grids)
    grid, allowed = field.grids[-1], KEPT // len(field.columns)
    _, times, *space = grid.shape
    frames = min(times, last or max(FRAMES, allowed // int(np.prod(space))))
    sides = np.array(space, int)
    while frames * sides.prod() > allowed:
        sides[sides.argmax()] *= 0.9
    middle = [slice((n - side) // 2, (n + side) // 2) for n, side in zip(space, sides, strict=True)]
    box = slice(-1, None), slice(-frames, None), *middle
    return replace(field, grids=(_read(grid, box),), runs=field.runs[-1:])


def _read(grid: Grid, box: tuple[slice, ...]) -> Grid:
    coordinates = tuple(c[part] for c, part in zip(grid.coordinates, box[1:], strict=True))
    return Grid(coordinates, {name: np.array(grid.read(name, box)) for name in grid.values})
