"""The periodic kernel."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.basis.cycles import bind_period
from bayesgp.data.schema import Columns
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.formula import Embedding
from bayesgp.kernels.scope import Scope
from bayesgp.kernels.state_space_form import StateSpaceForm, StateSpaceTerm
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Request
from bayesgp.parameters.given import Hyperparameter, check_hyperparameter
from bayesgp.parameters.settings import Setting


class Periodic(Kernel):
    """a² exp(−2 sin²(π (x − x')/p) / ℓ²), on one column: functions that repeat exactly.

    Multiply by `SE` to let the shape of the cycle drift.

    Parameters
    ----------
    period : number, pd.Timedelta or prior
        p, in the column's units (days for dates). It has no default.
    lengthscale : hyperparameter
        ℓ, without a unit: above 1 the cycle is close to a sine, and below it gains harmonics.
    amplitude, on
        As for `Stationary`.

    Examples
    --------
    >>> bg.Periodic(period=365.25) * bg.SE()
    Periodic(period=365.25) * SE()
    """

    built_in_hyperparameters = ("lengthscale", "period")
    is_shift_invariant = is_normalised = True
    hyperparameter_roles: ClassVar[Mapping[str, str]] = {"period": "period"}

    def __init__(
        self,
        *,
        period: Hyperparameter,
        amplitude: Hyperparameter = None,
        lengthscale: Hyperparameter = None,
        on: Columns = None,
        **hyperparameters: Any,
    ) -> None:
        if period is None:
            raise TypeError("period has no default: give a number or a prior")
        super().__init__(amplitude=amplitude, on=on, **hyperparameters)
        self.period = check_hyperparameter("period", period)
        self.lengthscale = check_hyperparameter("lengthscale", lengthscale)

    def covariance(self, x: Tensor, x2: Tensor, period: Tensor, lengthscale: Tensor) -> Tensor:
        sine = pt.sin((x[..., 0] - x2[..., 0]) * (np.pi / period))
        return pt.exp(pt.sqr(sine) * (-2 / pt.sqr(lengthscale)))

    def own_variance(self, x: Tensor, /, *args: Any, **hyperparameters: Any) -> Tensor:
        return pt.ones(())

    def embedding(self, x: Tensor, /, period: Tensor, lengthscale: Tensor) -> Embedding:
        """It is `SE` of the points on a circle (R&W eq. 4.31)."""
        angles = x * (2 * np.pi / period)
        places = pt.concatenate([pt.cos(angles), pt.sin(angles)], axis=1) / lengthscale
        return Embedding(places, lambda squared: np.log(2 * np.pi) - squared / 2)

    def state_space_form(
        self, harmonics: int, /, period: Tensor, lengthscale: Tensor
    ) -> StateSpaceForm:
        """The cosine series of exp(z cos t − z), with z = 1/ℓ² (DLMF 10.35.2)."""
        orders = np.arange(harmonics + 1.0)
        shares = np.where(orders > 0, 2.0, 1.0) * pt.ive(orders, pt.reciprocal(pt.sqr(lengthscale)))
        return StateSpaceForm(StateSpaceTerm(frequency=2 * np.pi / period, shares=shares))

    def declare_built_in(self, scope: Scope, on: tuple[int, ...]) -> dict[str, Setting]:
        _, period = bind_period("Periodic", self.period, scope.schema, self.on, scope.X)
        shape = Request(self.lengthscale, lambda: default_priors.PERIODIC_LENGTHSCALE)
        return {
            "lengthscale": scope.declare("lengthscale", shape),
            "period": scope.declare("period", Request(period, unit=scope.unit_of(on))),
        }
