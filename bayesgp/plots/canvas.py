"""What the figures share: colours, axes, and labels that stay text."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.data.columns import Column
from bayesgp.likelihoods.transforms import Link

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, RED, INK, GREY = "#1f6fb4", "#cf222e", "#222222", "#9a9a9a"
MOST_PANELS = 12
_DECADES = 100


def panels(
    count: int, ax: Any = None, size: tuple[float, float] = (8, 4.2), per_row: int = 3
) -> tuple["Figure", list["Axes"]]:
    """The axes that the user gave, or a new figure with `count` panels of this size."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) != count:
            raise ValueError(f"this plot has {count} panel(s), but ax holds {len(axes)}")
        return _shown_once(axes[0].get_figure(root=True)), axes
    import matplotlib.pyplot as plt

    from bayesgp.plots.fonts import FigureOfAnyScript

    columns = min(count, per_row)
    rows = math.ceil(count / columns)
    figure = plt.figure(
        figsize=(size[0] * columns, size[1] * rows),
        layout="constrained",
        FigureClass=FigureOfAnyScript,
    )
    axes = [figure.add_subplot(rows, columns, position + 1) for position in range(count)]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return _shown_once(figure), axes


def _shown_once(figure: "Figure") -> "Figure":
    """A notebook shows a cell's result and then each open figure, so showing this one closes it."""
    import matplotlib as mpl

    if "inline" in mpl.get_backend():
        # IPython asks an object for formats of its own, and then draws a figure as usual.
        vars(figure)["_repr_mimebundle_"] = partial(_close, figure)
    return figure


def _close(figure: "Figure", **formats: Any) -> None:
    import matplotlib.pyplot as plt

    plt.close(figure)


def plain(text: str) -> str:
    """Text that matplotlib will show as it is, and not read as mathematics between dollar signs."""
    return text.replace("$", r"\$")


def along(column: Column, numbers: Array) -> Any:
    """Positions on an axis: dates as dates, and the rest as numbers."""
    return column.to_coordinate(numbers) if column.origin else numbers


def label_input(axis: Any, column: Column) -> None:
    """Label `ax.xaxis` or `ax.yaxis`."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    zone = column.from_numbers(np.zeros(1)).tz if column.origin else None
    unit = " (days)" if column.kind == "durations" else f" ({zone})" if zone else ""
    axis.set_label_text(plain(column.name) + unit)
    if column.origin:
        locator = AutoDateLocator(zone, minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator, zone))
    if column.is_text:
        names = dict(enumerate(map(plain, column.levels)))
        axis.set_major_locator(MaxNLocator(nbins=12, integer=True, min_n_ticks=1))
        axis.set_major_formatter(lambda place, _: names.get(place, ""))
        axis.set_tick_params(labelrotation=30, labelrotation_mode=f"{axis.axis_name}tick")


def label_quantity(ax: "Axes", target: str, columns: tuple[Column, ...], attrs: Any) -> None:
    """Label the y axis with the target, per unit of input if the prediction's `attrs` say so."""
    unit = {c.name: "day" if c.is_time else f"unit of {c.name}" for c in columns}
    per = f" per {unit[attrs['derivative']]}" if "derivative" in attrs else ""
    ax.set_ylabel(plain(target + per))


def scale_for_target(ax: "Axes", link: Link, y: Array) -> None:
    """Give the y axis a log scale, if the model is of log y and y spans decades."""
    if link.name == "log" and y.max() > _DECADES * y.min() > 0:
        ax.set_yscale("log")


def band(ax: "Axes", x: Any, found: xr.Dataset, name: str, is_level: bool, **style: Any) -> None:
    """The interval of f or y: filled along a measured input, and as bars at levels."""
    limits = found[f"{name}_lower"], found[f"{name}_upper"]
    style.setdefault("color", BLUE)
    if is_level:
        ax.vlines(x, *limits, lw=float(np.clip(150 / len(x), 2, 12)), **style)
    else:
        ax.fill_between(x, *limits, lw=0, **style)


def centre_line(ax: "Axes", x: Any, values: xr.DataArray, is_level: bool, **style: Any) -> None:
    """A mean or a median: a line along a measured input, and a dash at each level."""
    marks = {"ls": "", "marker": "_", "ms": 14, "mew": 2} if is_level else {"lw": 1.2}
    ax.plot(x, values, **({"color": BLUE} | marks | style))


def legend_above(ax: "Axes") -> None:
    """Put the legend in a row above the axes, where it hides no data."""
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, fontsize="small")


def shared_legend(figure: "Figure", ax: "Axes", title: str | None = None) -> None:
    """Put one panel's legend above them all, unless the figure is the user's."""
    if figure.get_layout_engine() is not None:
        handles = ax.get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=4, frameon=False, title=title)


def scatter(ax: "Axes", x: Any, y: Array, **style: Any) -> None:
    """Draw points, smaller the more there are."""
    size = float(np.clip(2_000 / max(len(y), 1), 2, 16))
    defaults: dict[str, Any] = {
        "s": size,
        "color": INK,
        "linewidths": 0,
        "zorder": 3,
        "alpha": 0.75,
    }
    ax.scatter(x, y, **(defaults | style))


def observations(
    ax: "Axes", x: Any, y: Array, sides: Array, label: str | None, **style: Any
) -> None:
    """Draw data as points, and each limit as a triangle that points to where its value lies."""
    kinds = [(0, "o", label), (-1, "v", "below a limit"), (1, "^", "above a limit")]
    for side, marker, name in kinds:
        if (rows := (sides == side) & np.isfinite(y)).any():
            own = {"color": RED} if side else {}
            scatter(ax, x[rows], y[rows], marker=marker, label=label and name, **(style | own))
