"""Time series with known equations, from SciPy's solver, and checks of a fit against them."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import bayesdisc as bd

PREDATION = {"x_t: x": 1.0, "x_t: x*y": -0.5, "y_t: y": -1.0, "y_t: x*y": 0.5}


def times(end, step, start=0.0):
    return start + step * np.arange(round((end - start) / step) + 1)


def run(rates, t, **start):
    """The exact path of `rates(t, *states)`, as a frame."""
    first, span = list(start.values()), (t[0], t[-1])
    path = solve_ivp(lambda s, u: rates(s, *u), span, first, "DOP853", t, rtol=1e-11, atol=1e-13).y
    return pd.DataFrame({"t": t, **dict(zip(start, path, strict=True))})


def predation(t=None, x=4.0, y=1.0):
    t = times(20, 0.02) if t is None else t
    return run(lambda _, x, y: [x - 0.5 * x * y, 0.5 * x * y - y], t, x=x, y=y)


def noisy(runs, share, seed=0):
    """Gaussian noise whose sd is a share of each column's, over one run or a list of them."""
    if isinstance(runs, pd.DataFrame):
        return noisy([runs], share, seed)[0]
    rng, sd = np.random.default_rng(seed), pd.concat(runs).std().mask(lambda s: s.index == "t", 0)
    return [frame + share * sd.values * rng.standard_normal(frame.shape) for frame in runs]


def table(result):
    """The summary, by labels such as "x_t: x*y"."""
    rows = bd.summary(result)
    return rows.set_index(rows["equation"] + ": " + rows["term"])


def assert_finds(result, truth):
    """Exactly the true terms, each weight within four of its own sd of the truth."""
    rows = table(result)
    assert set(rows.index[rows["selected"]]) == set(truth)
    rows = rows.loc[list(truth)]
    assert (np.abs(rows["mean"] - pd.Series(truth)) <= 4 * rows["sd"]).all(), rows
