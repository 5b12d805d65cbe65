"""Where a fit begins: no terms, and a path and noise from smoothing alone."""

from dataclasses import replace

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.data.table import Table
from bayesdisc.errors import InputError
from bayesdisc.forms.columns import term_columns
from bayesdisc.forms.state_space.collocation import flow_of
from bayesdisc.forms.state_space.grid import grid_of
from bayesdisc.forms.state_space.inputs import hermite
from bayesdisc.forms.state_space.noise import Noise
from bayesdisc.forms.state_space.series import PIECE, Series, first_guess, series_of
from bayesdisc.forms.state_space.state import Frame, PathState
from bayesdisc.inference.rows import SPARE_ROWS, natural_scale
from bayesdisc.system import System
from bayesdisc.terms import expression as ex
from bayesdisc.terms.library import Term
from bayesdisc.terms.program import evaluate

_CLOSE_SPLITS = 3
EXACT = 1e-6  # of a state's spread: no fit is taken to be closer


def check_enough(series: Series) -> None:
    d, needed = series.y.shape[1], SPARE_ROWS + 1
    if series.spare.sum() < needed or not (series.length > 0).any():
        times, measured = (series.length != 0).sum(), series.seen.any(0).sum()
        raise InputError(
            f"Expected at least {max(-(-(needed + d) // measured), 2)} time points in a run, but "
            f"there are {times} in {len(series.starts)} run(s), with {series.seen.sum()} values. "
            f"Each run spends {d} of its values on its start. Add samples."
        )


def _term_sizes(table: Table, system: System, series: Series, path: Floats) -> Floats:
    """(candidates,): RMS on the smoothed path. Raises if a term is not finite on the data."""
    terms = list(
        dict.fromkeys([*system.terms, *(Term(e.label, e.known) for e in system.equations)])
    )
    squares = np.zeros(len(terms))
    for first in range(0, len(path), PIECE):
        rows = slice(first, first + PIECE)
        values = {ex.variable(name): column[rows] for name, column in table.columns.items()}
        values |= {ex.variable(name): u.value[rows] for name, u in series.inputs.items()}
        values |= {ex.TIME: table.t[rows]}
        hidden = ~series.seen.any(0)
        values |= {
            state: (path if hidden[i] else series.y)[rows, i]
            for i, state in enumerate(system.states)
            if state not in values
        }
        term_columns(terms, values, lambda row, first=first: table.place(first + row))  # type: ignore[misc]
        values |= dict(zip(system.states, path[rows].T, strict=True))
        squares += np.nansum(evaluate([term.expr for term in terms], values) ** 2, axis=1)
    size = dict(zip(terms, np.sqrt(squares / len(path)), strict=True))
    return np.array([size[term] for term in system.terms])


def frame_of(system: System, series: Series, path: Floats, scale: Floats) -> Frame:
    """Given the first guess at the path."""
    low, high, level = path.min(0), path.max(0), np.abs(path).max(0)
    size = np.where(high - low > 1e-12 * level, path.std(0), np.where(level > 0, level, 1.0))
    reach = np.maximum(high - low, size)
    flow = flow_of(system, tuple(series.inputs))
    return Frame(flow, scale, path[series.starts], size, low - 2 * reach, high + 2 * reach)


def first_state(
    table: Table, system: System, closely: bool = False
) -> tuple[PathState, Floats]:
    """Also returns the reach (d,) of each state's smoother."""
    series = series_of(table, system)
    check_enough(series)
    guesses = first_guess(table, system, closely=closely)
    path, rate = (np.column_stack([guess.value[:, k] for guess in guesses]) for k in range(2))
    sd = np.array([guess.noise for guess in guesses])
    frame = frame_of(system, series, path, np.empty(0))
    size = np.hypot(frame.size, sd * series.seen.any(0))
    pace = np.maximum(np.sqrt((rate**2).mean(0)), 0.1 * size / (series.span * series.step))
    scale = natural_scale(pace[frame.flow.owner], _term_sizes(table, system, series, path))
    frame = replace(frame, scale=scale, size=size, low=frame.low - 3 * sd, high=frame.high + 3 * sd)

    floor = np.maximum(EXACT * size, 1e-13 * np.abs(path).max(0))
    sd = np.maximum(sd, np.hypot(floor, series.resolution / 12**0.5))
    variance = np.where(np.isnan(series.known), sd**2, np.maximum(series.known, floor**2))
    outliers = np.column_stack([guess.spikes for guess in guesses]) & series.seen
    inflation = max(((series.y - path) ** 2 / variance)[outliers], default=1.0)
    noise = Noise(variance + 0 * series.y, sd, 0 * sd, 0 * sd, floor, outliers, inflation)
    grid = grid_of(series, np.full(len(path), _CLOSE_SPLITS) if closely else None)
    nodes = hermite(path, rate, series.length, grid.row, grid.share)
    state = PathState(frame, grid, noise, noise.errors(grid, frame.start), nodes, 0 * scale)
    return state, np.array([guess.reach for guess in guesses])
