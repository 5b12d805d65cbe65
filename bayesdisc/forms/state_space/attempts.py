"""Go down the ladder, and again from other starts where the result looks like a local optimum."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.data.table import Table
from bayesdisc.forms.base import Fitter
from bayesdisc.forms.state_space.ladder import Ladder, Rung, best_of
from bayesdisc.forms.state_space.screening import CARRIED
from bayesdisc.forms.state_space.smoothing import SHORTEST
from bayesdisc.forms.state_space.start import first_state
from bayesdisc.forms.state_space.state import PathState
from bayesdisc.system import System

_BLOATED = 4  # terms in one equation
_SHARE = 0.1
_DECISIVE = 10.0
_SHORT = 150  # steps in a run
_RETRIED = 20_000  # values, beyond which closer smoothing is not tried


def settle(table: Table, system: System, fitter: Fitter) -> tuple[Ladder, Rung]:
    first, smoothing = first_state(table, system)
    ladder = Ladder(fitter, smoothing, first.grid.series.span)
    best = ladder.descend(first, max(SHORTEST, smoothing.min() / 10))

    if _too_smooth(best):
        close, smoothing = first_state(table, system, closely=True)
        # Scores compare only under one prior; the path may range wherever either guess does.
        low, high = np.minimum(first.frame.low, close.frame.low), np.maximum(first.frame.high, close.frame.high)
        frame = replace(close.frame, low=low, high=high)
        best = ladder.rung(replace(best.state, frame=frame, linear=[]), best.reach)
        first, ladder = replace(close, frame=frame), replace(ladder, smoothing=smoothing)
        best = best_of(best, ladder.descend(first, SHORTEST))
        if first.grid.series.one_sided:
            best = best_of(best, ladder.descend(_proportional(first), SHORTEST))
        for degree in (1, 2, 3) if _too_smooth(best, 0.3) else ():
            best = _from_dense(ladder, first, system.degrees <= degree, best)

    for kept, dense in _plainer(system, best.state.weights):
        state = replace(first, weights=kept, linear=[]).with_noise(best.state.noise)
        best, before = _from_dense(ladder, state, dense, best), best
        if best.score > before.score + _DECISIVE:
            break
    return ladder, ladder.polish(best)


def _too_smooth(rung: Rung, tolerated: float = 0.03) -> bool:
    """Whether what passed for noise may be signal, sampled only a few times per swing."""
    state, series = rung.state, rung.state.grid.series
    share = np.nanmax(state.noise.variance**0.5 / state.frame.size)
    if series.span < _SHORT:
        return bool(share > tolerated or rung.kicked.any() or state.noise.memory)
    return bool(series.seen.sum() < _RETRIED and (share > 0.7 and not state.weights.any()))


def _proportional(state: PathState) -> PathState:
    """With errors in proportion to the values, which a short record cannot learn step by step."""
    noise, series = state.noise, state.grid.series
    share = np.nan_to_num(np.fmax.reduce(series.y * 0) + _SHARE)
    variance = np.where(np.isnan(series.known), (share * series.y) ** 2, noise.variance)
    return state.with_noise(replace(noise, variance=variance, sd=noise.floor, share=share))


def _plainer(system: System, weights: Floats) -> Iterator[tuple[Floats, Mask]]:
    """Many terms in one equation may mimic a few others. Keep the rest, and start it afresh."""
    present = weights != 0
    bloated = (np.bincount(system.owner, present) >= _BLOATED)[system.owner]
    for degree in range(1, min(system.degrees[present & bloated].max(initial=0), 3)):
        yield weights * ~bloated, np.where(bloated, system.degrees <= degree, present)


def _from_dense(ladder: Ladder, state: PathState, dense: Mask, best: Rung) -> Rung:
    """Rows about a wrong model flatter it. A dense model favours none of its terms."""
    if not 0 < dense.sum() < min(state.count / 2, CARRIED):
        return best
    for reach in (1.0, 10.0) if ladder.span > 40 else (1.0,):
        state = ladder.kicked(state, np.full(len(ladder.smoothing), reach))
        state = ladder.fitter.widened(state, np.flatnonzero(dense))
    return best_of(best, ladder.descend(state, reach, best.state.weights != 0))
