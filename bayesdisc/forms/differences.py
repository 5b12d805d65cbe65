"""Finite differences on uneven steps."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesdisc.arrays import Floats, Ints
from bayesdisc.data.replicates import averaged
from bayesdisc.data.table import Table
from bayesdisc.terms import expression as ex
from bayesdisc.terms.expression import Expr


def measured(table: Table, variable: Expr) -> Floats:
    """A variable's own column if the table has one, and else its central difference."""
    if variable == ex.TIME:
        return table.t
    if variable.label in table.columns:
        return table.columns[variable.label]
    return central_difference(table.t, table.run, table.columns[variable.name], len(variable.axes))


def central_difference(t: Floats, run: Ints, values: Floats, order: int) -> Floats:
    """By the paper's five-point rule (wider above order 4); NaN near a run's ends."""
    half = max(2, (order + 1) // 2)
    rows, means, _ = averaged(t, values, run)
    derivative = np.full(len(t), np.nan)
    if len(rows) > 2 * half:
        windows = sliding_window_view(np.arange(len(rows)), 2 * half + 1)
        windows = windows[run[rows[windows[:, 0]]] == run[rows[windows[:, -1]]]]
        centre = rows[windows[:, half]]
        offsets = t[rows[windows]] - t[centre, None]
        width = offsets[:, -1:] - offsets[:, :1]
        powers = (offsets / width)[:, :, None] ** np.arange(2 * half + 1)
        changes = means[windows] - means[windows[:, half, None]]
        taylor = np.linalg.solve(powers, changes[:, :, None])[:, order]
        derivative[centre] = (math.factorial(order) * taylor / width**order)[:, 0]
    return derivative
