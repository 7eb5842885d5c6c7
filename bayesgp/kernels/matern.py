"""The Matérn family, in the form that is accurate at each order."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import Polynomial

from bayesgp.base.arrays import Tensor
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.formula import Spectrum
from bayesgp.kernels.matern_table import tabulated_form
from bayesgp.kernels.scope import Scope
from bayesgp.kernels.state_space_form import StateSpaceForm, StateSpaceTerm
from bayesgp.kernels.stationary import ZERO_DISTANCE, Stationary
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Request
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter
from bayesgp.parameters.settings import Setting

# Above this order K_ν overflows where the kernel still differs from 1, and Debye's expansion,
# with this many terms, is already exact to rounding.
_LARGE_ORDER = 30
_DEBYE_TERMS = 10
# Up to the large order the kernel is below 1e-200 here, and z^ν cannot overflow yet.
_FAR = 600.0
# A filter's rounding error grows with the order.
_MOST_FILTERED_ORDER = 7.5


class Matern(Stationary):
    """a² 2^(1−ν)/Γ(ν) z^ν K_ν(z), with z = √(2ν) r: functions with ⌈ν⌉ − 1 derivatives.

    Takes the arguments of `Stationary`, and the hyperparameter `nu`, which is estimated unless you
    fix it. As ν grows the kernel tends to `SE`; above about 7/2, data can hardly tell values apart.

    Examples
    --------
    >>> bg.Matern(nu=0.8)
    Matern(nu=0.8)
    """

    nu: Hyperparameter
    stored_fields = ("on", "nu")
    built_in_hyperparameters = ("lengthscale", "nu")
    hyperparameter_roles: ClassVar[Mapping[str, str]] = {
        "lengthscale": "lengthscale",
        "smoothness": "nu",
    }

    def __init__(self, *, nu: Hyperparameter = None, **stationary: Any) -> None:
        super().__init__(**stationary)
        self.nu = check_hyperparameter("nu", nu)

    def correlation(self, r: Tensor, nu: Tensor | None = None) -> Tensor:
        return _correlation(self._order(nu), r)

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        settings = super().declare_built_in(scope, on)
        if not isinstance(self.nu, float):
            settings["nu"] = scope.declare("nu", Request(self.nu, lambda: default_priors.MATERN_NU))
        return settings

    def _order(self, free: Any) -> Any:
        """A free ν is passed to each method. A fixed one is part of the formula, as a float."""
        return self.nu if free is None else free

    def own_variance(self, x: Tensor, /, *args: Any, **hyperparameters: Any) -> Tensor:
        return pt.ones(())

    def spectral_form(self, /, lengthscale: Tensor, nu: Tensor | None = None) -> Spectrum:
        order = self._order(nu)
        is_rough = isinstance(order, float) and order <= 1
        order = np.float64(order) if nu is None else order

        def log_density(squared: Tensor) -> Tensor:
            """R&W eq. 4.15, in angular frequency."""
            half = np.float64(len(self.on) / 2)
            constant = (
                half * pt.log(2 * np.pi / order) + pt.gammaln(order + half) - pt.gammaln(order)
            )
            return constant - (order + half) * pt.log1p(squared / (2 * order))

        scales = lengthscale * pt.ones(len(self.on))
        return Spectrum(scales, partial(self.correlation, nu=nu), log_density, is_rough)

    def state_space_form(
        self, harmonics: int, /, lengthscale: Tensor, nu: Any = None
    ) -> StateSpaceForm:
        nu = self._order(nu)
        if not (isinstance(nu, float) and nu % 1 == 0.5 and nu <= _MOST_FILTERED_ORDER):
            raise Unsuitable(f"Matern needs ν fixed at 0.5, 1.5, … or {_MOST_FILTERED_ORDER}")
        per_unit = pt.reciprocal(lengthscale)
        polynomial = tuple(np.float64(c) * per_unit**k for k, c in enumerate(_polynomial(nu)))
        return StateSpaceForm(StateSpaceTerm(np.sqrt(2 * nu) * per_unit, polynomial))

    def correlation_derivative_over_r(self, r: Tensor, /, nu: Any = None) -> Tensor:
        """(z^ν K_ν)' = −z^ν K_(ν−1) (DLMF 10.29.4), so this is a Matérn kernel of order ν − 1."""
        nu = self._order(nu)
        ratio = nu / pt.as_tensor(nu - 1, dtype="float64")
        lower = _correlation(nu - 1, r * pt.sqrt(ratio))
        return -ratio * pt.switch(r < 2 * ZERO_DISTANCE, 1.0, lower)

    def why_not_differentiable(self, /, nu: Any = None) -> str | None:
        if isinstance(nu := self._order(nu), float):
            return f"it has ν = {nu:g}, and a derivative needs ν > 1" if nu <= 1 else None
        if count := int((nu <= 1).sum()):
            return (
                f"ν is at most 1 in {count:,} of {len(nu):,} draws. If you believe that f has "
                "a derivative, fix nu above 1, or give it a prior that starts there"
            )
        return None


class _FixedOrder(Matern):
    def __init__(self, **stationary: Any) -> None:
        Stationary.__init__(self, **stationary)


class Matern12(_FixedOrder):
    """a² exp(−r): continuous but rough functions. Takes the arguments of `Stationary`."""

    nu = 0.5


class Matern32(_FixedOrder):
    """a² (1 + √3 r) exp(−√3 r): one derivative. Takes the arguments of `Stationary`."""

    nu = 1.5


class Matern52(_FixedOrder):
    """a² (1 + √5 r + 5r²/3) exp(−√5 r): two derivatives. Takes the arguments of `Stationary`."""

    nu = 2.5


def _correlation(nu: float | Tensor, r: Tensor) -> Tensor:
    if not isinstance(nu, float):
        return tabulated_form(nu, r)
    if nu > _LARGE_ORDER:
        return _debye_form(nu, r)
    return _closed_form(nu, r) if nu % 1 == 0.5 else _bessel_form(nu, r)


def _closed_form(nu: float, r: Tensor) -> Tensor:
    """A polynomial of degree ν − 1/2 times exp(−z) (R&W eq. 4.16)."""
    rate = math.sqrt(2 * nu)
    if nu > 3:
        r = pt.minimum(r, _FAR / rate)
    return _horner(_polynomial(nu), r) * pt.exp(-rate * r)


def _polynomial(nu: float) -> list[float]:
    degree, rate = int(nu), math.sqrt(2 * nu)
    return [
        math.comb(degree, k) / math.perm(2 * degree, k) * (2 * rate) ** k for k in range(degree + 1)
    ]


def _bessel_form(nu: float, r: Tensor) -> Tensor:
    """The definition (R&W eq. 4.14), and its limit of 1 where K_ν or K_ν' would overflow."""
    rate = math.sqrt(2 * nu)
    near = max(10 ** (-200 / (nu + 1)), 2 * rate * ZERO_DISTANCE)
    z = pt.clip(rate * r, np.float64(near), _FAR)
    scaled = 2 ** (1 - nu) / math.gamma(nu) * z ** np.float64(nu) * pt.kve(np.float64(nu), z)
    return pt.switch(rate * r < near, 1.0, scaled * pt.exp(-z))


def _debye_form(nu: float, r: Tensor) -> Tensor:
    """Debye's uniform expansion of K_ν(νt) (DLMF 10.41.4), divided by its own limit at t = 0."""
    p = Polynomial([0, 1])
    term = series = Polynomial([1])
    for _ in range(_DEBYE_TERMS):  # DLMF 10.41.9
        term = -(p**2 * (1 - p**2) * term.deriv() / 2 + ((1 - 5 * p**2) * term).integ() / 8) / nu
        series = series + term
    t_squared = pt.sqr(r) * (2 / nu)
    root = pt.sqrt(1 + t_squared)
    excess = t_squared / (1 + root)  # root − 1, without the cancellation
    leading = pt.exp(np.float64(nu) * (pt.log1p(excess / 2) - excess)) / pt.sqrt(root)
    return leading * _horner((series / series(1)).coef.tolist(), 1 / root)


def _horner(coefficients: list[float], x: Tensor) -> Tensor:
    total = np.float64(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + np.float64(coefficient)
    return total
