"""Rows of one run with the same time, as one value."""

from typing import NamedTuple

import numpy as np

from bayesdisc.arrays import Floats, Ints


class Averaged(NamedTuple):
    """One entry for each time that has a value."""

    rows: Ints  # the first row with that value
    means: Floats
    variances: Floats  # of the means


def averaged(
    t: Floats, values: Floats, run: Ints | None = None, sd: Floats | None = None
) -> Averaged:
    """Weighted means, of rows in the order of run and time. Without `sd`, each has variance 1."""
    rows = np.flatnonzero(~np.isnan(values))
    new = np.diff(t[rows], prepend=np.nan) != 0
    if run is not None:
        new |= np.diff(run[rows], prepend=-1) != 0
    variances = np.ones(len(rows)) if sd is None else sd[rows] ** 2
    if new.all():
        return Averaged(rows, values[rows], variances)
    first = np.flatnonzero(new)
    total = np.add.reduceat(1 / variances, first)
    means = np.add.reduceat(values[rows] / variances, first) / total
    return Averaged(rows[first], means, 1 / total)
