"""What a fit of a time series leaves in the result: the path, the noise and the end state."""

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.data.table import Table
from bayesdisc.forms.base import Labelled, Record
from bayesdisc.forms.state_space.correlation import innovations
from bayesdisc.forms.state_space.notes import noise_notes
from bayesdisc.forms.state_space.saved import CELLS, arrays_of
from bayesdisc.forms.state_space.series import first_guess
from bayesdisc.forms.state_space.state import PathState
from bayesdisc.system import System

_DIRECTIONS = 16  # of the weights' doubt that are carried into the path's


def record_of(
    state: PathState,
    kicked: Mask,
    table: Table,
    system: System,
    weights: Floats,
    best: Floats,
    rng: np.random.Generator,
) -> Record:
    """Given the draws (chain, draw, candidates) and the best model's weights."""
    grid, seen, shift = state.grid, state.grid.series.seen, state.shift(best)
    path, (rows, states) = grid.on_rows(state.path + shift), seen.nonzero()
    labels = np.array([variable.label for variable in system.states])
    along = ("observation",)
    observed: Labelled = {
        "y": (along, grid.series.y[seen]),
        "t": (along, table.t[rows]),
        "run": (along, table.run[rows]),
        "quantity": (along, labels[states]),
    }
    fit = arrays_of(state) | {
        "state": (("state",), labels),
        "path": (CELLS, path),
        "path_sd": (CELLS, grid.on_rows(_path_sd(state, weights, best, shift, rng))),
        "fitted": (along, path[seen]),
        "residual": (along, (grid.series.y - path)[seen]),
        "innovation": (along, innovations(state)[seen]),
        "end_time": ((), table.t[-1]),
        "process_noise": (("state", "state2"), _process_noise(state.noise.kicks * kicked, system)),
    }
    draws: Labelled = {"end_state": (("state",), _end_states(state, weights, rng))}
    return Record(observed, fit, draws, noise_notes(state, kicked, table, labels))


def _path_sd(
    state: PathState, weights: Floats, best: Floats, shift: Floats, rng: np.random.Generator
) -> Floats:
    variance = state.joined(lambda piece: piece.filter.variances()[:1])[0]
    columns = np.flatnonzero(best)
    draws = np.concatenate(weights)
    draws = draws[((draws != 0) == (best != 0)).all(1)][:200, columns]
    if len(draws) > 1 and len(columns):
        # Triangular, so that the directions do not depend on the units.
        root = np.linalg.qr((draws - best[columns]) / np.sqrt(len(draws)), mode="r")
        if len(root) > _DIRECTIONS:
            root = rng.choice([-1, 1], (_DIRECTIONS, len(root))) @ root / np.sqrt(_DIRECTIONS)
        for direction in root:
            moved = best.copy()
            moved[columns] += direction
            variance += (state.shift(moved) - shift) ** 2
    return np.sqrt(variance * state.dispersion)


def _end_states(state: PathState, weights: Floats, rng: np.random.Generator) -> Floats:
    """(chain, draw, d): each given its own draw of the weights."""
    columns = np.flatnonzero(weights.any((0, 1)) | (state.weights != 0))
    piece, d = state.piece(state.grid.pieces[-1]), state.path.shape[1]
    last = piece.matrix(state.frame.flow, columns)[1]
    mean = state.path[-1] + last[:, -1] + (weights - state.weights)[..., columns] @ last[:, :-1].T
    covariance = piece.filter.gains.covariance[-1, :d, :d] * state.dispersion
    sd = np.sqrt(covariance.diagonal().clip(1e-300))
    values, vectors = np.linalg.eigh(covariance / sd / sd[:, None])
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T * sd
    return mean + rng.standard_normal(mean.shape) @ root


def _process_noise(kicks: Floats, system: System) -> Floats:
    """(d, d): independent kicks, given that they leave each conserved sum as it is."""
    covariance = np.diag(kicks)
    for total in system.sums:
        row = np.array([total.get(state.label, 0.0) for state in system.states])
        lean = covariance @ row
        if row @ lean > 1e-12 * (row**2 @ kicks):
            covariance = covariance - np.outer(lean, lean) / (row @ lean)
    return covariance


def path_record(
    table: Table, system: System, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[Labelled, Labelled]:
    """For forms that fit no path: the entries of `fit` and `posterior` from smoothing alone."""
    guesses = first_guess(table, system, with_sd=True)
    path = np.column_stack([guess.value[:, 0] for guess in guesses])
    sd = np.column_stack([guess.sd[:, 0] for guess in guesses])
    labels, d = [state.label for state in system.states], len(guesses)
    noise = [
        g.noise if n in table.columns else np.nan for g, n in zip(guesses, labels, strict=True)
    ]
    fit: Labelled = {
        "state": (("state",), np.array(labels)),
        "path": (CELLS, path),
        "path_sd": (CELLS, sd),
        "noise_sd": (CELLS, np.tile(noise, (len(path), 1))),
        "end_time": ((), table.t[-1]),
        "process_noise": (("state", "state2"), np.zeros((d, d))),
    }
    return fit, {"end_state": (("state",), path[-1] + sd[-1] * rng.standard_normal((*shape, d)))}
