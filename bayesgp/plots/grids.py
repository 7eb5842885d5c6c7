"""Where the plots evaluate a model: across its measured inputs, and at its commoner levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.data.schema import Data
from bayesgp.plots.canvas import plain
from bayesgp.process.process import Process

_MOST_BARS = 60


class Grids:
    """Over the training inputs and any further ones, X, which may bring new levels."""

    def __init__(self, process: Process, data: Data, X: Any = None) -> None:
        further = data.take(slice(0)) if X is None else data.schema.read(X)
        self.schema, self._further, self._X = further.schema, further.X, data.X
        self.levels = process.level_columns
        self.measured = [k for k in range(data.X.shape[1]) if k not in self.levels]
        #: The medians, at the commonest level.
        self.typical = np.median(data.X, axis=0)
        self.typical[self.levels] = _by_frequency(data.X[:, self.levels])[0]

    @property
    def curve_points(self) -> int:
        """Enough to show whatever the rows can resolve."""
        return int(np.clip(4 * len(self._X), 300, 3_000))

    def values(self, k: int, count: int) -> Array:
        """`count` even steps along a measured column, or a level column's levels."""
        if k in self.levels:
            return self.combinations([k], _MOST_BARS)[:, 0]
        values = np.append(self._X[:, k], self._further[:, k])
        margin = 0.0 if np.ptp(values) else 1.0
        return np.linspace(values.min() - margin, values.max() + margin, count)

    def sweep(self, k: int, count: int, columns: Sequence[int] = (), level: Any = ()) -> Array:
        """Typical rows that run along column k, with `columns` held at `level`."""
        values = self.values(k, count)
        rows = np.tile(self.typical, (len(values), 1))
        rows[:, list(columns)], rows[:, k] = level, values
        return rows

    def combinations(self, columns: Sequence[int], most: int | None = None) -> Array:
        """The levels that occur together, in order. Those of X and the commonest are kept."""
        ranked = [_by_frequency(X[:, list(columns)]) for X in (self._further, self._X)]
        kept = list(dict.fromkeys(map(tuple, np.vstack(ranked))))[:most]
        return np.array(sorted(kept))

    def name(self, columns: Sequence[int], level: Array) -> str:
        """A label for one combination of levels, such as `site = north`."""
        pairs = zip((self.schema.columns[k] for k in columns), level, strict=True)
        return plain(", ".join(f"{column.name} = {column.show(value)}" for column, value in pairs))


def _by_frequency(rows: Array) -> Array:
    if rows.shape[1] == 0:
        return rows[:1]
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")]
