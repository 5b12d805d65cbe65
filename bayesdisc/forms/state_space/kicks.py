"""Process noise, set by its reach: the steps over which it grows as large as measurement noise."""

from dataclasses import replace

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.forms.state_space.collocation import linearise
from bayesdisc.forms.state_space.state import PathState


def kicked(state: PathState, reach: Floats, smoothing: Floats) -> PathState:
    """Given each state's reach (d,), and that of the smoother which made its first guess."""
    series, noise = state.grid.series, state.noise
    states = np.arange(len(reach))
    source = np.maximum.accumulate(np.where(series.seen.any(0), states, 0))
    integrations = states - source + 1
    # Velocities that nobody measured are never rougher than the positions show them to be.
    reach = np.where(integrations > 1, np.maximum(reach, smoothing / 2), reach)
    kicks = noise.typical[source] * series.step / (reach * series.step) ** (2 * integrations)
    return state.with_noise(replace(noise, kicks=(kicks + _from_inputs(state)) * series.driven))


def _from_inputs(state: PathState) -> Floats:
    """(d,): the process noise that errors in the measured inputs amount to."""
    grid, kicks = state.grid, np.zeros(len(state.frame.size))
    some = slice(None, None, len(state.path) // 500 + 1)
    for k, known in enumerate(grid.series.inputs.values(), 1):
        if known.noise:
            path, drivers = state.path[some].copy(), grid.drivers[some]
            nudge = 0.5 * known.noise * (np.arange(drivers.shape[2]) == k)
            up, down = (
                linearise(state.frame.flow, state.weights, path, np.zeros(len(path)), moved)[2]
                for moved in (drivers + nudge, drivers - nudge)
            )
            kicks += ((up - down) ** 2).mean(0) * grid.series.step
    return kicks
