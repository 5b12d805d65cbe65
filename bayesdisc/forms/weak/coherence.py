"""Allow for errors that do not average out: rounding, a sensor's offset, a drifting baseline.

Such an error follows the field, and so do the terms. It therefore lies along the terms far more
than along other combinations of rows, where its size is usually measured, and passes for a term.
The candidates that the model leaves out tell by how much.
"""

from dataclasses import replace

import numpy as np

from bayesdisc.forms.base import Fitter
from bayesdisc.forms.weak.state import WeakState

SUSPECT = 2.5  # an alignment that white noise seldom reaches
_PRIOR_TERMS = 2  # an alignment of 1 is believed as if so many candidates had shown it
_OWN = 3.5  # such errors lie along the model's own terms about so much more than along the others
# False terms hide part of the alignment: up to a factor of 1 per so many windows, and 15 at most.
_WINDOWS, _MOST_HIDDEN = 40, 15


def alignment(state: WeakState) -> float:
    """The χ² that each left-out candidate could still explain, over that of any other row."""
    about = state.about
    if not about.spare:
        return 1.0
    along = state.squares(state.weights) / about.leftover - about.spare
    absent = len(about.rows.columns) - np.count_nonzero(state.weights)
    return float(max((along + _PRIOR_TERMS) / (absent + _PRIOR_TERMS), 1.0))


def guarded(state: WeakState, fitter: Fitter) -> WeakState:
    """The state with its noise inflated to what lies along the terms, on the same rows.

    From below, false terms would take up the error and stay. So the inflation comes from above.
    """
    windows = state.about.reduced.count / len(state.problem.fixed)
    inflation = np.clip(windows / _WINDOWS, 1, _MOST_HIDDEN) * alignment(state)
    while True:
        state = replace(state, inflation=inflation)
        state = replace(state, weights=fitter.step(state).weights)
        inflation = 1 + _OWN * (alignment(state) - 1)
        if not inflation < 0.8 * state.inflation:
            return state
