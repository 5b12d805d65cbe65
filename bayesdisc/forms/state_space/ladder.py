"""Lower the process noise step by step, choosing terms and learning the noise on the way.

Much process noise is like matching derivatives, and has few local optima. Little is like fitting
whole trajectories, and wastes none of the data. The evidence says where to stop.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.forms.base import Fitter
from bayesdisc.forms.state_space.correlation import learn_correlation
from bayesdisc.forms.state_space.dispersion import between_stretches
from bayesdisc.forms.state_space.line import climb
from bayesdisc.forms.state_space.measurement import learn_measurement
from bayesdisc.forms.state_space.noise import EXTRA
from bayesdisc.forms.state_space.refinement import refined
from bayesdisc.forms.state_space.state import PathState

_RATIO = 10**0.5  # of reach, from one rung to the next
_LOST = 30.0  # nats below the best rung, at which lower ones are not tried
_ROUGHEST = 0.01  # the least reach
TRACE = False


class Rung(NamedTuple):
    state: PathState
    reach: Floats  # (d,): the steps over which process noise grows as large as measurement noise
    score: float  # with the prior of the noise

    @property
    def kicked(self) -> Floats:
        """(d,): which states have process noise worth the name."""
        return (self.reach < self.state.grid.series.span) & (self.state.noise.kicks > 0)


def best_of(*rungs: Rung) -> Rung:
    return max(rungs, key=lambda rung: round(rung.score, 3))


def show(tag, rung):
    state=rung.state
    if TRACE: print(f"  {tag} reach {rung.reach} score {rung.score:.1f} terms {state.weights.nonzero()[0]} sd {state.noise.sd/state.frame.size} sh {state.noise.share.max():.2g} mem {state.noise.memory/state.grid.series.step:.2g} out {state.noise.outliers.sum()} n {len(state.path)}")
    return rung


@dataclass(frozen=True)
class Ladder:
    fitter: Fitter
    smoothing: Floats  # (d,): the reach of each state's first guess
    span: float  # the longest run, in steps

    @property
    def longest(self) -> float:
        """The reach that stands for no process noise."""
        return 3 * self.span

    def kicked(self, state: PathState, reach: Floats) -> PathState:
        series, noise = state.grid.series, state.noise
        d, measured = len(series.order), series.seen.any(0)
        source = np.maximum.accumulate(np.where(measured, np.arange(d), 0))
        integrations = np.arange(d) - source + 1
        # Velocities that nobody measured are never rougher than the positions show them to be.
        reach = np.where(integrations > 1, np.maximum(reach, self.smoothing / 2), reach)
        variance = np.nansum(noise.variance, axis=0) / np.maximum(series.seen.sum(0), 1)
        kicks = variance[source] * series.step / (reach * series.step) ** (2 * integrations)
        return state.with_noise(replace(noise, kicks=kicks * series.driven))

    def rung(self, state: PathState, reach: Floats, score: float | None = None) -> Rung:
        """With no `score`, the state first takes the process noise of this reach."""
        if score is None:
            state = self.kicked(state, reach)
            score = self.fitter.score(state)
        cost = min(EXTRA, 0.75 * np.log(self.longest / reach.min())) + state.noise.cost
        return Rung(state, reach, score - cost)

    def chosen(self, state: PathState, reach: Floats, thorough: bool = True) -> Rung:
        state, score = self.fitter.choose(self.kicked(state, reach), thorough)
        return self.rung(state, reach, score)

    def refitted(self, state: PathState, reach: Floats) -> Rung:
        state, score = self.fitter.refit(state)
        return self.rung(state, reach, score)

    def learnt(self, rung: Rung, thorough: bool = False) -> Rung:
        """With whatever changes to the measurement noise raise the evidence."""
        state = learn_correlation(rung.state, self.fitter, thorough)
        if state is not rung.state:
            rung = best_of(rung, self.rung(state, rung.reach))
        state = rung.state.with_noise(learn_measurement(rung.state))
        return best_of(self.rung(state, rung.reach), rung._replace(score=rung.score - 1))

    def refined(self, rung: Rung) -> Rung:
        state = refined(rung.state)
        return rung if state is rung.state else self.refitted(state, rung.reach)

    def descend(self, state: PathState, reach: float, known: Mask | None = None) -> Rung:
        """The best rung from this reach on. It stops on meeting the `known` terms."""
        rungs: list[Rung] = []
        while True:
            rung = self.chosen(state, np.full(len(self.smoothing), reach), thorough=False)
            if known is not None and np.array_equal(rung.state.weights != 0, known):
                return best_of(rung, *rungs)
            same = np.array_equal(rung.state.weights != 0, state.weights != 0)
            rung = self.refined(rung) if len(rungs) == 1 else rung
            rungs.append(show("down", self.learnt(rung) if reach > 0.8 else rung))
            state, best = rungs[-1].state, best_of(*rungs)
            if reach >= self.longest or (reach > 2 and rungs[-1].score < best.score - _LOST):
                return best
            reach *= _RATIO**2 if same and reach > 2 and best is rungs[-1] and len(rungs) > 1 and rungs[-1].score > rungs[-2].score + 5 and reach > 5 else _RATIO
            reach = reach if reach < self.span / 3 else self.longest

    def _rekicked(self, rung: Rung, states: Floats) -> Rung:
        """With the best reach for these states, all changed by one factor."""

        def scaled(x: float) -> Rung:
            reach = np.minimum(rung.reach * np.exp(x * states), self.longest)
            return self.rung(rung.state, reach)

        low, high = np.log(np.array([_ROUGHEST, self.longest]) / rung.reach[states].min())
        return best_of(rung, scaled(climb(lambda x: scaled(x).score, 0.0, 0.7, low, high)))

    def rekicked(self, rung: Rung) -> Rung:
        if rung.reach.min() >= self.longest:
            return rung
        driven = rung.state.grid.series.driven
        apart = rung = self._rekicked(rung, driven)
        if driven.sum() > 1 and rung.kicked.any():
            for states in np.eye(len(driven), dtype=bool)[driven]:
                apart = self._rekicked(apart, states)
        return apart if apart.score > rung.score + EXTRA * (np.ptp(rung.reach[driven]) == 0) else rung

    def polish(self, rung: Rung) -> Rung:
        """Until the grid, the noise and the terms all stay as they are."""
        for _ in range(8):
            finer = self.refined(rung)
            learnt = self.rekicked(finer)
            if learnt is not rung or learnt.state.noise.memory or learnt.reach.min() < 1:
                learnt = self.learnt(learnt, thorough=True)
            rung, settled = show("polish", self.chosen(learnt.state, learnt.reach)), learnt.score < rung.score + 1 and finer is rung
            if settled and np.array_equal(rung.state.weights, learnt.state.weights):
                break
        return rung

    def tempered(self, rung: Rung, least: float) -> Rung:
        """Choose again with the rows' dispersion allowed for, until that stops growing."""
        for _ in range(6):
            least = max(between_stretches(rung.state), least)
            if abs(np.log(least / rung.state.dispersion)) < 0.2:
                break
            rung = self.rekicked(self.chosen(replace(rung.state, dispersion=least), rung.reach))
            rung = show(f"temper {least:.1f}", self.chosen(rung.state, rung.reach))
        return rung
