"""A cheap imitation of a log likelihood, from its values, and perhaps gradients, at a few knots.

It is a small GP of its own. A log likelihood is nearly quadratic once each parameter has been bent
by the right power: that of a lengthscale which hardly matters is flat on one side and a wall on the
other, and so is a power of the lengthscale. So the powers are fitted first. The GP then has three
parts: a quadratic, a curve along each parameter, and a smooth function of them all.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import exprel

from bayesgp.base.arrays import Array

#: The prior sds of a term of the quadratic, of a step in a curve, and of the joint function.
_QUADRATIC_SD, _STEP_SD, _JOINT_SD = 3.0, 3.0, 5.0
#: A curve is a sum of smooth steps at these places, in sds of its parameter.
_STEP_PLACES = np.linspace(-3, 3, 7)
#: The joint function's lengthscale, as a multiple of a typical draw's distance from the centre.
_JOINT_REACH = 3.0
#: The imitation may miss a knot by this much near the peak, and by more further down.
_SLACK = 0.03
#: Powers are in units of 1/sd. They have this bound, and a prior of this sd.
_MOST_POWER, _POWER_SD = 1.5, 0.1
_POWER_ROUNDS, _MOST_POWER_STEP = 8, 0.4
#: A diagonal is raised by this share, so that rounding cannot leave its matrix singular.
_JITTER = 1e-12
#: A gradient is matched by a central difference over this many sds.
_NUDGE = 0.02


class Knots(NamedTuple):
    """Points of shape (count, size), and what is known there."""

    points: Array
    values: Array
    #: How far the log posterior lies below its peak. Deep knots need be matched only roughly.
    depths: Array
    gradients: Array | None = None


class Interpolant:
    """`centre` and the covariance root rootᵀ say roughly where the posterior lies."""

    def __init__(self, knots: Knots, centre: Array, root: Array) -> None:
        self._centre, self._sds, size = centre, np.linalg.norm(root, axis=1), len(centre)
        root = np.linalg.qr(root.T, mode="r").T
        self._whitening = solve_triangular(root, np.diag(self._sds), lower=True).T
        self._level, self._pairs = knots.values[knots.depths.argmin()], np.triu_indices(size)
        excess = np.maximum(knots.depths - size / 2, 0)
        slack = _SLACK + np.minimum(_SLACK * (excess / 4) ** 2, excess / 10)
        points, targets, self._count = knots.points, knots.values - self._level, len(knots.points)
        if knots.gradients is not None:
            nudged = points + _NUDGE * np.stack([root.T, -root.T])[:, :, None]
            points = np.vstack([points, nudged.reshape(-1, size)])
            targets = np.append(targets, (knots.gradients @ root).T)
            slack = np.tile(slack, 1 + size)

        standard = (points - centre) / self._sds
        self._powers = self._fitted_powers(standard, targets, slack)
        self._knots, features = self._inputs(standard)
        observed = self._observed(features)
        covariance = self._observed(self._observed(self._joint(self._knots)).T)
        covariance += observed @ observed.T + np.diag(slack**2 + _JITTER * np.sum(observed**2, 1))
        alpha = np.linalg.solve(covariance, targets)
        self._of_features, self._of_knots = alpha @ observed, self._spread(alpha)

    def __call__(self, points: Array) -> Array:
        """The log likelihood at each row of `points`."""
        z, features = self._inputs((points - self._centre) / self._sds)
        return self._level + features @ self._of_features + self._joint(z) @ self._of_knots

    def _observed(self, rows: Array) -> Array:
        """From a row for each point to one for each value, and one for each entry of a gradient."""
        above, below = np.split(rows[self._count :], 2)
        return np.concatenate([rows[: self._count], (above - below) / (2 * _NUDGE)])

    def _spread(self, alpha: Array) -> Array:
        """The transpose of `_observed`."""
        of_gradients = alpha[self._count :] / (2 * _NUDGE)
        return np.concatenate([alpha[: self._count], of_gradients, -of_gradients])

    def _quadratic(self, z: Array) -> Array:
        first, second = self._pairs
        return _QUADRATIC_SD * np.column_stack([np.ones(len(z)), z, z[:, first] * z[:, second]])

    def _inputs(self, standard: Array) -> tuple[Array, Array]:
        """The bent and whitened points, and the features of the quadratic and of the curves."""
        z = _bent(standard, self._powers) @ self._whitening
        offsets = (standard[:, :, None] - _STEP_PLACES).reshape(len(z), -1)
        return z, np.hstack([self._quadratic(z), _STEP_SD * offsets / np.sqrt(2 + offsets**2)])

    def _joint(self, z: Array) -> Array:
        """A rational quadratic kernel, between `z` and the knots."""
        width = 2 * _JOINT_REACH**2 * z.shape[1]
        terms = np.column_stack([-2 * z, np.vecdot(z, z) + width, np.ones(len(z))])
        knots = np.column_stack([k := self._knots, np.ones(len(k)), np.vecdot(k, k)])
        squares = terms @ knots.T
        return np.divide(_JOINT_SD**2 * width, squares, out=squares)

    def _fitted_powers(self, standard: Array, targets: Array, slack: Array) -> Array:
        """Those under which a quadratic alone fits best, by the Gauss–Newton method."""
        size, targets = standard.shape[1], targets / slack
        best, powers, step = np.inf, np.zeros(size), np.zeros(size)
        for _ in range(_POWER_ROUNDS):
            trial = np.clip(powers + step, -_MOST_POWER, _MOST_POWER)
            z = _bent(standard, trial) @ self._whitening
            design = self._observed(self._quadratic(z)) / slack[:, None]
            weights = _ridge(design, targets)
            residuals = [design @ weights - targets, weights, trial / _POWER_SD]
            if not (misfit := np.sum(np.concatenate(residuals) ** 2)) < best:
                step /= 3
                continue
            best, powers = misfit, trial
            # A small change in the powers acts as more features, which are fitted with the rest.
            slopes = self._observed(self._slopes_in_powers(standard, powers, weights))
            design = np.hstack([design, _POWER_SD * slopes / slack[:, None]])
            centre = np.append(np.zeros(len(weights)), -powers / _POWER_SD)
            step = _POWER_SD * _ridge(design, targets, centre)[-size:]
            step = np.clip(step, -_MOST_POWER_STEP, _MOST_POWER_STEP)
        return powers

    def _slopes_in_powers(self, standard: Array, powers: Array, weights: Array) -> Array:
        """At each point, the gradient in the powers of the quadratic that has these weights."""
        size, bent, nudge = len(powers), _bent(standard, powers), 1e-5
        linear, curvature = weights[1 : 1 + size], np.zeros((size, size))
        curvature[self._pairs] = weights[1 + size :]
        in_z = _QUADRATIC_SD * (linear + bent @ self._whitening @ (curvature + curvature.T))
        return in_z @ self._whitening.T * (_bent(standard, powers + nudge) - bent) / nudge


def _ridge(design: Array, targets: Array, centre: Array | float = 0.0) -> Array:
    """The weights of a regression with unit noise, under the prior N(centre, I)."""
    precision = design.T @ design
    precision += np.diag(1 + _JITTER * precision.diagonal())
    return np.linalg.solve(precision, targets @ design + centre)


def _bent(standard: Array, powers: Array) -> Array:
    """(exp(λt) − 1)/λ. For t the log of a parameter, that is Box and Cox's power transform."""
    return standard * exprel(np.minimum(powers * standard, 20))
