"""The option `Weak`, and the rounds in which its rows and weights come to agree."""

from dataclasses import dataclass, replace
import os

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.data.field import Field
from bayesdisc.data.table import Table
from bayesdisc.errors import whole_number
from bayesdisc.forms.base import Fitter, Predictor
from bayesdisc.forms.fixed import FixedRows
from bayesdisc.forms.weak.record import WeakFit
from bayesdisc.forms.weak.state import Problem, WeakState
from bayesdisc.system import System

_ROUNDS = 10
_SETTLED = 0.3  # χ² of a step so small that the rows need no renewing


@dataclass(frozen=True)
class Weak:
    """Average the equations over smooth windows, so that noise is never differentiated.

    `windows` is about how many there are in all. By default the data decide.
    """

    windows: int | None = None

    def __post_init__(self) -> None:
        if self.windows is not None:
            whole_number(self.windows, "windows", 8, 10**8)

    def settle(self, data: Table | Field, system: System, fitter: Fitter) -> WeakFit:
        problem = Problem(data, system, self.windows)
        rows = problem.first_rows()
        design, target = rows.factor[:, :-1], rows.factor[:, -1]
        first = fitter.step(FixedRows(design, target, rows, np.zeros(len(system.terms))))
        state = _agreed(WeakState(problem, first.weights, problem.windows.measured_noise), fitter)
        if problem.windows.unread:
            state = _agreed(replace(state, whole=True, about=None), fitter)
        return WeakFit(data, state)

    def predictor(
        self, data: Table | Field, system: System, fit: dict[str, Floats], columns: Ints
    ) -> Predictor:
        design = fit["design"][:, np.searchsorted(fit["used"], columns)]
        rows = len(design)
        return Predictor(np.zeros(rows), design, np.ones(rows), np.zeros(rows, np.intp))


def _agreed(state: WeakState, fitter: Fitter) -> WeakState:
    """Search and renew the rows until the weights stay."""
    for _ in range(_ROUNDS):
        previous, state = state, fitter.step(state)
        rows = previous.rows()
        step = rows.factor[:, :-1] @ (state.weights - previous.weights)[rows.columns]
        residual = rows.factor @ np.append(state.weights[rows.columns], -1)
        if os.environ.get("V"):
            print(
                rows.count,
                "chi2/n %.3g step %.3g" % (residual @ residual / rows.count, step @ step),
                {
                    state.problem.system.labels[j]: round(float(state.weights[j]), 6)
                    for j in state.weights.nonzero()[0]
                },
            )
        if step @ step < _SETTLED * (residual @ residual) / rows.count:
            break
    return replace(state, about=previous)
