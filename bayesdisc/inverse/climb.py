"""Climb to the nearest best fit, at fixed noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.inverse.forward import Forward, Linearised
from bayesdisc.inverse.likelihood import likelihood
from bayesdisc.inverse.priors import Priors


class Point(NamedTuple):
    z: Floats
    score: float  # the log density
    gradient: Floats
    design: Floats  # (observations, unknowns)
    residuals: Floats  # (observations,): in sd
    end_slopes: Floats  # (runs, states, values)


@dataclass(frozen=True)
class Hill:
    """With `slack`, the gap from each piece's end to the next one's start is observed to be 0."""

    forward: Forward
    priors: Priors
    sd: Floats  # (observations,): one of infinite sd is left out
    slack: Floats | None = None  # (states,): the sd of those gaps

    def point(self, z: Floats) -> Point:
        mapped, used, places = self.priors(z), np.isfinite(self.sd), self.priors.places
        values = self.priors.filled(mapped.value)
        whole = self.forward.linearise(values)
        about = Linearised._make([*(part[used] for part in whole[:4]), *whole[4:]])
        fit = likelihood(self.forward.experiment.y[used], about.mean, about.error, self.sd[used])
        gaps, slopes = self._gaps(values, about)
        gradient = (fit.gradients(about)[0] - gaps @ slopes)[places] * mapped.stretch + mapped.slope
        design = np.vstack([fit.design(about), slopes])[:, places] * mapped.stretch
        score = fit.log - gaps @ gaps / 2 + mapped.log_density.sum()
        score = score if np.isfinite(score + gradient @ gradient) else -np.inf
        residuals = np.append(fit.residuals, gaps)
        return Point(z, float(score), gradient, design, residuals, about.end_slopes)

    def _gaps(self, values: Floats, about: Linearised) -> tuple[Floats, Floats]:
        """In units of the slack: (gaps,), and their slopes (gaps, values)."""
        if self.slack is None:
            return np.empty(0), np.empty((0, len(values)))
        tied = np.flatnonzero(np.diff([run.of for run in self.forward.experiment.runs]) == 0)
        starts = np.arange(len(values))[-about.ends.size :].reshape(about.ends.shape)[tied + 1]
        slopes = about.end_slopes[tied] - np.equal.outer(starts, np.arange(len(values)))
        gaps = (about.ends[tied] - values[starts]) / self.slack
        return gaps.ravel(), (slopes / self.slack[:, None]).reshape(-1, len(values))

    def root(self, point: Point) -> Floats:
        """Of the Gaussian's covariance at that point. QR keeps the digits that ridges need."""
        prior = np.diag(np.sqrt(self.priors.curvature(point.z)))
        return np.linalg.inv(np.linalg.qr(np.vstack([point.design, prior]), mode="r"))

    def climb(self, z: Floats, rounds: int = 60, tolerance: float = 1e-5) -> Point:
        """Levenberg and Marquardt's method."""
        best, damping = self.point(z), 1e-3
        for _ in range(rounds if np.isfinite(best.score) else 0):
            information = best.design.T @ best.design + np.diag(self.priors.curvature(best.z))
            unit = np.sqrt(np.diag(information))
            scaled = information / unit / unit[:, None]
            # The gain is judged against the misfit that is left, whose scale may be arbitrary.
            enough = tolerance * min(np.mean(best.residuals**2), 1)
            step = np.linalg.solve(scaled + damping * np.eye(len(z)), best.gradient / unit) / unit
            if not step @ best.gradient > enough:
                break
            trial = self.point(best.z + step)
            if trial.score > best.score:
                best, damping = trial, max(damping / 10, 1e-12)
            else:
                damping = max(8 * damping, 1e-6)
        return best
