"""1,000 draws of Lorenz63 at four times. The solver's error spreads them over the attractor."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import bayesdisc as bd

EQUATIONS = {"x_t": "10*(y - x)", "y_t": "x*(28 - z) - y", "z_t": "x*y - 8/3*z"}


def main(small: bool, out: Path) -> None:
    t, start = np.linspace(0, 20, 2001), {"x": -12, "y": -5, "z": 38}
    with warnings.catch_warnings(action="ignore", category=bd.SolverWarning):  # that is the point
        paths = bd.solve(EQUATIONS, start, t, steps=5000, draws=50 if small else 1000, seed=0)
    print(f"The solution can be trusted until t = {paths.calibrated_until:.1f}.")

    figure, row = pyplot.subplots(1, 4, figsize=(11, 3), sharey=True, layout="constrained")
    for axes, time in zip(row, (5, 8, 12, 20), strict=True):
        now = paths.sel(t=time, method="nearest")
        axes.plot(paths["x"][0], paths["z"][0], color="0.85", linewidth=0.6)
        axes.plot(now["x"], now["z"], ".", color="#0072B2", markersize=2)
        axes.set(title=f"t = {time}", xlabel="x")
    row[0].set_ylabel("z")
    figure.savefig(out / "lorenz_draws.png", dpi=80)


if __name__ == "__main__":
    main(small=False, out=Path())
