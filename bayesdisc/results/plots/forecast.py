"""Draw trajectories as bands, beside the data that they continue."""

import warnings

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayesdisc.arrays import Floats
from bayesdisc.data.clock import to_dates
from bayesdisc.data.table import Clock, Table
from bayesdisc.errors import InputError
from bayesdisc.results import stored
from bayesdisc.results.container import Result, settings
from bayesdisc.results.plots.style import BLUE, MOST_PANELS, RED, panels, plain, time_label

SHOWN_DRAWS = 5


def plot_forecast(paths: xr.Dataset, result: Result | None = None) -> Figure:
    """The median and the central 50% and 95% of the draws of `forecast` or `solve`.

    Given the `result` that was forecast, its last run is shown too. If draws diverged, the bands
    are of the others, and a last panel shows the share lost. A field shows its median and sd.
    """
    if not (isinstance(paths, xr.Dataset) and "diverged_at" in paths and "t" in paths.dims):
        raise InputError(
            f"Expected the trajectories that forecast or solve returned, but got "
            f"{type(paths).__name__}. Call plot_forecast(forecast(result, t), result)."
        )
    names = [str(name) for name in paths.data_vars if name != "diverged_at"]
    if not 0 < len(names) <= MOST_PANELS:
        raise InputError(
            f"Expected 1 to {MOST_PANELS} states, but got {len(names)}. Choose some, as in "
            "paths[['x', 'diverged_at']]."
        )
    table = stored.table(result) if result is not None and "table" in settings(result) else None
    t, lost = paths["t"].values, bool(paths["diverged_at"].notnull().any())
    label = time_label(table.clock if table else Clock()) if t.dtype.kind == "f" else "date"
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # no draw is left
        if paths[names[0]].ndim > 2:
            figure, axes = panels(2 * len(names) + lost, columns=2, height=3.0)
            for number, name in enumerate(names):
                _field(figure, axes[2 * number : 2 * number + 2], paths[name], label)
        else:
            figure, axes = panels(len(names) + lost, sharex=True)
            for panel, name in zip(axes, names, strict=False):
                _bands(panel, t, paths[name].transpose("draw", "t").values)
                if table and name in table.columns:
                    _data(panel, table, name, as_dates=t.dtype.kind == "M")
                panel.set_ylabel(plain(name))
            figure.legend(
                *axes[0].get_legend_handles_labels(),
                loc="outside upper center",
                ncols=5,
                frameon=False,
            )
            axes[-1].set_xlabel(label)
    if lost:
        axes[-1].step(t, (paths["diverged_at"].values[:, None] <= t).mean(axis=0), color=RED)
        axes[-1].set(xlabel=label, ylabel="draws diverged", ylim=(0, None))
        axes[-1].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _bands(axes: Axes, t: Floats, draws: Floats) -> None:
    low, lower, median, upper, high = np.nanquantile(draws, [0.025, 0.25, 0.5, 0.75, 0.975], axis=0)
    axes.plot(t, median, color=BLUE, label="median")
    axes.fill_between(t, lower, upper, color=BLUE, alpha=0.3, linewidth=0, label="50%")
    axes.fill_between(t, low, high, color=BLUE, alpha=0.15, linewidth=0, label="95%")
    for path in draws[:SHOWN_DRAWS]:  # filled in afterwards, so that a wild one sets no limits
        (line,) = axes.plot([], [], color=BLUE, linewidth=0.4, alpha=0.6)
        line.set_data(t, path)


def _data(axes: Axes, table: Table, name: str, as_dates: bool) -> None:
    rows = slice(table.bounds[-2], None)
    t = to_dates(table.t[rows], table.clock) if as_dates else table.t[rows]
    size = 4 if len(t) < 200 else 1.5
    axes.plot(t, table.columns[name][rows], ".", color="black", markersize=size, label="data")


def _field(figure: Figure, pair: list[Axes], draws: xr.DataArray, time: str) -> None:
    """Over time and space in one dimension; in more, at the last time."""
    where = ""
    if draws.ndim > 3:
        draws = draws.isel({str(dim): draws.sizes[dim] // 2 for dim in draws.dims[4:]} | {"t": -1})
        where = f" at {time} = {draws['t'].values}"
    across, up = map(str, draws.dims[1:])
    pictures = {"median": (draws.median("draw"), "RdBu_r"), "sd": (draws.std("draw"), "magma")}
    for axes, (title, (values, colours)) in zip(pair, pictures.items(), strict=True):
        mesh = axes.pcolormesh(draws[across], draws[up], values.T, cmap=colours, rasterized=True)
        figure.colorbar(mesh, ax=axes)
        axes.set_title(plain(f"{title} of {draws.name}") + where)
        axes.set(xlabel=time if across == "t" else plain(across), ylabel=plain(up))
