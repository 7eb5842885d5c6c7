"""The periodic kernel."""

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.basis.standard import bind_period
from bayesgp.data.schema import Columns
from bayesgp.kernels.base import Kernel, Scope
from bayesgp.kernels.derivatives import Jet, slope
from bayesgp.kernels.state_space_form import Damped
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Hyperparameter, check_hyperparameter, value_of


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

    def __init__(
        self,
        *,
        period: Hyperparameter,
        amplitude: Hyperparameter = None,
        lengthscale: Hyperparameter = None,
        on: Columns = None,
    ) -> None:
        if period is None:
            raise TypeError("period has no default: give a number or a prior")
        super().__init__(amplitude=amplitude, on=on)
        self.period = check_hyperparameter("period", period)
        self.lengthscale = check_hyperparameter("lengthscale", lengthscale)

    def _bind_shape(self, scope: Scope, default_amplitude: bool) -> Kernel:
        on, period = bind_period("Periodic", self.period, scope.schema, self.on, scope.X)
        return self._replace(
            on=on,
            lengthscale=scope.declare(
                "lengthscale", self.lengthscale, lambda: default_priors.PERIODIC_LENGTHSCALE
            ),
            period=scope.declare("period", period, None),
        )

    def _unit_matrix(self, X: Tensor, X2: Tensor, theta: Tensor) -> Tensor:
        [column] = self.on
        return self._at_lag(X[:, column, None] - X2[None, :, column], theta)

    def _unit_jet(self, X: Tensor, X2: Tensor, theta: Tensor, column: int) -> Jet:
        lag = X[:, column, None] - X2[None, :, column]
        value = self._at_lag(lag, theta)
        first = slope(value, lag)
        return Jet(value, first, -first, -slope(first, lag))

    def _unit_damped(self, theta: Tensor, harmonics: int) -> list[Damped]:
        """The cosine series of exp(z cos t − z), with z = 1/ℓ² (DLMF 10.35.2)."""
        orders = np.arange(harmonics + 1.0)
        z = pt.reciprocal(pt.sqr(value_of(self.lengthscale, theta)))
        shares = np.where(orders > 0, 2.0, 1.0) * pt.ive(orders, z)
        return [Damped(frequency=2 * np.pi / value_of(self.period, theta), shares=shares)]

    def _at_lag(self, lag: Tensor, theta: Tensor) -> Tensor:
        sine = pt.sin(lag * (np.pi / value_of(self.period, theta)))
        return pt.exp(pt.sqr(sine) * (-2 / pt.sqr(value_of(self.lengthscale, theta))))
