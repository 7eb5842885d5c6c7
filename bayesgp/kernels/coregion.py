"""A learned covariance between the levels of a column, such as a model's outputs."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arguments import check_count
from bayesgp.base.arrays import Array, Tensor, combinations_in
from bayesgp.base.storable import replaced
from bayesgp.data.factor import Factor, only_column
from bayesgp.data.schema import Columns, Schema
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.bound import BoundKernel
from bayesgp.kernels.correlated import Correlated
from bayesgp.kernels.scope import Scope
from bayesgp.parameters import default_priors
from bayesgp.parameters.by_level import check_by_level, sizes_by_level
from bayesgp.parameters.declare import Request
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.spread import Spread

MOST_LEVELS, _MOST_CORRELATIONS = 100, 500


class Coregion(Correlated):
    """s_i s_j R_ij between levels i and j, where R is a correlation matrix that is learned.

    Times another kernel, it gives each level a function of that kind, and lets the functions move
    together. So one output's rows inform another's gaps, which geostatistics calls cokriging. The
    trace holds s as `scale`, and R as `correlation`.

    The levels may be in different units: default priors follow each one's own spread. Give them a
    level and a noise each, with `Levels` and `GroupNoise`. `GP` does all that for a y of several
    columns.

    Parameters
    ----------
    on : column name or position
        Text, a categorical, or numbers that stand for levels.
    rank : int, optional
        By default every correlation matrix is equally likely. With a rank, R = W Wᵀ + a diagonal,
        where W has so many columns: the levels share that many functions, and each has one more.
    scale : hyperparameter, or one for each level as a list or a dictionary
        s, in y's units. It takes the place of an amplitude.

    Examples
    --------
    >>> table = {"t": x, "metal": ["lead", "zinc"] * 10}
    >>> kernel = bg.Coregion("metal") * bg.Matern32()
    >>> model = bg.GP(table, y, kernel, mean=bg.Levels("metal"), noise=bg.GroupNoise("metal"))
    """

    stored_fields = ("on", "factor", "rank", "anchors")
    compares_levels = is_like_intercepts = True
    factor: Factor

    def __init__(self, on: Columns, *, rank: int | None = None, scale: Any = None) -> None:
        super().__init__(on=on)
        self.rank = None if rank is None else check_count("rank", rank)
        self.scale = check_by_level("scale", scale)

    @property
    def size(self) -> int:
        return len(self.factor)

    def labels(self, schema: Schema) -> list[str]:
        return self.factor.labels(schema)

    def multipliers(self, x: Tensor) -> Tensor:
        return self.factor.indicators(x)

    def own_variance(self, x: Tensor, /, scale: Tensor) -> Tensor:
        return (self.factor.indicators(x) * pt.sqr(scale)).sum(axis=-1)

    def why_not_differentiable(self, /) -> str:
        return "it jumps from one level to the next"

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        return (only_column("Coregion", self.on, schema),)

    def factor_in(self, schema: Schema, X: Array | None) -> Factor:
        """Its levels among these rows."""
        return Factor.of("Coregion", self.on, schema, X, MOST_LEVELS)

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        factor = self.factor_in(scope.schema, scope.X)
        found = f"column {scope.schema.names[factor.column]!r} has {len(factor)}"
        if len(factor) < max(self.rank or 0, 2):
            raise ValueError(
                f"{self!r} needs at least {max(self.rank or 0, 2)} levels, and {found}"
            )
        rank = None if self.rank == len(factor) else self.rank
        anchors = _anchors(scope.spread, factor, rank or 0)
        placed = replaced(self, factor=factor, rank=rank, anchors=anchors)
        if (count := len(placed.vine_entries[0])) > _MOST_CORRELATIONS:
            raise ValueError(
                f"{self!r} would have {count:,} correlations to learn, since {found} levels. The "
                f"limit is {_MOST_CORRELATIONS}: give a low rank, such as rank=2"
            )
        return Kernel.bound_at_unit_amplitude(placed, scope, has_default_amplitude)

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        given = sizes_by_level("scale", self.scale, self.factor, scope.schema)

        def default(level: int) -> default_priors.LogNormal:
            share = scope.spread.by_level(self.factor)[level] / scope.spread.within
            return default_priors.amplitude(share * scope.scale(), scope.terms)

        pairs = enumerate(given.values())
        return self._declare(
            scope, "level", [Request(v, partial(default, k), "y") for k, v in pairs]
        )


def _anchors(spread: Spread | None, factor: Factor, rank: int) -> tuple[int, ...]:
    """Levels that each explain the most of the others, as far as rows at the same inputs show.

    Any choice gives the same posterior of R. But an anchor that has little to do with its axis
    hardly fixes that axis's sign, which splits the posterior of the loadings in two.
    """
    if spread is None or not rank:
        return tuple(range(rank))
    inputs = combinations_in(spread.X, [k for k in range(spread.X.shape[1]) if k != factor.column])
    wide = pd.Series(spread.values).groupby([inputs, factor.codes(spread.X)]).mean().unstack()
    left = wide.reindex(columns=range(len(factor))).corr().fillna(0).to_numpy(copy=True)
    anchors: list[int] = []
    for _ in range(rank):
        explained = np.sum(left**2, axis=0) - np.diag(left) ** 2
        explained[anchors] = -np.inf
        anchors.append(best := int(explained.round(9).argmax()))
        left -= np.outer(left[best], left[best]) / max(left[best, best], 0.1)
    return tuple(anchors)
