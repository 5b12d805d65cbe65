"""Effective draws per second on Lotka-Volterra, beside `pymc.ode.DifferentialEquation`.

Both sample one posterior: two rates, two starting values and two noise levels, from 40 values.
Our time is the whole call. PyMC's is its sampling alone, begun at the truth, with short chains.
"""

import logging
import time
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from estimate_coverage import EQUATIONS, TRUTH, noisy
from threadpoolctl import threadpool_limits
from timing import report

import bayesdisc as bd

DATA = noisy(0.2)
T, Y = DATA["t"].to_numpy(), DATA[["x", "y"]].to_numpy()


def ours(method, draws):
    began = time.process_time()
    result = bd.estimate(DATA, EQUATIONS, {"a": 1, "c": 2}, method=method, draws=draws, seed=0)
    return result["posterior"], time.process_time() - began


def pymc_ode(draws):
    ode = pm.ode.DifferentialEquation(
        lambda u, t, p: [u[0] * (p[0] - u[1]), u[1] * (u[0] - p[1])],
        T[1:],
        n_states=2,
        n_theta=2,
        t0=T[0],
    )
    with pm.Model():
        a, c = (
            pm.Normal(name, value, 100, initval=value) for name, value in {"a": 1.5, "c": 3}.items()
        )
        start = pm.Normal("start", TRUTH[0], 100)
        sd = pm.LogNormal("sd", np.log(0.1 * Y.std(axis=0)), 4, initval=[0.2, 0.2])
        pm.Normal("first", start, sd, observed=Y[0])
        pm.Normal("later", ode(y0=start, theta=[a, c]), sd, observed=Y[1:])
        step = pm.NUTS()
        began = time.process_time()
        trace = pm.sample(
            draws,
            tune=draws,
            chains=1,
            step=step,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    return trace["posterior"], time.process_time() - began


def main(small: bool, out: Path) -> None:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with threadpool_limits(1):
        ours(bd.Laplace(), 4)  # loads the compiled code
        runs = {"estimate, Laplace": ours(bd.Laplace(), 1000)}
        if not small:
            runs |= {"estimate, NUTS": ours(bd.NUTS(), 4000), "pymc.ode": pymc_ode(150)}
    rows = []
    for name, (posterior, taken) in runs.items():
        a, c = posterior["a"].values, posterior["c"].values
        effective = min(float(az.ess(draws)) for draws in (a, c))
        rows.append(
            {"sampler": name, "mean a": a.mean(), "sd a": a.std(), "CPU seconds": taken}
            | {"effective draws": effective, "per second": effective / taken}
        )
    report(rows, "estimate_speed", out)


if __name__ == "__main__":
    main(small=False, out=Path())
