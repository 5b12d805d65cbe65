"""Figures 2 and 8 of Zhang and Lin (2018), with bayesdisc's default beside their methods.

The states of a damped oscillator are exact, and its derivatives are noisy. Each fit chooses among
the 21 monomials up to degree 5.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.integrate import solve_ivp

import bayesdisc as bd

TIMES = np.linspace(0, 10, 200)
PATH = 2 * np.exp(-TIMES / 2) * np.array([np.cos(2 * TIMES), -np.sin(2 * TIMES)])
MATRIX = np.array([[-0.5, 2.0], [-2.0, -0.5]])
POWERS = np.array([(degree - j, j) for degree in range(6) for j in range(degree + 1)])
LIBRARY = [f"x^{i}*y^{j}" for i, j in POWERS]
TRUTH = np.pad(MATRIX, [(0, 0), (1, len(POWERS) - 3)])

NOISES = {0.1: "#0072B2", 0.3: "#E69F00", 1.0: "#009E73"}
METHODS = {
    "STLS": bd.STLS(0.05),
    "Lasso": bd.Lasso(),
    "Algorithm 1": bd.MLII(threshold=0.05),
    "Default": bd.MLII(),
}


def measurements(sd: float, seed: int) -> pd.DataFrame:
    x_t, y_t = MATRIX @ PATH + sd * np.random.default_rng(seed).standard_normal(PATH.shape)
    return pd.DataFrame({"t": TIMES, "x": PATH[0], "y": PATH[1], "x_t": x_t, "y_t": y_t})


def weights(sd: float, seed: int, method) -> np.ndarray:
    """The best model's, as (equation, term)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bd.AmbiguityWarning)
        result = bd.discover(measurements(sd, seed), LIBRARY, method=method, draws=1, seed=seed)
    return result.estimates["model_mean"].values[0].reshape(TRUTH.shape)


def simulate(found: np.ndarray) -> np.ndarray:
    """From the true start, until the path leaves the picture."""

    def slope(t, state):
        return found @ np.prod(state**POWERS, axis=1)

    def escape(t, state):
        return np.abs(state).max() - 4

    escape.terminal = True
    return solve_ivp(slope, TIMES[[0, -1]], PATH[:, 0], "LSODA", TIMES, events=escape, rtol=1e-5).y


def figure_2(runs: int, out: Path) -> pd.DataFrame:
    """The paths of the discovered equations. Returns each fit's errors."""
    figure, grid = pyplot.subplots(
        len(NOISES), len(METHODS), figsize=(9, 6.6), sharex=True, sharey=True, layout="constrained"
    )
    errors = []
    for row, (sd, colour) in zip(grid, NOISES.items(), strict=True):
        for axes, (name, method) in zip(row, METHODS.items(), strict=True):
            for seed in range(runs):
                found = weights(sd, seed, method)
                exact = np.array_equal(found != 0, TRUTH != 0)
                errors.append((sd, name, np.abs(found - TRUTH).sum(), exact))
                axes.plot(*simulate(found), color=colour, linewidth=0.7, alpha=0.5)
            axes.plot(*PATH, "k--", linewidth=1)
            axes.set(xlim=(-1.6, 2.4), ylim=(-2.1, 1.4), title=f"{name}, noise {sd}")
    figure.supxlabel("x (dashed: the true path)")
    figure.supylabel("y")
    figure.savefig(out / "paper_figure_2.png", dpi=80)
    return pd.DataFrame(errors, columns=["noise", "method", "error", "exact"])


def figure_8(runs: int, thresholds: np.ndarray, out: Path) -> None:
    """The mean L1 error of the weights of x_t, by threshold."""

    def error(sd, method):
        return np.mean([np.abs(weights(sd, s, method) - TRUTH)[0].sum() for s in range(runs)])

    figure, axes = pyplot.subplots(figsize=(7.5, 4), layout="constrained")
    for (sd, colour), marker in zip(NOISES.items(), "os^", strict=True):
        errors = [error(sd, bd.MLII(threshold=threshold)) for threshold in thresholds]
        axes.plot(thresholds, errors, marker=marker, color=colour, label=f"Algorithm 1, noise {sd}")
        axes.axhline(error(sd, bd.MLII()), color=colour, ls="--", label=f"Default, noise {sd}")
    axes.set(xlabel="Threshold", ylabel="Mean L1 error of the weights of x_t", yscale="log")
    axes.set_yticks(ticks := [0.02, 0.05, 0.1, 0.2, 0.5, 1], map(str, ticks))
    axes.minorticks_off()
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(out / "paper_figure_8.png", dpi=90)


def main(small: bool, out: Path) -> None:
    errors = figure_2(2 if small else 30, out).groupby(["noise", "method"], sort=False)
    table = errors.agg(median_l1_error=("error", "median"), exactly_right=("exact", "sum"))
    print(table.round(3))
    figure_8(2 if small else 100, np.linspace(0, 0.5, 3 if small else 11), out)


if __name__ == "__main__":
    main(small=False, out=Path())
