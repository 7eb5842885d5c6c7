"""Kernels that are inner products of finitely many features."""

from typing import Any

import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.basis.base import Basis, Joined
from bayesgp.basis.feature_map import FeatureMap, check_basis, check_weight_cov
from bayesgp.basis.standard import Identity
from bayesgp.data.schema import Columns, Schema
from bayesgp.kernels.base import Kernel, Scope
from bayesgp.kernels.derivatives import Jet, along_column
from bayesgp.kernels.state_space_form import Damped
from bayesgp.parameters.declare import Hyperparameter


class Constant(Kernel):
    """a²: one level shared by all rows, with standard deviation `amplitude`.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.SE() + bg.Constant(amplitude=1), mean=0)
    """

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        return self._replace(on=() if self.on is None else scope.schema.positions(self.on))

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return pt.ones((X.shape[0], X2.shape[0]))

    def _unit_damped(self, theta: Tensor, harmonics: int) -> list[Damped]:
        return [Damped()]


class Group(Kernel):
    """a² where two rows have the same level, and 0 elsewhere: an offset for each level.

    Times another kernel, it gives each level a function of its own. A level that the fit did not
    see is predicted with the prior's uncertainty for that part.

    Parameters
    ----------
    on : column name or position, or a list of them
        Text, categorical or any other columns; by default the one column of text. With several,
        the rows must agree in all.
    amplitude
        As for `Stationary`.

    Examples
    --------
    >>> table = {"t": x, "site": ["north", "south"] * 10}
    >>> model = bg.GP(table, y, bg.Matern52(on="t") + bg.Group(on="site") * bg.Matern52(on="t"))
    """

    def _grouped(self, schema: Schema) -> set[int]:
        if self.on is not None:
            return set(schema.positions(self.on, text=True))
        words = [column.name for column in schema.columns if column.is_text]
        if len(words) != 1:
            raise ValueError(f"Group needs on=, to choose from {listing(words or schema.names)}")
        return set(schema.positions(words, text=True))

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        return self._replace(on=tuple(sorted(self._grouped(scope.schema))))

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        same = [pt.eq(X[:, column, None], X2[None, :, column]) for column in self.on]
        return pt.mul(*(matrix.astype("float64") for matrix in same))

    def _why_rough(self, column: int, thetas: Array) -> str | None:
        return "it jumps from one level to the next"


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
        return self._unit_pairs(X, X, theta)

    def _unit_pairs(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return (self.feature_map.expression(X) * self.feature_map.expression(X2)).sum(axis=1)

    def _unit_jet(self, X: Tensor, X2: Tensor, theta: Tensor, column: int) -> Jet:
        a, b = self.feature_map.expression(X), self.feature_map.expression(X2)
        da, db = along_column(a, X, column), along_column(b, X2, column)
        return Jet(a @ b.T, da @ b.T, a @ db.T, da @ db.T)
