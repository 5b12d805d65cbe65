"""Tell a blow-up from stiffness. On a coarse explicit grid the two look alike."""

import warnings
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.solver.problem import Problem

MAX_STEPS, MAX_STATES, JACOBIANS = 5000, 500, 40


class Report(NamedTuple):
    ends_at: float = np.inf  # when the solution ceases to exist
    rate: float = 0.0  # one over its fastest time scale


def scout(problem: Problem, begin: float, end: float, most_steps: int) -> Report:
    """Follow one case with a classical solver that adapts its step and handles stiffness."""
    start = problem.start[:, 0]
    if not problem.basis.local or len(start) > MAX_STATES:
        return Report(rate=_power_rate(problem, begin, (end - begin) / most_steps))
    from scipy.integrate import LSODA

    def slope(elapsed: float, state: Floats) -> Floats:
        return problem.evaluate(min(begin + elapsed, end), state[:, None].copy())[:, 0]

    visited = [(begin, start)]
    with warnings.catch_warnings(action="ignore"):
        atol = 1e-12 * _sizes(start)
        stepper = LSODA(slope, 0.0, start.copy(), end - begin, rtol=1e-7, atol=atol)
        while stepper.status == "running" and len(visited) < MAX_STEPS:
            stepper.step()
            if not np.isfinite(stepper.y).all():
                return Report()  # our own runs fail there too, and date it better
            if stepper.status == "failed" or stepper.step_size < 1e-13 * stepper.t:
                # The step also collapses at a switch, but there the slope stays modest.
                sizes = np.max([abs(state) for _, state in visited], axis=0)
                if not (stepper.t * abs(slope(stepper.t, stepper.y)) <= 1e4 * sizes).all():
                    return Report(ends_at=begin + stepper.t)
                break
            visited.append((begin + stepper.t, stepper.y.copy()))
    some = visited[:: -(-len(visited) // JACOBIANS)]
    return Report(rate=max(fastest_rate(problem, *place) for place in some))


def _sizes(state: Floats) -> Floats:
    return np.where(state, abs(state), abs(state).max() or 1.0)


def fastest_rate(problem: Problem, time: float, state: Floats) -> float:
    """The spectral radius of one case's Jacobian."""
    nudge = 1e-7 * _sizes(state)
    slopes = problem.evaluate(time, np.column_stack([state, state[:, None] + np.diag(nudge)]))
    with np.errstate(all="ignore"):
        jacobian = np.nan_to_num((slopes[:, 1:] - slopes[:, :1]) / nudge, posinf=0.0, neginf=0.0)
    return float(abs(np.linalg.eigvals(jacobian)).max())


def _power_rate(problem: Problem, time: float, step: float) -> float:
    """The same at the start, by power iteration, less what the damping absorbs in one `step`."""
    start, direction = problem.start, np.random.default_rng(0).standard_normal(problem.start.shape)
    relief = 1.0 if problem.damping is None else 1 + step * problem.damping[:, None]
    nudge, growth = 1e-7 * (abs(start).max() or 1.0), []
    with np.errstate(all="ignore"):
        slope = problem.evaluate(time, start)
        for _ in range(20):
            direction /= np.linalg.norm(direction)
            direction = (problem.evaluate(time, start + nudge * direction) - slope) / nudge / relief
            growth.append(np.linalg.norm(direction))
        # A wave passes between two states, so single rounds alternate.
        return float(np.nan_to_num(np.sqrt(growth[-1] * growth[-2]), posinf=0.0))
