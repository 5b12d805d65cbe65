"""Lower the process noise step by step, choosing terms and learning the noise on the way.

Much process noise is like matching derivatives, and has few local optima. Little is like fitting
whole trajectories, and wastes none of the data. The evidence says where to stop.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.forms.base import Fitter
from bayesdisc.forms.state_space.correlation import learn_correlation
from bayesdisc.forms.state_space.line import climb
from bayesdisc.forms.state_space.measurement import learn_measurement
from bayesdisc.forms.state_space.noise import EXTRA
from bayesdisc.forms.state_space.refinement import refined
from bayesdisc.forms.state_space.smoothing import SHORTEST
from bayesdisc.forms.state_space.state import PathState

_RATIO = 10**0.5  # of reach, from one rung to the next
_LOST = 30.0  # nats below the best rung, at which lower ones are not tried
TRACE = False


class Rung(NamedTuple):
    state: PathState
    reach: float  # the steps over which process noise grows as large as measurement noise
    score: float
    kicked: bool


@dataclass(frozen=True)
class Ladder:
    fitter: Fitter
    smoothing: Floats  # (d,): the reach of each state's first guess
    span: float  # the longest run, in steps

    @property
    def longest(self) -> float:
        """The reach that stands for no process noise."""
        return 3 * self.span

    def kicked(self, state: PathState, reach: float) -> PathState:
        series, noise = state.grid.series, state.noise
        d, measured = len(series.order), series.seen.any(0)
        source = np.maximum.accumulate(np.where(measured, np.arange(d), 0))
        integrations = np.arange(d) - source + 1
        # Velocities that nobody measured are never rougher than the positions show them to be.
        reaches = np.where(integrations > 1, np.maximum(reach, self.smoothing / 2), reach)
        variance = np.nansum(noise.variance, axis=0) / np.maximum(series.seen.sum(0), 1)
        kicks = variance[source] * series.step / (reaches * series.step) ** (2 * integrations)
        highest = np.append(series.order[1:] == 0, True)
        return state.with_noise(replace(noise, kicks=kicks * highest))

    def rung(self, state: PathState, reach: float, score: float) -> Rung:
        kicks = min(EXTRA, 0.75 * np.log(self.longest / reach))
        if TRACE:
            print(
                f"  reach {reach:.3g} score {score:.1f} cost {state.noise.cost + kicks:.1f} terms {state.weights.nonzero()[0]} sd {state.noise.sd / state.frame.size} share {state.noise.share} mem {state.noise.memory / state.grid.series.step:.2g} {state.noise.correlated} out {state.noise.outliers.sum()} nodes {len(state.path)}"
            )
        return Rung(state, reach, score - state.noise.cost - kicks, reach < self.span)

    def learnt(self, state: PathState, reach: float, thorough: bool = False) -> Rung:
        state = learn_correlation(state, self.fitter, thorough)
        state = self.kicked(state.with_noise(learn_measurement(state)), reach)
        return self.rung(state, reach, self.fitter.score(state))

    def descend(self, state: PathState) -> Rung:
        reach, rungs = max(SHORTEST, self.smoothing.min() / 10), []
        while True:
            state, _ = self.fitter.choose(self.kicked(state, reach), thorough=True)
            if len(rungs) == 1:
                state = (
                    self.fitter.refit(finer)[0] if (finer := refined(state)) is not state else state
                )
            rungs.append(self.learnt(state, reach))
            state, best = rungs[-1].state, max(rungs, key=lambda rung: rung.score)
            if reach >= self.longest or rungs[-1].score < best.score - _LOST:
                return best
            reach = reach * _RATIO if reach * _RATIO < self.span / 2 else self.longest

    def polish(self, rung: Rung) -> Rung:
        fitter = self.fitter
        for _ in range(8):
            state, reach = rung.state, rung.reach
            finer = refined(state)
            changed = finer is not state
            if changed:
                state = fitter.refit(finer)[0]
            if reach < self.longest:
                reach = np.exp(
                    climb(
                        lambda x, s=state: (
                            self.rung(
                                k := self.kicked(s, np.exp(x)), np.exp(x), fitter.score(k)
                            ).score
                        ),
                        np.log(reach),
                        0.5,
                        np.log(0.01),
                        np.log(self.longest),
                    )
                )
            after = self.learnt(self.kicked(state, reach), reach, thorough=True)
            if not changed and after.score < rung.score + 0.5:
                return after
            state, score = fitter.choose(after.state)
            rung = self.rung(state, reach, score)
        return rung


def settle(state: PathState, smoothing: Floats, fitter: Fitter) -> Rung:
    ladder = Ladder(fitter, smoothing, state.grid.series.span)
    return ladder.polish(ladder.descend(state))
