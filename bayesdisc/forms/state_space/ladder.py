"""Lower the process noise step by step, choosing terms and learning the noise on the way.

Much process noise is like matching derivatives, and has few local optima. Little is like fitting
whole trajectories, and wastes none of the data. The evidence says where to stop.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Mask
from bayesdisc.forms.base import Fitter
from bayesdisc.forms.state_space.correlation import learn_correlation
from bayesdisc.forms.state_space.kicks import kicked
from bayesdisc.forms.state_space.measurement import learn_measurement, rescaled
from bayesdisc.forms.state_space.noise import EXTRA
from bayesdisc.forms.state_space.refinement import refined
from bayesdisc.forms.state_space.state import PathState

_RATIO = 10**0.5  # of reach, from one rung to the next
_LOST = 30.0  # nats below the best rung, at which lower ones are not tried
_GAINING = 5.0  # nats from one rung to the next, above which the same terms may skip a rung
_BARRED = 1e3  # nats, for noise under which the evidence cannot be trusted
_MANY_RUNS = 16
_MEASURABLE = 0.8  # the reach from which measurement noise shows beside process noise
_Fit = Callable[[PathState], tuple[PathState, float]]


class Rung(NamedTuple):
    state: PathState
    reach: Floats  # (d,)
    score: float  # with the prior of the noise

    @property
    def kicked(self) -> Mask:
        """(d,): which states have process noise worth the name."""
        return (self.reach < self.state.grid.series.span) & (self.state.noise.kicks > 0)

    @property
    def terms(self) -> list[int]:
        return np.flatnonzero(self.state.weights).tolist()


def best_of(*rungs: Rung) -> Rung:
    """Ties go to the first, not to rounding."""
    top = max(rung.score for rung in rungs)
    return next(rung for rung in rungs if not rung.score < top - 1e-3)


@dataclass(frozen=True)
class Ladder:
    fitter: Fitter
    smoothing: Floats  # (d,): the reach of each state's first guess
    span: float  # the longest run, in steps
    calmest: list[Rung] = field(default_factory=list)  # the best rung met that has plain noise only

    @property
    def longest(self) -> float:
        """The reach that stands for no process noise."""
        return 3 * self.span

    def kicked(self, state: PathState, reach: Floats | float) -> PathState:
        return kicked(state, reach + 0 * self.smoothing, self.smoothing)

    def _rung(self, state: PathState, score: float, reach: Floats | float) -> Rung:
        noise, reach = state.noise, reach + 0 * self.smoothing
        cost = noise.cost + min(EXTRA, 0.75 * np.log(self.longest / reach.min()))
        # Slow changes that make up much of a record are its dynamics, not its noise.
        slow = (noise.typical * noise.correlated / state.frame.size**2).max()
        if slow > (0.1 if reach.min() < self.span / 10 else 0.5):
            cost += _BARRED if state.causal else 4 * EXTRA
        # The path follows such noise, and would set its size.
        if noise.share.any() and (slow > 0.1 or (noise.memory and reach.min() < self.span / 10)):
            cost += _BARRED
        return Rung(state, reach, score - cost)

    def scored(self, state: PathState, reach: Floats) -> Rung:
        state = self.kicked(state, reach)
        return self._rung(state, self.fitter.score(state), reach)

    def _fitted(self, fit: _Fit, state: PathState, reach: Floats | float) -> Rung:
        state = self.kicked(state, reach)
        if np.min(reach) < self.span or len(state.grid.starts) < _MANY_RUNS:
            return self._rung(*fit(state), reach)
        # Each run's vague start rewards a flow that contracts, whatever the data say. Over many
        # runs that would choose terms, so without process noise all models share one determinant.
        held = state.log_jacobian
        state, score = fit(replace(state, held=held))
        score += (state.log_jacobian - held) / state.dispersion
        return self._rung(state, score if np.isfinite(score) else -np.inf, reach)

    def refitted(self, state: PathState, reach: Floats) -> Rung:
        return self._fitted(self.fitter.refit, state, reach)

    def chosen(self, state: PathState, reach: Floats | float, thorough: bool = True) -> Rung:
        return self._fitted(lambda start: self.fitter.choose(start, thorough), state, reach)

    def rescaled(self, rung: Rung) -> Rung:
        """With the noise at the size that the score has found for it."""
        state = rescaled(rung.state)
        return rung if state is rung.state else self.scored(state, rung.reach)

    def learnt(self, rung: Rung, thorough: bool = False) -> Rung:
        """With whatever changes to the measurement noise raise the evidence."""
        state = learn_correlation(rung.state, self.fitter, thorough)
        if state is not rung.state:
            rung = best_of(rung, self.scored(rescaled(state), rung.reach))
        newer = self.scored(rung.state.with_noise(learn_measurement(rung.state)), rung.reach)
        rung = newer if newer.score > rung.score - 1 else rung
        return self.rescaled(rung) if rung is not newer or rung.state.noise.memory else rung

    def refined(self, rung: Rung) -> Rung:
        state = refined(rung.state)
        return rung if state is rung.state else self.refitted(state, rung.reach)

    def descend(self, state: PathState, reach: float, known: list[int] | None = None) -> Rung:
        """The best rung from this reach on. It stops on meeting the `known` terms."""
        rungs: list[Rung] = []
        while True:
            rung = self.chosen(state, reach, thorough=False)
            if rung.terms == known:
                return best_of(rung, *rungs)
            rung = self.refined(rung) if len(rungs) == 1 else rung
            rung = self.learnt(rung) if reach > _MEASURABLE else rung
            best = best_of(*rungs, rung)
            if best.kicked.any() and not (rung.kicked.any() or rung.state.noise.memory):
                self.calmest[:] = [best_of(*self.calmest, rung)]
            if reach >= self.longest or (reach > 2 and rung.score < best.score - _LOST):
                return best
            steady = rungs and rung.terms == rungs[-1].terms and reach > 5
            reach *= _RATIO ** (2 if steady and rung.score > rungs[-1].score + _GAINING else 1)
            reach = reach if reach < self.span / 3 else self.longest
            state, rungs = rung.state, [best, rung] if rungs else [rung]
