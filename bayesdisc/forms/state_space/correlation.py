"""Learn whether the measurement noise has a memory, and how long."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from bayesdisc.arrays import Floats
from bayesdisc.forms.base import Fitter
from bayesdisc.forms.state_space.line import climb
from bayesdisc.forms.state_space.noise import EXTRA
from bayesdisc.forms.state_space.state import PathState

_ALL = 0.99  # of the variance; the rest stays independent, for replicates and rounding


def _innovations(state: PathState) -> Floats:
    """(rows, d): standardised, and 0 where nothing is measured."""
    return state.grid.on_rows(state.joined(lambda p: p.filter.forward(p.gap, p.residual)[:1])[0])


def _lag_one(state: PathState) -> tuple[Floats, Floats]:
    """Each state's correlation from one value to the next, and its z score."""
    surprise, seen = _innovations(state), state.grid.series.seen
    columns = [surprise[seen[:, i], i] for i in range(seen.shape[1])]
    lag = np.array([e[1:] @ e[:-1] / (e @ e + 1e-300) for e in columns])
    return lag, lag * np.sqrt(seen.sum(0))


def learn_correlation(state: PathState, fitter: Fitter, thorough: bool = False) -> PathState:
    """The state with correlated noise if that pays, and otherwise with independent noise."""
    noise, series = state.noise, state.grid.series
    memory, correlated = noise.memory, noise.correlated
    if not memory:
        lag, z = _lag_one(state)
        if not (z.clip(0) ** 2).sum() > 2 * EXTRA + len(z):
            return state
        memory = -series.step / np.log(np.clip(lag.max() + 0.15, 0.3, 0.9))
        correlated = np.where(lag > lag.max() / 4, _ALL, 1 - _ALL)

    def having(memory: float, correlated: Floats | float) -> PathState:
        return state.with_noise(replace(noise, memory=memory, correlated=correlated))

    shortest, longest = np.log(series.step * np.array([0.3, max(series.span / 10, 1)]))
    start = np.clip(np.log(memory), shortest, longest)
    memory = np.exp(
        climb(lambda x: fitter.score(having(np.exp(x), correlated)), start, 0.5, shortest, longest)
    )
    for i in np.flatnonzero(series.seen.any(0)) if thorough else ():

        def shared(x: float, i: int = i, others: Floats | float = correlated) -> Floats:
            return np.where(np.arange(len(noise.sd)) == i, expit(x), others)

        start = logit(np.asarray(correlated)[i])
        correlated = shared(
            climb(lambda x, m=memory: fitter.score(having(m, shared(x))), start, 1.5, -6.2, 6.2)  # type: ignore[misc]
        )
    found, plain = having(memory, correlated), having(0.0, 0.0)
    return found if fitter.score(found) > fitter.score(plain) + EXTRA else plain
