"""Short runs on a finer grid. A window needs several points, so they would give too few rows."""

from dataclasses import replace
from itertools import compress, pairwise

import numpy as np
from scipy.interpolate import make_interp_spline

from bayesdisc.arrays import Floats
from bayesdisc.data.table import Table
from bayesdisc.errors import InputError
from bayesdisc.forms.differences import distinct
from bayesdisc.forms.weak.spectrum import noise_squares

SHORT = 60  # distinct times in the median run
_FINER, _DEGREE = 4, 5
_FEWEST_WINDOWS, _NEEDED = 8, 12  # and the samples that give so many
_FEWEST = 7  # values of each column: a run with fewer gets no window


def is_short(table: Table) -> bool:
    return bool(np.median(_times_per_run(table)) < SHORT)


def _times_per_run(table: Table) -> Floats:
    return np.bincount(table.run[distinct(table.t, table.run, table.t)[0]])


def refined(table: Table, names: list[str]) -> tuple[Table, int]:
    """These columns interpolated, and the number of windows that their samples can inform.

    Interpolation keeps the slow part of the noise as it is, and that is all that windows see. So
    the new values count as independent, each with a variance that grows with the points per sample.
    """
    runs = [
        {name: _samples(table, name, slice(*ends)) for name in names}
        for ends in pairwise(table.bounds)
    ]
    usable = [all(len(t) >= _FEWEST for t, _, _ in run.values()) for run in runs]
    counts = [min(len(t) for t, _, _ in run.values()) for run in compress(runs, usable)]
    windows = sum(int(0.8 * count) - 1 for count in counts)
    if windows < _FEWEST_WINDOWS:
        raise InputError(
            f"Expected at least {_NEEDED} samples of {', '.join(names)} in one run, or several "
            f"runs of {_FEWEST} or more, but the longest has {_times_per_run(table).max()}. Add "
            "samples, supply the derivatives as columns, or use `discover`."
        )
    level = {
        name: 1.0 if name in table.noise else _level([r[name] for r in compress(runs, usable)])
        for name in names
    }
    times = []
    columns: dict[str, list[Floats]] = {name: [] for name in names}
    noise: dict[str, list[Floats]] = {name: [] for name in names}
    for run, enough, first in zip(runs, usable, table.bounds, strict=False):
        grid = table.t[first : first + 1]
        if enough:
            count = min(len(t) for t, _, _ in run.values())
            start, end = (
                max(t[0] for t, _, _ in run.values()),
                min(t[-1] for t, _, _ in run.values()),
            )
            grid = np.linspace(start, end, _FINER * count + 1) if start < end else grid
        times.append(grid)
        for name, (t, values, variance) in run.items():
            if len(grid) == 1:
                columns[name].append(np.full(1, np.nan))
                noise[name].append(np.ones(1))
                continue
            columns[name].append(make_interp_spline(t, values, _DEGREE)(grid))
            density = np.interp(grid, t, variance * np.gradient(t)) / (grid[1] - grid[0])
            noise[name].append(np.sqrt(level[name] * density))
    return replace(
        table,
        t=np.concatenate(times),
        bounds=np.cumsum([0, *map(len, times)]),
        columns={name: np.concatenate(parts) for name, parts in columns.items()},
        noise={name: np.concatenate(parts) for name, parts in noise.items()},
    ), windows


def _samples(table: Table, name: str, rows: slice) -> tuple[Floats, Floats, Floats]:
    """The times of a run's values, the means of their replicates, and the relative variances."""
    present = ~np.isnan(table.columns[name][rows])
    t, group = np.unique(table.t[rows][present], return_inverse=True)
    precision = table.noise[name][rows][present] ** -2.0 if name in table.noise else 1.0 + 0 * group
    total = np.bincount(group, precision)
    return t, np.bincount(group, precision * table.columns[name][rows][present]) / total, 1 / total


def _level(runs: list[tuple[Floats, Floats, Floats]]) -> float:
    """An upper bound on the noise's variance, as so few samples also differ by signal."""
    squares = [noise_squares(values, t, 0) / variance for t, values, variance in runs]
    size = max(np.abs(values).max() for _, values, _ in runs)
    return max(float(np.nanmean(np.concatenate(squares))), (1e-9 * size) ** 2)
