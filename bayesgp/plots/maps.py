"""A function of two inputs, as maps of its centre and its sd."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.plots.canvas import along, panels, scatter
from bayesgp.plots.grids import Grids
from bayesgp.plots.scene import Scene

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIDE = 60
#: More white marks than this would hide a map.
_MOST_MARKS = 1_500


def draw_maps(scene: Scene, ax: Any) -> "Figure":
    """A pair of maps; under several outputs, a pair for each."""
    grids = scene.grids
    levels = grids.combinations(grids.levels, grids.most_panels // 2)
    figure, axes = panels(2 * len(levels), ax, (5.2, 4.4 if len(levels) == 1 else 3.8), 2)
    cells = np.tile(cells_of_map(grids, grids.measured), (len(levels), 1, 1))
    cells[..., grids.levels] = levels[:, None]
    for k, found in enumerate(scene.at_each(list(cells), with_y=False)):
        _draw_pair(axes[2 * k : 2 * k + 2], scene.at_level(levels[k]), found)
    return figure


def _draw_pair(axes: list[Any], scene: Scene, found: xr.Dataset) -> None:
    measured = scene.grids.measured
    columns = [scene.schema.columns[k] for k in measured]
    sites = [along(*pair) for pair in zip(columns, scene.data.X.T[measured], strict=True)]
    is_marked = len(scene.data.y) <= _MOST_MARKS
    maps = [
        (scene.centres(found), f"{scene.centre} of {scene.target}", "viridis"),
        (found["f_sd"], f"sd of {scene.modelled}", "magma"),
    ]
    for ax, (shown, label, colours) in zip(axes, maps, strict=True):
        mesh = draw_map(ax, scene.grids, measured, shown, label, colours)
        if ax is axes[0]:
            shades: dict[str, Any] = {
                "c": scene.values(scene.data),
                "cmap": colours,
                "norm": mesh.norm,
                "color": None,
            }
            scatter(ax, *sites, edgecolors="white", linewidths=0.3 * is_marked, alpha=1, **shades)
        elif is_marked:
            scatter(ax, *sites, color="white")


def cells_of_map(grids: Grids, pair: list[int]) -> Array:
    """Typical rows, on a grid over two columns."""
    cells = np.tile(grids.typical, (_SIDE**2, 1))
    sides = np.meshgrid(*(grids.values(k, _SIDE) for k in pair))
    cells[:, pair] = np.column_stack([side.ravel() for side in sides])
    return cells


def draw_map(
    ax: Any,
    grids: Grids,
    pair: list[int],
    values: xr.DataArray,
    label: str,
    colours: str,
    **style: Any,
) -> Any:
    """Shade the values at `cells_of_map`, and leave blank those that are far from every row."""
    columns = [grids.schema.columns[k] for k in pair]
    edges = [along(column, grids.values(k, _SIDE)) for column, k in zip(columns, pair, strict=True)]
    shown = np.ma.array(values, mask=grids.is_far(cells_of_map(grids, pair), pair))
    mesh = ax.pcolormesh(
        *edges, shown.reshape(_SIDE, _SIDE), cmap=colours, shading="gouraud", **style
    )
    ax.figure.colorbar(mesh, ax=ax, label=label)
    for axis, k, column in zip([ax.xaxis, ax.yaxis], pair, columns, strict=True):
        if not column.origin:
            ax.locator_params(axis.axis_name, nbins=5)
        grids.label(axis, k)
    return mesh
