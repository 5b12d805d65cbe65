"""Kuramoto-Sivashinsky on three grids: the finer the steps, the longer the draws agree."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib import pyplot

import bayesdisc as bd

EQUATION = {"u_t": "-u*u_x - u_xx - u_xxxx"}


def main(small: bool, out: Path) -> None:
    x, t = np.linspace(0, 32 * np.pi, 128, endpoint=False), np.linspace(0, 150, 151)
    start = xr.Dataset({"u": ("x", np.cos(x / 16) * (1 + np.sin(x / 16)))}, {"x": x})
    figure, grid = pyplot.subplots(
        2, 3, figsize=(11, 5), sharex=True, sharey=True, layout="constrained"
    )
    for (above, below), steps in zip(grid.T, [1000] if small else [1000, 2000, 3000], strict=False):
        with warnings.catch_warnings(action="ignore", category=bd.SolverWarning):  # it is chaotic
            paths = bd.solve(EQUATION, start, t, steps=steps, draws=8 if small else 256, seed=0)
        sd = paths["u"].std("draw")
        print(
            f"{steps} steps: mean sd {sd.mean():.2f}, trusted to t = {paths.calibrated_until:.0f}"
        )
        field = above.pcolormesh(t, x, paths["u"][0].T, cmap="RdBu_r", vmin=-3, vmax=3)
        spread = below.pcolormesh(t, x, sd.T, cmap="magma", vmin=0, vmax=2)
        above.set_title(f"{steps:,} steps")
    figure.colorbar(field, ax=grid[0], label="one draw of u")
    figure.colorbar(spread, ax=grid[1], label="sd of the draws")
    figure.supxlabel("t")
    figure.supylabel("x")
    figure.savefig(out / "kuramoto_sivashinsky.png", dpi=70)


if __name__ == "__main__":
    main(small=False, out=Path())
