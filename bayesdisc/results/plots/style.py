"""What all the figures share: their frame, colours and labels."""

import math
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesdisc.data.table import Clock

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
BLUE, ORANGE, GREEN, RED = COLOURS[:4]
GREY = "#8C8C8C"
MOST_PANELS, MOST_POINTS = 24, 20_000  # of a figure, and of a panel


def plain(text: object) -> str:
    """Text that Matplotlib draws as it stands: two dollar signs would start a formula."""
    return str(text).replace("$", r"\$")


def time_label(clock: Clock) -> str:
    return plain(clock.label)


def panels(
    count: int, columns: int = 1, height: float = 2.2, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in `columns`, each `height` inches tall.

    `options` go to `pyplot.subplots`, so that notebooks and `pyplot.show` know the figure.
    """
    rows = math.ceil(count / columns)
    options.setdefault("figsize", (max(7.5, 4.2 * columns), rows * height + 0.8))
    figure, grid = pyplot.subplots(rows, columns, squeeze=False, layout="constrained", **options)
    for axes in grid.flat[count:]:
        axes.remove()
    for axes in grid.flat[:count]:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat[:count])


def first(figure: Figure, shown: int, count: int, things: str) -> None:
    """Say so if a figure has no room for everything."""
    if shown < count:
        figure.suptitle(f"{shown} of {count:,} {things}", fontsize="medium")
