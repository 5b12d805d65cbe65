"""Draw from the Gaussian at the mode, and move the draws to the exact posterior."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from bayesdisc.arrays import Floats
from bayesdisc.inverse.forward import LANES
from bayesdisc.inverse.mode import Mode
from bayesdisc.progress import progress

MOST_DIMENSIONS, FEWEST_PARTICLES, MOST_STAGES, MOST_SWEEPS = 40, 1000, 8, 25
EXACT = 0.98  # the effective share of Gaussian draws, reweighted, from which they need no moving
FREEDOM = 8  # of the Student distribution that proposes moves


@dataclass(frozen=True)
class Laplace:
    """The Gaussian approximation at the posterior's mode.

    corrected: Anneal its draws to the exact posterior, which has heavier tails where the data
        are few. This is skipped above 40 unknowns, for a fit that comes with a warning, and
        where the Gaussian is already as good.
    """

    corrected: bool = True
    default_draws: ClassVar[int] = 1000

    def draw(self, mode: Mode, draws: int, rng: np.random.Generator) -> tuple[Floats, bool]:
        """Positions (dimensions, draws), and whether they can be relied on."""
        size = len(mode.position)
        if not self.corrected or size > MOST_DIMENSIONS or not mode.sound or _gaussian(mode):
            return mode.draws(rng.standard_normal((size, draws))), True
        particles, mixed = _anneal(
            mode, rng.standard_normal((size, max(draws, FEWEST_PARTICLES))), rng
        )
        return mode.draws(particles[:, :draws]), mixed


def _excess(mode: Mode, points: Floats) -> Floats:
    """The log of the posterior over the Gaussian, in coordinates where that is the standard one."""
    return mode.density(mode.draws(points)) + 0.5 * (points**2).sum(axis=0)


def _gaussian(mode: Mode) -> bool:
    ratios = _excess(mode, np.random.default_rng(0).standard_normal((len(mode.position), LANES)))
    return bool(np.isfinite(ratios).all()) and _survivors(1.0, ratios) > EXACT


def _anneal(mode: Mode, particles: Floats, rng: np.random.Generator) -> tuple[Floats, bool]:
    """Sequential Monte Carlo, in those coordinates."""

    def excess(points: Floats) -> Floats:
        bar.update()
        return _excess(mode, points)

    count, heat, stride = particles.shape[1], 0.0, 1.0
    with progress("Drawing", unit="sweep") as bar:
        ratios = excess(particles)
        for stage in range(MOST_STAGES):
            rise = 1 - heat
            while stage < MOST_STAGES - 1 and rise > 1e-12 and _survivors(rise, ratios) < 0.5:
                rise *= 0.7
            heat += rise
            marks = (rng.random() + np.arange(count)) / count
            parents = np.searchsorted(softmax(rise * ratios).cumsum(), marks).clip(max=count - 1)
            parents = rng.permutation(parents)
            particles, ratios = particles[:, parents], ratios[parents]

            centre = particles.mean(axis=1, keepdims=True)
            root = np.linalg.cholesky(
                np.atleast_2d(np.cov(particles)) + 1e-12 * np.eye(len(centre))
            )
            white = first = np.linalg.solve(root, particles - centre)
            for _ in range(MOST_SWEEPS):
                moved = _proposal(white, stride, rng)
                trial = centre + root @ moved
                trial_ratios = excess(trial)
                odds = heat * (trial_ratios - ratios) + _log_student(white) - _log_student(moved)
                odds += 0.5 * (particles**2 - trial**2).sum(axis=0)
                taken = np.log(rng.random(count)) < odds
                white, particles = np.where(taken, moved, white), np.where(taken, trial, particles)
                ratios = np.where(taken, trial_ratios, ratios)
                stride = min(stride * np.exp(2 * (taken.mean() - 0.3)), 1.0)
                memory = (white * first).mean(axis=1).max()
                if memory < (0.15 if heat >= 1 else 0.5):
                    break
            if heat >= 1:
                break
    return particles, bool(memory < 0.6 and stage < MOST_STAGES - 1)


def _survivors(rise: float, ratios: Floats) -> float:
    """The effective share of the finite particles after reweighting."""
    return float(1 / (softmax(rise * ratios) ** 2).sum() / np.isfinite(ratios).sum())


def _log_student(white: Floats) -> Floats:
    return -0.5 * (FREEDOM + len(white)) * np.log1p((white**2).sum(axis=0) / FREEDOM)


def _proposal(white: Floats, stride: float, rng: np.random.Generator) -> Floats:
    """A Crank-Nicolson step that keeps the Student distribution. Stride 1 draws afresh."""
    variance = (FREEDOM + (white**2).sum(axis=0)) / rng.chisquare(
        FREEDOM + len(white), white.shape[1]
    )
    return np.sqrt(1 - stride**2) * white + stride * np.sqrt(variance) * rng.standard_normal(
        white.shape
    )
