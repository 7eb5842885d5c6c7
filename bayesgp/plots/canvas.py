"""What the figures share: colours, axes, and labels that stay text."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesgp.common import Array
from bayesgp.data import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, RED, INK, GREY = "#1f6fb4", "#cf222e", "#222222", "#9a9a9a"


def panels(
    count: int, ax: Any = None, size: tuple[float, float] = (8, 4.2), per_row: int = 3
) -> tuple["Figure", list["Axes"]]:
    """The axes that the user gave, or a new figure with `count` panels of this size."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) != count:
            raise ValueError(f"this plot has {count} panel(s), but ax holds {len(axes)}")
        return axes[0].get_figure(root=True), axes
    import matplotlib.pyplot as plt

    columns = min(count, per_row)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, position + 1) for position in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: str) -> str:
    """matplotlib reads text between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def along(column: Column, numbers: Array) -> Any:
    """Positions on an axis: dates as dates, and the rest as numbers."""
    return column.from_numbers(numbers).to_numpy() if column.origin else numbers


def label_input(axis: Any, column: Column) -> None:
    """Label `ax.xaxis` or `ax.yaxis`."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    unit = {"durations": " (days)", "dates with a time zone": " (UTC)"}.get(column.kind, "")
    axis.set_label_text(plain(column.name) + unit)
    if column.origin:
        locator = AutoDateLocator(minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))


def legend_above(ax: "Axes") -> None:
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, fontsize="small")


def scatter(ax: "Axes", x: Any, y: Array, **style: Any) -> None:
    size = float(np.clip(2_000 / len(y), 2, 16))
    defaults: dict[str, Any] = {
        "s": size,
        "color": INK,
        "linewidths": 0,
        "zorder": 3,
        "alpha": 0.75,
    }
    ax.scatter(x, y, **(defaults | style))


def curve_points(rows: int) -> int:
    """Enough to show whatever that many rows can resolve."""
    return int(np.clip(4 * rows, 300, 3_000))


def line_grid(values: Array, count: int) -> Array:
    lowest, highest = values.min(), values.max()
    margin = 0.0 if highest > lowest else 1.0
    return np.linspace(lowest - margin, highest + margin, count)
