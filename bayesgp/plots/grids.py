"""Where the plots evaluate a model: across its measured inputs, and at its commoner levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array
from bayesgp.data.globe import unbroken
from bayesgp.data.schema import Data
from bayesgp.parameters.spread import Spread
from bayesgp.plots.canvas import MOST_PANELS, label_input, plain
from bayesgp.process.process import Process

_MOST_BARS, _MOST_POINTS, _POINTS_PER_CYCLE = 60, 3_000, 8
#: Levels are far apart if y's whole spread is this many times that within them.
_FAR_APART = 4
#: A place is far from the rows beyond this share of their range, and so many of their spacings.
#: Among rows scattered at random, three spacings leave 0.2% of the map blank.
_FAR_SHARE, _FAR_SPACINGS = 0.08, 3


class Grids:
    """Over the training inputs and any further ones, X, which may bring new levels.

    Draws of θ, if given, tell how short its cycles are.
    """

    def __init__(
        self, process: Process, data: Data, X: Any = None, thetas: Array | None = None
    ) -> None:
        self._periods = [] if thetas is None else process.periods(thetas)
        further = data.take(slice(0)) if X is None else data.schema.read(X)
        self.schema, self.levels = further.schema, process.level_columns
        #: Those that only the sphere uses, so that a whole turn changes nothing.
        self.longitudes = [east for east, _ in process.places if east not in process.mean_columns]
        self._known = np.vstack([data.X, further.X])
        self.further, self._X = self.on_map(further.X), self.on_map(data.X)
        #: The column that names the output, if there are several.
        self.outputs = process.outputs.columns
        #: Whether one y axis would flatten the levels' curves, so that each needs its own.
        self.are_apart = bool(self.outputs) or _are_far_apart(data, self.levels)
        self.measured = [k for k in range(data.X.shape[1]) if k not in self.levels]
        self.measured.sort(key=lambda k: k not in self.longitudes)  # as on a map
        #: The medians, at the commonest level.
        self.typical = np.median(self._X, axis=0)
        self.typical[self.levels] = _by_frequency(data.X[:, self.levels])[0]

    def on_map(self, X: Array) -> Array:
        """The rows of X, with longitudes that run on across the seam."""
        X = X.copy()
        for k in self.longitudes:
            X[:, k] = unbroken(X[:, k], self._known[:, k])
        return X

    def label(self, axis: Any, k: int) -> None:
        """Label `ax.xaxis` or `ax.yaxis` for column k. Longitudes are written as the data's are."""
        label_input(axis, self.schema.columns[k])
        if k in self.longitudes:
            top = 360 if self._known[:, k].max() > 180 else 180
            axis.set_major_formatter(
                lambda east, _: f"{top - (top - east) % 360:g}".replace("-", "−")
            )

    @property
    def most_panels(self) -> int:
        """How many levels get a panel each."""
        return 2 * MOST_PANELS if self.outputs else MOST_PANELS

    def tells_outputs(self, columns: Sequence[int]) -> bool:
        """Whether one of these columns names the output."""
        return not set(self.outputs).isdisjoint(columns)

    def most_lines(self, columns: Sequence[int], usual: int) -> int:
        """How many levels of these columns to draw. Outputs get more, as each has a panel."""
        return self.most_panels if self.tells_outputs(columns) else usual

    @property
    def curve_points(self) -> int:
        """Enough to show whatever the rows can resolve."""
        return int(np.clip(4 * len(self._X), 300, _MOST_POINTS))

    def values(self, k: int, count: int) -> Array:
        """`count` even steps along a measured column, or a level column's levels."""
        if k in self.levels:
            return self.combinations([k], _MOST_BARS)[:, 0]
        values = np.append(self._X[:, k], self.further[:, k])
        margin = 0.0 if np.ptp(values) else 1.0
        return np.linspace(values.min() - margin, values.max() + margin, count)

    def sweep(self, k: int, count: int, columns: Sequence[int] = (), level: Any = ()) -> Array:
        """Typical rows that run along column k, with `columns` held at `level`."""
        values = self.values(k, max(count, self._points_for_cycles(k)))
        rows = np.tile(self.typical, (len(values), 1))
        rows[:, list(columns)], rows[:, k] = level, values
        return rows

    def is_far(self, X: Array, columns: list[int]) -> Array:
        """Whether each of these rows is far from all the known ones, in these columns."""
        known = np.unique(np.vstack([self._X, self.further])[:, columns], axis=0)
        tree = KDTree(known / (sizes := np.where(np.ptp(known, axis=0), np.ptp(known, axis=0), 1)))
        spacing = np.median(tree.query(tree.data, k=[2])[0])
        return tree.query(X[:, columns] / sizes)[0] > max(_FAR_SHARE, _FAR_SPACINGS * spacing)

    def _points_for_cycles(self, k: int) -> int:
        """With fewer, a short cycle would be drawn as a longer one that is not there."""
        extent = np.ptp(np.append(self._X[:, k], self.further[:, k]))
        turns = (extent / (np.median(own) or np.inf) for at, own in self._periods if at == k)
        return int(min(_POINTS_PER_CYCLE * max(turns, default=0), _MOST_POINTS))

    def combinations(self, columns: Sequence[int], most: int | None = None) -> Array:
        """The levels that occur together, in order. Those of X and the commonest are kept."""
        ranked = [_by_frequency(X[:, list(columns)]) for X in (self.further, self._X)]
        kept = list(dict.fromkeys(map(tuple, np.vstack(ranked))))[:most]
        return np.array(sorted(kept))

    def name(self, columns: Sequence[int], level: Array) -> str:
        """A label for one combination of levels, such as `site = north`."""
        pairs = zip((self.schema.columns[k] for k in columns), level, strict=True)
        return plain(", ".join(f"{column.name} = {column.show(value)}" for column, value in pairs))


def _are_far_apart(data: Data, levels: list[int]) -> bool:
    if not levels or not np.ptp(data.y):
        return False
    spread = Spread(data.X, data.y, offsets=(tuple(levels),)).about_its_mean()
    return spread.whole > _FAR_APART * spread.within


def _by_frequency(rows: Array) -> Array:
    if rows.shape[1] == 0:
        return rows[:1]
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")]
