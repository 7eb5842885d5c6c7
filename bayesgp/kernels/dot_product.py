"""Kernels that are inner products of finitely many features."""

from typing import Any

import pytensor.tensor as pt

from bayesgp.basis import Basis, Identity, Joined
from bayesgp.common import Tensor
from bayesgp.data import Columns
from bayesgp.features import FeatureMap, check_basis, check_weight_cov
from bayesgp.hyperparameters import Hyperparameter
from bayesgp.kernels.base import Kernel, Scope


class Constant(Kernel):
    """a²: one level shared by all rows, with standard deviation `amplitude`.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.SE() + bg.Constant(amplitude=1), mean=0)
    """

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        return self._replace(on=scope.schema.positions(self.on))

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return pt.ones((X.shape[0], X2.shape[0]))


class Features(Kernel):
    """a² φ(x)ᵀ Σ φ(x'): a linear model in function space (the kernel trick, R&W 2.1.2).

    Parameters
    ----------
    basis : Basis, optional
        φ; without one, φ(x) = x.
    weight_cov : array, optional
        Σ, or its diagonal, for the raw features. Giving it fixes `amplitude` at 1 unless that is
        given too. With `amplitude` alone Σ is the identity; with neither, it follows each
        feature's scale.
    amplitude, on
        As for `Stationary`.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.Features(bg.Polynomial(2)) + bg.Matern32())
    """

    _stationary = False
    feature_map: FeatureMap

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        weight_cov: Any = None,
        amplitude: Hyperparameter = None,
        on: Columns = None,
    ) -> None:
        self.basis = check_basis(basis)
        self.weight_cov = check_weight_cov(weight_cov)
        if amplitude is None and weight_cov is not None:
            amplitude = 1.0
        super().__init__(amplitude=amplitude, on=on)

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        parts = (self.basis or Identity())._parts()
        if self.on is not None and any(part.on is not None for part in parts):
            raise ValueError("give on= to Features or to its basis, not to both")
        basis = Joined(*(part._replace(on=self.on) if part.on is None else part for part in parts))
        feature_map = FeatureMap.build(
            basis,
            scope.schema,
            scope.X,
            weight_cov=self.weight_cov,
            adapt=default_amplitude,
            centred=default_amplitude and scope.has_intercept,
            drop_ones=False,
        )
        on = sorted({column for part in feature_map.basis._parts() for column in part.on})
        return self._replace(on=tuple(on), basis=None, weight_cov=None, feature_map=feature_map)

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return self.feature_map.expression(X) @ self.feature_map.expression(X2).T

    def _unit_diagonal(self, X: Tensor, theta: Tensor) -> Tensor:
        return pt.sqr(self.feature_map.expression(X)).sum(axis=1)
