"""How often the 95% intervals of `estimate` hold the true rates of Lotka-Volterra.

Both states are measured at 20 times with noise of sd 0.01. The start and the noise are given.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from solver_calibration import PROBLEMS, precise
from timing import report

import bayesdisc as bd

EQUATIONS = {"x_t": "x*(a - y)", "y_t": "y*(x - c)"}
RATES, START = {"a": 1.5, "c": 3.0}, {"t": 0, "x": 1, "y": 1}
T = np.arange(1, 21) / 2
TRUTH = precise(PROBLEMS["Lotka-Volterra"].slope, [1, 1], np.append(0, T)).T[1:]


def noisy(sd, seed=0):
    x, y = (TRUTH + sd * np.random.default_rng(seed).standard_normal(TRUTH.shape)).T
    return pd.DataFrame({"t": T, "x": x, "y": y})


def hits(sets, **options):
    """For each rate, in how many of the data sets."""
    count, truth, guess = np.zeros(2, int), list(RATES.values()), {"a": 1.4, "c": 2.8}
    for seed in range(sets):
        with warnings.catch_warnings(action="ignore", category=bd.MisfitWarning):
            result = bd.estimate(
                noisy(0.01, seed),
                EQUATIONS,
                guess,
                start=START,
                noise={"x": 0.01, "y": 0.01},
                seed=seed,
                **options,
            )
        rows = bd.summary(result)
        count += ((rows["lower"] <= truth) & (truth <= rows["upper"])).to_numpy()
    return count


def main(small: bool, out: Path) -> None:
    sets, rows = 2 if small else 400, []
    for steps, solver_error in [(100, False), (100, True), (200, False), (200, True), (None, True)]:
        shares = hits(sets, steps=steps, solver_error=solver_error) / sets
        row = {"steps": steps or "default", "solver error": solver_error}
        rows.append(row | dict(zip(RATES, shares, strict=True)))
    report(rows, "estimate_coverage", out)


if __name__ == "__main__":
    main(small=False, out=Path())
