"""Kernels that are inner products of finitely many features."""

from typing import Any

import pytensor.tensor as pt

from bayesgp.base.arguments import check_flag
from bayesgp.base.arrays import Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.basis.base import Basis, Joined
from bayesgp.basis.feature_map import FeatureMap, check_basis, check_weight_cov
from bayesgp.basis.standard import Identity
from bayesgp.data.schema import Columns, Schema
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.bound import BoundKernel
from bayesgp.kernels.scope import Scope
from bayesgp.kernels.state_space_form import StateSpaceForm, StateSpaceTerm
from bayesgp.parameters.given import Hyperparameter


class Constant(Kernel):
    """a²: one level shared by all rows, with standard deviation `amplitude`.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.SE() + bg.Constant(amplitude=1), mean=0)
    """

    is_shift_invariant = is_normalised = is_like_intercepts = True

    def covariance(self, x: Tensor, x2: Tensor) -> Tensor:
        return pt.ones(())

    def state_space_form(self, harmonics: int, /) -> StateSpaceForm:
        return StateSpaceForm(StateSpaceTerm())

    def finite_features(self, x: Tensor) -> Tensor:
        return pt.ones((x.shape[0], 1))

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        return () if self.on is None else schema.positions(self.on)

    def bound_to(self, scope: Scope) -> BoundKernel:
        return super().bound_to(scope if scope.has_intercept else scope.of_offsets())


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

    is_shift_invariant = is_normalised = compares_levels = True

    def covariance(self, x: Tensor, x2: Tensor) -> Tensor:
        same = [pt.eq(x[..., k], x2[..., k]).astype("float64") for k in range(len(self.on))]
        return pt.mul(*same)

    def own_variance(self, x: Tensor, /) -> Tensor:
        return pt.ones(())

    def why_not_differentiable(self, /) -> str:
        return "it jumps from one level to the next"

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        on = self.on
        if on is None:
            on = [column.name for column in schema.columns if column.is_text]
            if len(on) != 1:
                raise ValueError(f"Group needs on=, to choose from {listing(on or schema.names)}")
        return tuple(sorted(schema.positions(on, text=True)))

    def bound_to(self, scope: Scope) -> BoundKernel:
        is_offset = scope.spread and self.column_positions(scope.schema) in scope.spread.offsets
        return super().bound_to(scope.of_offsets() if is_offset else scope)


class Features(Kernel):
    """a² φ(x)ᵀ Σ φ(x'): a linear model in function space (the kernel trick, R&W 2.1.2).

    As a term beside the mean's intercept, its features are centred, unless you give `weight_cov`
    or the GP's `mean_scale`, which speak of raw ones. As a factor they are not:
    `Group(on="subject") * Features(on="t")` fans out from t = 0.

    Parameters
    ----------
    basis : Basis, optional
        φ; without one, φ(x) = x.
    weight_cov : array, optional
        Σ, or its diagonal, for the raw features. Giving it fixes `amplitude` at 1 unless that is
        given too. With `amplitude` alone Σ is the identity; with neither, it follows each
        feature's scale.
    standardize : bool
        Whether Σ follows each feature's scale even if `amplitude` is given, which is then the
        term's typical size in y's units. It also centres the features of a factor.
    amplitude, on
        As for `Stationary`.

    Examples
    --------
    >>> model = bg.GP(x, y, bg.Features(bg.Polynomial(2)) + bg.Matern32())
    """

    stored_fields = ("on", "feature_map")
    is_normalised = True  # under a default amplitude, by the scaling of the features
    feature_map: FeatureMap
    standardize = False

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        weight_cov: Any = None,
        standardize: bool = False,
        amplitude: Hyperparameter = None,
        on: Columns = None,
    ) -> None:
        self.basis = check_basis(basis)
        if basis and any(part.compares_levels for part in basis.joined_parts()):
            raise ValueError(
                f"{basis!r} is for a mean: as a kernel, an offset for each level is Group"
            )
        self.weight_cov = check_weight_cov(weight_cov)
        self.standardize = check_flag("standardize", standardize)
        if standardize and weight_cov is not None:
            raise ValueError("weight_cov is for the raw features: give it or standardize, not both")
        if amplitude is None and weight_cov is not None:
            amplitude = 1.0
        super().__init__(amplitude=amplitude, on=on)

    def covariance(self, x: Tensor, x2: Tensor) -> Tensor:
        return (self._features(x) * self._features(x2)).sum(axis=-1)

    def finite_features(self, x: Tensor) -> Tensor:
        return self._features(x)

    def _features(self, x: Tensor) -> Tensor:
        # The bound basis reads columns by their places in the model, and never reads the others.
        places = [self.on.index(k) if k in self.on else 0 for k in range(self._model_width)]
        if x.ndim == 2:
            return self.feature_map.expression(x[:, places])
        rows = self._features(x.reshape((-1, len(self.on))))
        return rows.reshape((*tuple(x.shape)[:-1], self.feature_map.width))

    @property
    def _model_width(self) -> int:
        return len(self.feature_map.basis.on)

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        parts = (self.basis or Identity()).joined_parts()
        if self.on is not None and any(part.on is not None for part in parts):
            raise ValueError("give on= to Features or to its basis, not to both")
        basis = Joined(*(replaced(part, on=self.on) if part.on is None else part for part in parts))
        if self.standardize and scope.X is None:
            raise ValueError("standardize=True needs a model's data: scale the inputs yourself")
        adapt = has_default_amplitude or self.standardize
        is_raw = not self.standardize and (scope.keeps_origin or self.weight_cov is not None)
        feature_map = FeatureMap.build(
            basis,
            scope.schema,
            scope.X,
            weight_cov=self.weight_cov,
            adapt=adapt,
            centred=scope.has_intercept and not is_raw,
            about_zero=is_raw,
            drop_ones=False,
        )
        on = scope.schema.names_at(sorted(feature_map.columns))
        placed = replaced(self, on=on, basis=None, weight_cov=None, feature_map=feature_map)
        return Kernel.bound_at_unit_amplitude(placed, scope, has_default_amplitude)
