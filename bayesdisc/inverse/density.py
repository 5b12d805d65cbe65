"""The posterior density of the unknown values and the unknown noise levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdisc.arrays import Floats, Ints
from bayesdisc.inverse.forward import LANES, Forward, Prediction
from bayesdisc.inverse.likelihood import Likelihood, likelihood
from bayesdisc.inverse.priors import Priors

# A noise level is log-normal about a tenth of its quantity's spread, and never below rounding.
USUAL_NOISE, NOISE_WIDTH, LEAST_NOISE = 0.1, 4.0, 1e-10


@dataclass(frozen=True)
class Density:
    """A position is the unknown values on their unbounded scale, then each log noise level."""

    forward: Forward
    priors: Priors
    trust: float = 1.0  # the power of the likelihood: below 1 where the residuals are not noise

    @cached_property
    def noisy(self) -> Ints:
        """The quantities whose noise level is unknown."""
        experiment = self.forward.experiment
        return np.unique(experiment.quantity[np.isnan(experiment.known_sd)])

    @property
    def unknowns(self) -> int:
        return len(self.priors.places)

    def noise(self, position: Floats) -> Floats:
        """(noisy, ...)"""
        relative = USUAL_NOISE * np.exp(position[self.unknowns :]) + LEAST_NOISE
        return (relative.T * self.forward.experiment.spread[self.noisy]).T

    def sd(self, position: Floats) -> Floats:
        """(observations, ...)"""
        experiment = self.forward.experiment
        levels = np.full((len(experiment.measures), *position.shape[1:]), np.nan)
        levels[self.noisy] = self.noise(position)
        known = experiment.known_sd
        return np.where(np.isnan(known), levels[experiment.quantity].T, known).T

    def by_quantity(self, per_observation: Floats) -> Floats:
        """(noisy,): sums over the observations whose noise is unknown."""
        experiment = self.forward.experiment
        weights = np.where(np.isnan(experiment.known_sd), per_observation, 0.0)
        return np.bincount(experiment.quantity, weights)[self.noisy]

    def values(self, position: Floats) -> Floats:
        return self.priors.filled(self.priors(position[: self.unknowns]).value)

    def predict(self, positions: Floats) -> tuple[Prediction, Likelihood]:
        prediction = self.forward.predict(self.values(positions))
        y = self.forward.experiment.y[:, None]
        return prediction, likelihood(y, prediction.mean, prediction.error, self.sd(positions))

    def __call__(self, positions: Floats) -> Floats:
        """The log density of each of the positions (dimensions, count)."""
        blocks = np.array_split(positions, -(-positions.shape[1] // LANES), axis=1)
        total = self.trust * np.concatenate([self.predict(block)[1].log for block in blocks])
        total += self.priors(positions[: self.unknowns]).log_density.sum(axis=0)
        total -= 0.5 * ((positions[self.unknowns :] / NOISE_WIDTH) ** 2).sum(axis=0)
        return np.fmax(total, -np.inf)

    def with_gradient(self, position: Floats) -> tuple[float, Floats]:
        mapped, levels = self.priors(position[: self.unknowns]), position[self.unknowns :]
        about = self.forward.linearise(self.priors.filled(mapped.value))
        fit = likelihood(self.forward.experiment.y, about.mean, about.error, self.sd(position))
        by_values, by_sd = fit.gradients(about)
        above_least = 1 / (1 + LEAST_NOISE / USUAL_NOISE * np.exp(-levels))
        gradient = [
            self.trust * by_values[self.priors.places] * mapped.stretch + mapped.slope,
            self.trust * self.by_quantity(by_sd) * above_least - levels / NOISE_WIDTH**2,
        ]
        prior = mapped.log_density.sum() - 0.5 * levels @ levels / NOISE_WIDTH**2
        return float(self.trust * fit.log + prior), np.concatenate(gradient)
