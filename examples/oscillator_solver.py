"""From prior to posterior: the solver learns u'' = sin 2t - u from more and more evaluations."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import bayesdisc as bd

EQUATION, START = {"u_tt": "sin(2*t) - u"}, {"u": -1, "u_t": 0}
T = np.linspace(0, 10, 201)
EXACT = {
    "u": (2 * np.sin(T) - np.sin(2 * T)) / 3 - np.cos(T),
    "u_t": 2 * (np.cos(T) - np.cos(2 * T)) / 3 + np.sin(T),
}


def prior_draws(start, count, rng):
    """Before any evaluation, a state's second derivative is a Wiener process."""
    paths = 0.1 * np.sqrt(T[1]) * rng.standard_normal((count, len(T))).cumsum(axis=1)
    return start + T[1] ** 2 * paths.cumsum(axis=1).cumsum(axis=1)


def main(small: bool, out: Path) -> None:
    count, rng = 5 if small else 30, np.random.default_rng(0)
    columns = {"prior": {state: prior_draws(START[state], count, rng) for state in START}}
    for steps in (30, 40, 60):
        paths = bd.solve(EQUATION, START, T, steps=steps, draws=count, seed=0)
        columns[f"{steps} steps"] = {state: paths[state].values for state in START}
        error = np.sqrt(np.mean((paths["u"].mean("draw").values - EXACT["u"]) ** 2))
        print(f"{steps} steps: error of u {error:.3f}, sd {paths['u'].std('draw').mean():.3f}")

    figure, grid = pyplot.subplots(
        2, 4, figsize=(11, 4.4), sharex=True, sharey=True, layout="constrained"
    )
    for column, (title, draws) in zip(grid.T, columns.items(), strict=True):
        for axes, state in zip(column, START, strict=True):
            axes.plot(T, draws[state].T, color="#0072B2", linewidth=0.6, alpha=0.5)
            axes.plot(T, EXACT[state], color="black", linestyle="--", linewidth=1)
            axes.set(xlabel="t", ylabel=state, ylim=(-3.5, 3.5))
            axes.label_outer()
        column[0].set_title(title)
    figure.legend(axes.lines[-2:], ["draws", "exact"], loc="outside upper right", ncols=2)
    figure.savefig(out / "oscillator_solver.png", dpi=80)


if __name__ == "__main__":
    main(small=False, out=Path())
