"""Shortlist the candidates of a library too large to carry through the filter whole."""

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.forms.state_space.collocation import Flow
from bayesdisc.forms.state_space.kalman import Steps

CARRIED = 400  # candidates, besides the current model's
_WINDOWS = 2000


def promising(flow: Flow, weights: Floats, steps: Steps, gap: Floats) -> Ints:
    """The current terms, and those that best explain the gaps (n, d) that they leave."""
    level, gap = steps.level[steps.length > 0], gap[steps.length > 0]
    edges = np.arange(0, len(gap), -(-len(gap) // _WINDOWS))
    level, gap = np.add.reduceat(level, edges), np.add.reduceat(gap, edges)
    level /= np.linalg.norm(level, axis=0) + 1e-300
    gram, cross, owners = level.T @ level, level.T @ gap, np.unique(flow.owner)
    chosen = []
    for owner in owners:
        own = np.flatnonzero(flow.owner == owner)
        terms = flow.term[own]
        most = max(CARRIED // len(owners), 8)
        picks = _greedy(gram[terms][:, terms], cross[terms, owner], weights[own] != 0, most)
        chosen.append(own[picks])
    return np.sort(np.concatenate(chosen))


def _greedy(gram: Floats, cross: Floats, present: Floats, most: int) -> Ints:
    """Forward selection from the `present` terms, keeping the runner-up of each round as well."""
    left, basis, kept = gram.diagonal().copy(), np.zeros((0, len(gram))), present.copy()
    waiting = np.flatnonzero(present).tolist()
    for _ in range(len(waiting) + most // 2):
        if waiting:
            j = waiting.pop()
        else:
            j, second = np.argsort(-(cross**2) / np.maximum(left, 1e-12) * (left > 1e-12))[:2]
            kept[[j, second]] = True
        if left[j] > 1e-12:
            column = (gram[j] - basis[:, j] @ basis) / np.sqrt(left[j])
            cross = cross - column * cross[j] / np.sqrt(left[j])
            left, basis = left - column**2, np.vstack([basis, column])
    return np.flatnonzero(kept)
