"""The likelihood y ~ Normal(m, R + e eᵀ), for the solver's mean m and its estimated error e."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdisc.arrays import Floats
from bayesdisc.inverse.forward import Linearised

_LOG_TWO_PI = np.log(2 * np.pi)


@dataclass(frozen=True)
class Likelihood:
    """Arrays are (observations,) or (observations, lanes). Use it with NumPy's warnings off."""

    x: Floats  # (y - m) / sd
    v: Floats  # e / sd
    sd: Floats

    @cached_property
    def _widening(self) -> Floats:
        return 1 + (self.v**2).sum(axis=0)

    @cached_property
    def _multiple(self) -> Floats:
        """The multiple of e that the data favour; -1 if the estimate is right and they see it."""
        return (self.v * self.x).sum(axis=0) / self._widening

    @cached_property
    def residuals(self) -> Floats:
        """What that multiple leaves, in sd."""
        return self.x - self._multiple * self.v

    @cached_property
    def log(self) -> Floats:
        """Minus infinity for a failed run."""
        squares = (self.residuals**2).sum(axis=0) + self._multiple**2
        total = squares + np.log(self._widening) + len(self.x) * _LOG_TWO_PI
        return np.fmax(-0.5 * total - np.log(self.sd).sum(axis=0), -np.inf)

    def gradients(self, about: Linearised) -> tuple[Floats, Floats]:
        """Of `log`, by the values (values,) and by each log sd (observations,)."""
        by_v = self._multiple * self.residuals - self.v / self._widening
        by_values = (
            self.residuals / self.sd @ about.mean_slopes + by_v / self.sd @ about.error_slopes
        )
        return by_values, self.residuals * self.x - by_v * self.v - 1

    def design(self, about: Linearised) -> Floats:
        """J (observations, values), for which JᵀJ is the Gauss-Newton information."""
        slopes = (about.mean_slopes + self._multiple * about.error_slopes) / self.sd[:, None]
        shrink = 1 / (self._widening + np.sqrt(self._widening))
        return slopes - np.outer(shrink * self.v, self.v @ slopes)

    def pointwise(self) -> Floats:
        """The log density of each observation given the others, as leave-one-out needs."""
        precision = 1 - self.v**2 / self._widening
        squares = self.residuals**2 / precision
        return np.fmax(0.5 * (np.log(precision) - squares - _LOG_TWO_PI) - np.log(self.sd), -np.inf)


def likelihood(y: Floats, mean: Floats, error: Floats, sd: Floats) -> Likelihood:
    return Likelihood((y - mean) / sd, error / sd, sd)
