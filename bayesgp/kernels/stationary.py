"""Kernels that are functions of a scaled distance."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arguments import check_flag
from bayesgp.base.arrays import Tensor
from bayesgp.base.errors import listing
from bayesgp.data.globe import place_among, points_of, refuse_off_globe
from bayesgp.data.schema import Columns, Schema
from bayesgp.data.units import is_same_unit
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.bound import BoundKernel, Leaf
from bayesgp.kernels.derivatives import Derivatives, elementwise_derivative
from bayesgp.kernels.formula import Spectrum
from bayesgp.kernels.mapped import OnSphere
from bayesgp.kernels.scope import Scope
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Request
from bayesgp.parameters.default_priors import LogNormal, Reach
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter, entries_of, in_unit
from bayesgp.parameters.priors import is_prior
from bayesgp.parameters.settings import Setting
from bayesgp.parameters.signature import REQUIRED, further_arguments, with_arguments

#: The distance of a point from itself. Far below rounding, yet √· has a finite derivative there.
ZERO_DISTANCE = 1e-50
#: Below this distance ρ'(r)/r is extrapolated, because rounding would swamp it.
_NEAR = 1e-5


class Stationary(Kernel):
    """k(x, x') = a² ρ(r), with r² = Σ_d (x_d − x'_d)² / ℓ_d².

    To write your own, subclass this and define `correlation`. It must be positive definite in as
    many dimensions as you use it. Further arguments are hyperparameters, as for `Kernel`.

    Parameters
    ----------
    amplitude : hyperparameter
        a, the standard deviation of the function, in y's units.
    lengthscale : hyperparameter, a sequence of them, or {column: hyperparameter}
        ℓ, in each column's units (days for dates).
    on : column name or position, or a list of them
        The columns to use; by default all numbers and dates.
    isotropic : bool
        Share one lengthscale between the columns, as for map coordinates.
    sphere : bool
        `on` is a longitude and then a latitude, in degrees. Distances are chords of the Earth, and
        the one lengthscale is in km.

    Examples
    --------
    >>> class Cauchy(bg.Stationary):
    ...     def correlation(self, r):
    ...         return 1 / (1 + r**2)
    >>> model = bg.GP(x, y, Cauchy())
    """

    lengthscale: Any = None
    isotropic = sphere = False
    built_in_hyperparameters: ClassVar[tuple[str, ...]] = ("lengthscale",)
    optional_forms = (*Kernel.optional_forms, "correlation_derivative_over_r")
    is_shift_invariant = is_normalised = True
    hyperparameter_roles: ClassVar[Mapping[str, str]] = {"lengthscale": "lengthscale"}

    def __init__(
        self,
        *,
        amplitude: Hyperparameter = None,
        lengthscale: Any = None,
        on: Columns = None,
        isotropic: bool = False,
        sphere: bool = False,
        **hyperparameters: Any,
    ) -> None:
        super().__init__(amplitude=amplitude, on=on, **hyperparameters)
        check = partial(check_hyperparameter, "lengthscale")
        lengthscale = entries_of("lengthscale", lengthscale)
        if isinstance(lengthscale, dict):
            lengthscale = {column: check(given) for column, given in lengthscale.items()}
        elif isinstance(lengthscale, tuple):
            if isinstance(on, set | frozenset):
                raise TypeError("a set has no order to pair lengthscales by: give on= as a list")
            lengthscale = tuple(map(check, lengthscale))
        else:
            lengthscale = check(lengthscale)
        isotropic, sphere = check_flag("isotropic", isotropic), check_flag("sphere", sphere)
        if (isotropic or sphere) and isinstance(lengthscale, dict | tuple):
            kind = "a kernel on the sphere" if sphere else "an isotropic kernel"
            raise ValueError(f"{kind} has one lengthscale, not one for each column")
        if sphere and type(self).covariance is not Stationary.covariance:
            raise ValueError("sphere=True needs a kernel that writes correlation, not covariance")
        self.lengthscale, self.isotropic = lengthscale, isotropic
        vars(self).update({"sphere": True} if sphere else {})

    @abstractmethod
    def correlation(self, r: Tensor, *args: Any, **hyperparameters: Any) -> Tensor:
        """ρ(r), elementwise, as a PyTensor expression; ρ(0) = 1."""

    def covariance(self, x: Tensor, x2: Tensor, lengthscale: Tensor, **shape: Any) -> Tensor:
        """ρ(r), where `lengthscale` is a scalar, or a vector with an entry for each column."""
        return with_arguments(self.correlation, shape)(_distances(x, x2, lengthscale))

    def own_variance(self, x: Tensor, /, lengthscale: Tensor, **shape: Any) -> Tensor:
        return with_arguments(self.correlation, shape)(pt.as_tensor(np.array([[ZERO_DISTANCE]])))

    def derivatives_along(
        self, x: Tensor, x2: Tensor, v: Tensor, v2: Tensor, /, lengthscale: Tensor, **shape: Any
    ) -> Derivatives:
        """Through q = ρ'(r)/r, which is finite at r = 0. u is r ∂r/∂x, and u2 is −r ∂r/∂x'."""
        r, (gap, v, v2) = _distances(x, x2, lengthscale), _by_column(x - x2, v, v2)
        u, u2, alignment = (_scaled_sum(each, lengthscale) for each in (gap * v, gap * v2, v * v2))
        q = with_arguments(self.correlation_derivative_over_r, shape)(r)
        both = -(q * alignment + elementwise_derivative(q, r) * (u * u2) / r)
        return Derivatives(with_arguments(self.correlation, shape)(r), q * u, -q * u2, both)

    def correlation_derivative_over_r(self, r: Tensor, /, *args: Any, **shape: Any) -> Tensor:
        """ρ'(r)/r, elementwise, with its limit at r = 0."""

        def over_r(r: Tensor) -> Tensor:
            return elementwise_derivative(with_arguments(self.correlation, shape)(r), r) / r

        # Its curvature carries on to 0. Without that, a smooth kernel's slopes would lack more
        # variance than the noise floor gives, and exact ones could not be factorised.
        first, second, third = (over_r(pt.as_tensor(k * _NEAR, dtype="float64")) for k in (1, 2, 3))
        bend = (first - 2 * second + third) / 2
        return over_r(pt.maximum(r, _NEAR)) + bend * pt.minimum(pt.sqr(r / _NEAR) - 1, 0)

    def further_hyperparameters(self, given: Collection[str]) -> dict[str, Any]:
        # An argument that keeps its default never reaches the trace, so its name is free.
        arguments = further_arguments(self.correlation, skip=1).items()
        wanted = {k: v for k, v in arguments if v is REQUIRED or is_prior(v) or k in given}
        shape = set(self.built_in_hyperparameters) - {"lengthscale"}
        own = {name: default for name, default in wanted.items() if name not in shape}
        return super().further_hyperparameters(given) | own

    def column_positions(self, schema: Schema) -> tuple[int, ...]:
        on = schema.positions(self.on)
        return place_among(schema, on, is_given=self.on is not None) if self.sphere else on

    def bound_at_unit_amplitude(self, scope: Scope, has_default_amplitude: bool) -> BoundKernel:
        leaf = super().bound_at_unit_amplitude(scope, has_default_amplitude)
        assert isinstance(leaf, Leaf)
        return replace(leaf, formula=OnSphere(leaf.formula)) if self.sphere else leaf

    def _declare_on_sphere(self, scope: Scope, on: tuple[int, ...]) -> Setting:
        def default() -> LogNormal:
            names = listing(scope.schema.names_at(on))
            return default_priors.lengthscale(Reach.on_sphere(points_of(scope.X, on), names), 1)

        refuse_off_globe(scope.rows, on)
        given = in_unit("the lengthscale", self.lengthscale, "km")
        return scope.declare("lengthscale", Request(given, default, "x"))

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        if self.sphere:
            return {"lengthscale": self._declare_on_sphere(scope, on)}
        columns = [scope.schema.columns[position] for position in on]
        given = [
            in_unit(f"the lengthscale of {column.name!r}", entry, column.counts_in)
            for column, entry in zip(columns, self._lengthscales(scope, on), strict=True)
        ]

        units = list(dict.fromkeys(column.unit for column in columns if column.unit is not None))
        if self.isotropic and not all(is_same_unit(unit, units[0]) for unit in units):
            raise ValueError(
                f"an isotropic kernel adds up distances, but its columns are in {listing(units)}: "
                "convert them to one unit"
            )

        def request(entry: Hyperparameter, *shared: int) -> Request:
            def default() -> LogNormal:
                reach = Reach.along(scope.X[:, shared], listing(scope.schema.names_at(shared)))
                return default_priors.lengthscale(reach, len(on) // len(shared))

            return Request(entry, default, scope.unit_of(shared))

        if self.isotropic or len(on) == 1:
            return {"lengthscale": scope.declare("lengthscale", request(given[0], *on))}
        requests = dict(zip(scope.schema.names_at(on), map(request, given, on), strict=True))
        name, dim = f"{scope.prefix}lengthscale", f"{scope.prefix}input"
        return {"lengthscale": scope.declarations.along(name, dim, requests)}

    def _lengthscales(self, scope: Scope, on: tuple[int, ...]) -> list[Hyperparameter]:
        """What was given for each of the columns."""
        given = self.lengthscale
        if isinstance(given, dict):
            by_position = {scope.schema.positions(key)[0]: entry for key, entry in given.items()}
            if unused := [scope.schema.names[p] for p in by_position if p not in on]:
                raise ValueError(f"lengthscale names {listing(unused)}, which on= leaves out")
            return [by_position.get(position) for position in on]
        if isinstance(given, tuple):
            count: int | None = len(given)
        else:
            count = given.type.shape[0] if getattr(given, "ndim", 0) else None
        if count not in (None, len(on)):
            raise ValueError(f"lengthscale has {count} entries, for {len(on)} column(s)")
        return list(given) if isinstance(given, tuple) else [given] * len(on)


class SE(Stationary):
    """The squared exponential, a² exp(−r²/2): functions with every derivative.

    Takes the arguments of `Stationary`.

    Examples
    --------
    >>> bg.SE(lengthscale=2.5)
    SE(lengthscale=2.5)
    """

    def correlation(self, r: Tensor) -> Tensor:
        return pt.exp(-0.5 * pt.sqr(r))

    def spectral_form(self, /, lengthscale: Tensor) -> Spectrum:
        def log_density(squared: Tensor) -> Tensor:
            return (len(self.on) * np.log(2 * np.pi) - squared) / 2

        return Spectrum(lengthscale * pt.ones(len(self.on)), self.correlation, log_density)


class RQ(Stationary):
    """The rational quadratic, a² (1 + r²/(2α))^(−α): a mixture of SEs of all lengthscales.

    Takes the arguments of `Stationary`, and the hyperparameter `alpha`, which has no unit. The
    smaller it is, the wider the mixture; as it grows the kernel tends to `SE`.

    Examples
    --------
    >>> bg.RQ(alpha=0.5)
    RQ(alpha=0.5)
    """

    built_in_hyperparameters = ("lengthscale", "alpha")

    def __init__(self, *, alpha: Hyperparameter = None, **stationary: Any) -> None:
        super().__init__(**stationary)
        self.alpha = check_hyperparameter("alpha", alpha)

    def correlation(self, r: Tensor, alpha: Tensor) -> Tensor:
        return pt.exp(-alpha * pt.log1p(pt.sqr(r) / (2 * alpha)))

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        alpha = Request(self.alpha, lambda: default_priors.RQ_ALPHA)
        return super().declare_built_in(scope, on) | {"alpha": scope.declare("alpha", alpha)}

    def spectral_form(self, /, lengthscale: Tensor, alpha: Tensor) -> Spectrum:
        return Spectrum(
            lengthscale * pt.ones(len(self.on)),
            partial(self.correlation, alpha=alpha),
            partial(_rq_log_spectrum, alpha, len(self.on) / 2),
        )


def _distances(x: Tensor, x2: Tensor, lengthscale: Tensor) -> Tensor:
    # Differences come first: expanding the square would cancel when x is far from zero.
    x, x2 = _by_column(x, x2)
    return pt.sqrt(_scaled_sum(pt.sqr(x - x2), lengthscale) + ZERO_DISTANCE**2)


def _by_column(*tensors: Tensor) -> list[Tensor]:
    return [pt.moveaxis(each, -1, 0) for each in tensors]


def _scaled_sum(products: Tensor, lengthscale: Tensor) -> Tensor:
    """Σ products / ℓ². With the columns leading, that is one product of a vector and a matrix."""
    precision = pt.reciprocal(pt.sqr(lengthscale))
    if precision.ndim == 0:
        return products.sum(axis=0) * precision
    flat = precision[None, :] @ products.reshape((products.shape[0], -1))
    return flat.reshape(tuple(products.shape)[1:])


def _rq_log_spectrum(alpha: Tensor, half: float, squared: Tensor) -> Tensor:
    """The SE's spectrum in 2 · `half` dimensions, averaged over a Gamma(α, α) precision.

    That gives a Bessel function, which has no gradient in its order p. So the integral
    2 K_p(z) = ∫ exp(p t − z cosh t) dt (DLMF 10.32.9) is summed by trapezoids about its peak.
    """
    p, z = alpha - half, pt.sqrt(2 * alpha * squared)[:, None]
    step = 0.4 * (1 + p**2 + z**2) ** -0.25
    t = pt.arcsinh(p / z) + step * np.arange(-75.0, 76.0)
    bessel = pt.logsumexp(p * t - z * pt.cosh(t) + pt.log(step), axis=1)
    constant = half * np.log(2 * np.pi) + alpha * pt.log(alpha) - pt.gammaln(alpha)
    return constant + p / 2 * pt.log(squared / (2 * alpha)) + bessel
