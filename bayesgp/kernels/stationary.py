"""Kernels that are functions of a scaled distance."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import Unsuitable, listing
from bayesgp.data.schema import Columns
from bayesgp.kernels.base import Kernel, Scope
from bayesgp.kernels.derivatives import Jet, slope
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Hyperparameter, check_hyperparameter, in_days, value_of
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program

#: The distance of a point from itself. Far below rounding, yet √· has a finite slope there.
ZERO_DISTANCE = 1e-50
#: ρ'(r)/r stands for its limit from here down: any nearer, rounding would swamp it.
_NEAR = 1e-5


class Stationary(Kernel):
    """k(x, x') = a² ρ(r), with r² = Σ_d (x_d − x'_d)² / ℓ_d².

    To write your own, subclass this and define `correlation`. It must be positive definite in as
    many dimensions as you use it.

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

    Examples
    --------
    >>> class Cauchy(bg.Stationary):
    ...     def correlation(self, r):
    ...         return 1 / (1 + r**2)
    >>> model = bg.GP(x, y, Cauchy())
    """

    def __init__(
        self,
        *,
        amplitude: Hyperparameter = None,
        lengthscale: Any = None,
        on: Columns = None,
        isotropic: bool = False,
    ) -> None:
        super().__init__(amplitude=amplitude, on=on)
        check = partial(check_hyperparameter, "lengthscale")
        if isinstance(lengthscale, pd.Series) and lengthscale.index.inferred_type == "string":
            lengthscale = lengthscale.to_dict()
        if isinstance(lengthscale, Mapping):
            lengthscale = {column: check(given) for column, given in lengthscale.items()}
        elif pd.api.types.is_list_like(lengthscale) and not hasattr(lengthscale, "owner"):
            lengthscale = tuple(map(check, lengthscale))
        else:
            lengthscale = check(lengthscale)
        if isotropic and isinstance(lengthscale, dict | tuple):
            raise ValueError("an isotropic kernel has one lengthscale, not one for each column")
        self.lengthscale = lengthscale
        self.isotropic = bool(isotropic)

    @abstractmethod
    def correlation(self, r: Tensor) -> Tensor:
        """ρ(r), elementwise, as a PyTensor expression; ρ(0) = 1."""

    def _shape_priors(self) -> dict[str, default_priors.LogNormal]:
        """Further hyperparameters, which `correlation` takes by name, and their default priors."""
        return {}

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        on = scope.schema.positions(self.on)
        lengthscale = self._declare_lengthscale(scope, on)
        shape = {
            name: scope.declare(
                name, getattr(self, name), partial(default_priors.LogNormal, *prior)
            )
            for name, prior in self._shape_priors().items()
        }
        return self._replace(on=on, lengthscale=lengthscale, **shape)

    def _declare_lengthscale(self, scope: Scope, on: tuple[int, ...]) -> Any:
        columns = [scope.schema.columns[position] for position in on]
        given = [
            in_days(f"the lengthscale of {column.name!r}", entry, column.is_time)
            for column, entry in zip(columns, self._lengthscales(scope, on), strict=True)
        ]

        def default(*positions: int) -> default_priors.LogNormal:
            names = listing(scope.schema.names[position] for position in positions)
            return default_priors.lengthscale(
                scope.X[:, positions], len(on) // len(positions), names
            )

        if self.isotropic or len(on) == 1:
            return scope.declare("lengthscale", given[0], partial(default, *on))
        entries: dict[str, Any] = {
            column.name: (entry, partial(default, position))
            for column, entry, position in zip(columns, given, on, strict=True)
        }
        return scope.declarations.per_column(
            f"{scope.prefix}lengthscale", f"{scope.prefix}input", entries
        )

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

    def _distances(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        # Differences come first: expanding the square would cancel when x is far from zero.
        on = list(self.on)
        squares = pt.sqr(X.T[on, :, None] - X2.T[on, None, :])
        precision = pt.reciprocal(pt.sqr(value_of(self.lengthscale, theta)))
        if precision.ndim == 0:
            r_squared = squares.sum(axis=0) * precision
        else:
            flat = precision[None, :] @ squares.reshape((len(on), -1))
            r_squared = flat.reshape((X.shape[0], X2.shape[0]))
        return pt.sqrt(r_squared + ZERO_DISTANCE**2)

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        return self._correlation_at(self._distances(X, X2, theta), theta)

    def _unit_diagonal(self, X: Tensor, theta: Tensor) -> Tensor:
        at_zero = self._correlation_at(pt.as_tensor(np.array([ZERO_DISTANCE])), theta)
        return pt.ones(X.shape[0]) * at_zero

    def _correlation_at(self, r: Tensor, theta: Tensor) -> Tensor:
        shape = {name: value_of(getattr(self, name), theta) for name in self._shape_priors()}
        return self.correlation(r, **shape)

    def _log_spectrum(self, squared: Tensor, theta: Tensor) -> Tensor:
        """log S(ω) = log ∫ ρ(|x|) exp(−iω·x) dx over the kernel's columns, at |ω|² = `squared`."""
        raise Unsuitable(f"{type(self).__name__} has no known spectral density")

    def _log_power(self, squares: Tensor, theta: Tensor) -> Tensor:
        """The log spectral density of k, at rows of squared frequencies in the columns' units."""
        scales = self._scales(theta)
        level = 2 * pt.log(value_of(self.amplitude, theta)) + pt.log(scales).sum()
        return level + self._log_spectrum(squares @ pt.sqr(scales), theta)

    def _scales(self, theta: Tensor) -> Tensor:
        """A lengthscale for each column."""
        return value_of(self.lengthscale, theta) * np.ones(len(self.on))

    def _unit_jet(self, X: Tensor, X2: Tensor, theta: Tensor, column: int) -> Jet:
        """By the chain rule through q = ρ'(r)/r, which stays finite at r = 0."""
        scale = self.lengthscale
        scale = value_of(scale[self.on.index(column)] if isinstance(scale, tuple) else scale, theta)
        r, u = self._distances(X, X2, theta), (X[:, column, None] - X2[None, :, column]) / scale
        q = self._slope_over_r(r, theta)
        both = -(q + slope(q, r) * pt.sqr(u) / r) / pt.sqr(scale)
        return Jet(self._correlation_at(r, theta), q * u / scale, -q * u / scale, both)

    def _slope_over_r(self, r: Tensor, theta: Tensor) -> Tensor:
        r = pt.maximum(r, _NEAR)
        return slope(self._correlation_at(r, theta), r) / r

    def _why_rough(self, column: int, thetas: Array) -> str | None:
        near, farther = self._limit()(thetas[0])[0]
        if abs(near - farther) <= 2e-3 * abs(near) + 1e-6:
            return None
        return "its ρ'(r)/r does not settle to a limit at r = 0"

    @compiled
    def _limit(self) -> Program:
        theta, r = pt.dvector("theta"), pt.as_tensor(np.array([_NEAR, 10 * _NEAR]))
        return Program([theta], [self._slope_over_r(r, theta)])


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

    def _log_spectrum(self, squared: Tensor, theta: Tensor) -> Tensor:
        return (len(self.on) * np.log(2 * np.pi) - squared) / 2


class RQ(Stationary):
    """The rational quadratic, a² (1 + r²/(2α))^(−α): a mixture of SEs of all lengthscales.

    Takes the arguments of `Stationary`, and the hyperparameter `alpha`, which has no unit. The
    smaller it is, the wider the mixture; as it grows the kernel tends to `SE`.

    Examples
    --------
    >>> bg.RQ(alpha=0.5)
    RQ(alpha=0.5)
    """

    def __init__(self, *, alpha: Hyperparameter = None, **stationary: Any) -> None:
        super().__init__(**stationary)
        self.alpha = check_hyperparameter("alpha", alpha)

    def _shape_priors(self) -> dict[str, default_priors.LogNormal]:
        return {"alpha": default_priors.RQ_ALPHA}

    def correlation(self, r: Tensor, alpha: Tensor) -> Tensor:  # type: ignore[override]
        return pt.exp(-alpha * pt.log1p(pt.sqr(r) / (2 * alpha)))

    def _log_spectrum(self, squared: Tensor, theta: Tensor) -> Tensor:
        """The SE's, averaged over a Gamma(α, α) precision, which gives a Bessel function.

        That has no gradient in its order p, so 2 K_p(z) = ∫ exp(p t − z cosh t) dt (DLMF 10.32.9)
        is summed by the trapezoid rule about its peak.
        """
        alpha, half = value_of(self.alpha, theta), len(self.on) / 2
        p, z = alpha - half, pt.sqrt(2 * alpha * squared)[:, None]
        step = 0.4 * (1 + p**2 + z**2) ** -0.25
        t = pt.arcsinh(p / z) + step * np.arange(-75.0, 76.0)
        bessel = pt.logsumexp(p * t - z * pt.cosh(t) + pt.log(step), axis=1)
        constant = half * np.log(2 * np.pi) + alpha * pt.log(alpha) - pt.gammaln(alpha)
        return constant + p / 2 * pt.log(squared / (2 * alpha)) + bessel
