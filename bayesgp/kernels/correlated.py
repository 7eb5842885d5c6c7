"""Kernels of a few coefficients, whose sds and correlations are learned."""

from abc import abstractmethod
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.data.schema import Schema
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.scope import Scope
from bayesgp.parameters.declare import Request
from bayesgp.parameters.families import Prior
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.support import Support


class Correlated(Kernel):
    """m(x)ᵀ S R S m(x'), where S holds each coefficient's `scale`, and R their correlations."""

    built_in_hyperparameters = ("scale", "vine")
    is_normalised = carries_amplitudes = True
    #: If R has a low rank: that, and the coefficient that fixes each axis.
    rank: int | None = None
    anchors: tuple[int, ...] = ()

    @property
    @abstractmethod
    def size(self) -> int:
        """How many coefficients there are."""

    @abstractmethod
    def labels(self, schema: Schema) -> list[str]:
        """A name for each."""

    @abstractmethod
    def multipliers(self, x: Tensor) -> Tensor:
        """m(x), on the last axis."""

    def covariance(self, x: Tensor, x2: Tensor, scale: Tensor, vine: Tensor = None) -> Tensor:
        features, others = (self.learned_features(z, scale, vine) for z in (x, x2))
        return (features * others).sum(axis=-1)

    def learned_features(self, x: Tensor, /, scale: Tensor, vine: Tensor = None) -> Tensor:
        root = np.ones((1, 1)) if vine is None else self.correlation_root(vine)
        return self.multipliers(x) @ (scale[:, None] * root)

    def correlation_root(self, vine: Tensor) -> Tensor:
        """L, such that R = L Lᵀ: a unit vector for each level.

        Each of a vector's coordinates in turn takes a share z of the length that is left, and the
        rest is along an axis of the level's own. The z are partial correlations, as in a vine
        (Lewandowski, Kurowicka and Joe 2009). Any values of them give a valid R.
        """
        levels, axes = self.vine_entries
        is_anchor = np.array(list(map(self._is_anchor, levels, axes)))
        shares = vine * (2 - is_anchor) - (1 - is_anchor)
        count, width = self.size, self.rank or self.size
        places = np.full((count, width), len(levels))
        places[levels, axes] = range(len(levels))
        z = pt.concatenate([shares, np.zeros(1)])[places.ravel()].reshape((count, width))
        left = pt.exp(pt.log1p(-pt.sqr(z)) @ np.triu(np.full((width, width + 1), 0.5), 1))
        shared, own = z * left[:, :-1], left[:, -1:] * np.eye(count)
        return pt.concatenate([shared, own], axis=1) if self.rank else shared + own

    @cached_property
    def vine_entries(self) -> tuple[Array, ...]:
        """The level and the axis of each entry of the vine.

        Under a rank, an axis's anchor is positive along it, and uses no later axis. That leaves W
        no rotation and no sign, which R would not show.
        """
        if not self.rank:
            return np.tril_indices(self.size, -1)
        is_used = np.ones((self.size, self.rank), bool)
        is_used[list(self.anchors)] = np.tri(self.rank, dtype=bool)
        return np.nonzero(is_used)

    def _is_anchor(self, level: int, axis: int) -> bool:
        return self.anchors[axis : axis + 1] == (level,)

    def _prior_of(self, level: int, axis: int) -> Prior:
        """So that R is uniform, or else each row of W is. Then no level is special."""
        if not self.rank:
            alpha = beta = (self.size - axis) / 2
        elif self._is_anchor(level, axis):
            alpha, beta = self.rank - axis, 1
        else:
            alpha = beta = (self.rank + 1 - axis) / 2
        return Prior("Beta", {"alpha": float(alpha), "beta": float(beta)}, is_default=True)

    def _declare(self, scope: Scope, dim: str, scales: list[Request]) -> dict[str, Setting]:
        names, prefix, declarations = self.labels(scope.schema), scope.prefix, scope.declarations
        by_name = dict(zip(names, scales, strict=True))
        settings: dict[str, Setting] = {
            "scale": declarations.along(f"{prefix}scale", prefix + dim, by_name)
        }
        shares = {
            f"{names[level]}, {f'function {axis + 1}' if self.rank else names[axis]}": Request(
                None, partial(self._prior_of, level, axis), support=Support(0.0, 1.0)
            )
            for level, axis in zip(*self.vine_entries, strict=True)
        }
        if shares:
            settings["vine"] = declarations.along(f"{prefix}vine", f"{prefix}pair", shares)
            uniform = f"loadings on {self.rank} shared function(s)" if self.rank else "matrices"
            declarations.describe_together(
                f"{prefix}vine", f"the correlations: uniform over {uniform}"
            )
        return settings
