"""The vorticity of a two-dimensional flow on a torus, and where the solver is unsure of it."""

from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib import pyplot

import bayesdisc as bd

# The second equation has no time derivative. It gives the stream function.
EQUATIONS = {"w_t": "psi_x*w_y - psi_y*w_x + nu*(w_xx + w_yy)", "psi_xx + psi_yy": "-w"}


def main(small: bool, out: Path) -> None:
    points, end, steps, draws = (32, 0.9, 20, 8) if small else (128, 9, 800, 32)
    side = np.linspace(0, 2 * np.pi, points, endpoint=False)
    x, y = (xr.DataArray(side, {name: side}, name) for name in "xy")
    start = {"w": np.sin(x) * np.cos(y) + 0.5 * np.cos(2 * x + y) + 0.3 * np.sin(x - 3 * y)}
    t = np.linspace(0, end, 4)
    paths = bd.solve(
        EQUATIONS, start, t, parameters={"nu": 1e-3}, steps=steps, dealias=True, draws=draws, seed=0
    )
    mean, sd = paths["w"].mean("draw"), paths["w"].std("draw")

    figure, grid = pyplot.subplots(
        2, 4, figsize=(11, 5), sharex=True, sharey=True, layout="constrained"
    )
    for (above, below), time in zip(grid.T, t, strict=True):
        field = above.pcolormesh(side, side, mean.sel(t=time).T, cmap="RdBu_r", vmin=-1.6, vmax=1.6)
        spread = below.pcolormesh(side, side, sd.sel(t=time).T, cmap="magma", vmin=0, vmax=sd.max())
        above.set_title(f"t = {time:g}")
    figure.colorbar(field, ax=grid[0], label="vorticity")
    figure.colorbar(spread, ax=grid[1], label="sd of the draws")
    figure.supxlabel("x")
    figure.supylabel("y")
    figure.savefig(out / "vorticity.png", dpi=70)


if __name__ == "__main__":
    main(small=False, out=Path())
