"""Values from an instrument that shows too few digits."""

import numpy as np

from bayesdisc.arrays import Floats

_REPEATS = 0.1  # the share of values equal to the one before, from which rounding matters
_CHANCE = 3  # equal values in a row, as ordinary noise often leaves


def resolution(values: Floats) -> float:
    """The step between neighbouring readings, if it is coarse enough to matter; else 0."""
    if (values[1:] == values[:-1]).sum() <= _REPEATS * len(values):
        return 0.0
    gaps = np.diff(np.unique(values))
    return float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 0.0


def plateau(values: Floats, step: float) -> Floats:
    """n equal readings in a row share one error, so together they say as much as one."""
    sizes = np.diff(np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan) != 0))
    return np.repeat(np.maximum(sizes - _CHANCE, 0), sizes) * step**2 / 12
