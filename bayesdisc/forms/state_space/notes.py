"""Say what was learnt about the noise, and which values were set aside."""

from collections.abc import Iterable

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.data.table import Table
from bayesdisc.forms.state_space.state import PathState

_NAMED = 5


def noise_notes(state: PathState, kicked: Mask, table: Table, labels: Floats) -> tuple[str, ...]:
    noise, series = state.noise, state.grid.series
    measured = np.flatnonzero(series.seen.any(0) & ~np.isin(labels, table.inputs)).tolist()
    notes = [f"Measurement noise (sd): {_listed(_size(state, i, labels[i]) for i in measured)}."]
    if series.resolution.any():
        steps = zip(labels, series.resolution, strict=True)
        notes.append(
            f"Rounded: {_listed(f'{name} to {step:.2g}' for name, step in steps if step)}."
        )
    if noise.memory:
        notes.append(f"The noise is correlated, with a memory of {noise.memory:.2g} in t.")
    if kicked.any():
        sizes = zip(labels, np.sqrt(noise.kicks * kicked), strict=True)
        listed = _listed(f"{name} {sd:.2g}" for name, sd in sizes if sd > 0)
        notes.append(f"The states also drift at random (sd gained in one unit of t): {listed}.")
    if state.dispersion > 1:
        notes.append(
            f"The residuals run in patterns, so the error bars are {state.dispersion**0.5:.2g} "
            "times as wide as independent noise would make them."
        )
    if count := noise.outliers.sum():
        places = (f"{labels[i]} at {table.place(row)}" for row, i in np.argwhere(noise.outliers))
        notes.append(f"Set aside {count} outlier(s), marked in fit.outlier: {_listed(places)}.")
    if short := (series.spare == 0).sum():
        notes.append(f"{short} run(s) have too few values to say more than where they start.")
    return tuple(notes)


def _size(state: PathState, i: int, name: str) -> str:
    noise, series = state.noise, state.grid.series
    if not np.isnan(series.known[series.seen[:, i], i]).any():
        return f"{name} as given"
    exact = bool(noise.sd[i] < 1.1 * noise.floor[i])
    if noise.share[i] * np.abs(state.path[:, i]).max() > noise.sd[i] / 2:
        constant = "" if exact else f"{noise.sd[i]:.2g} and "
        return f"{name} {constant}{float(f'{100 * noise.share[i]:.2g}'):g}% of its value"
    return f"{name} {'under ' * exact}{noise.sd[i]:.2g}"


def _listed(items: Iterable[str]) -> str:
    texts = [text for text, _ in zip(items, range(_NAMED + 1), strict=False)]
    return ", ".join(texts[:_NAMED]) + ", ..." * (len(texts) > _NAMED)
