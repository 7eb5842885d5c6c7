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
from bayesgp.runtime import lapack

#: The prior sds of a term of the quadratic, of a step in a curve, and of the joint function.
_QUADRATIC_SD, _STEP_SD, _JOINT_SD = 3.0, 3.0, 20.0
#: A curve is a sum of smooth steps at these places, in sds of its parameter.
_STEP_PLACES = np.linspace(-3, 3, 7)
#: The joint function's lengthscale, as a multiple of a typical draw's distance from the centre.
_JOINT_REACH = 2.0
#: The imitation may miss a knot by this much near the peak, and by more further down.
_SLACK = 0.03
#: Powers are in units of 1/sd. They have this bound, and a prior of this sd.
_MOST_POWER, _POWER_SD = 1.5, 0.1
#: Their search ends once a round lowers the misfit by less than this share.
_POWER_ROUNDS, _MOST_POWER_STEP, _SETTLED = 8, 0.4, 0.02
#: It is believed up to this many bent sds further from the centre than its furthest knot, of
#: those that lie no more than this far below the typical draws.
_TRUSTED_SDS, _DEEPEST_TRUSTED = 2.0, 20.0
#: Bending may wrongly squeeze a tail into a short stretch, so an unbent sd counts this much too.
_UNBENT = 0.3
#: A diagonal is raised by this share, so that rounding cannot leave its matrix singular.
_JITTER = 1e-14
#: A gradient is matched by a central difference over this many sds.
_NUDGE = 0.02


class Knots(NamedTuple):
    """Points of shape (count, size), and what is known there."""

    points: Array
    values: Array
    #: How far the log posterior lies below its peak. Deep knots need be matched only roughly.
    depths: Array
    #: NaN at a knot that has only a value.
    gradients: Array

    def take(self, rows: Array) -> "Knots":
        """The knots at these positions."""
        return Knots(*(each[rows] for each in self))


class Interpolant:
    """`centre` and the covariance root rootᵀ say roughly where the posterior lies."""

    def __init__(self, knots: Knots, centre: Array, root: Array) -> None:
        self._centre, self._sds, size = centre, np.linalg.norm(root, axis=1), len(centre)
        root = np.linalg.qr(root.T, mode="r").T
        self._whitening = solve_triangular(root, np.diag(self._sds), lower=True).T
        self._level, self._pairs = knots.values[knots.depths.argmin()], np.triu_indices(size)
        excess = np.maximum(knots.depths - size / 2, 0)
        slack = _SLACK + np.minimum(_SLACK * (excess / 4) ** 2, excess / 10)

        # The observations are each knot's value, and then each known gradient's entries.
        self._count, self._sloped = len(slack), np.isfinite(knots.gradients).all(axis=1)
        targets = np.append(knots.values - self._level, knots.gradients[self._sloped] @ root)
        slack = np.append(slack, np.repeat(slack[self._sloped], size))
        nudged = knots.points[self._sloped, None] + _NUDGE * np.stack([root.T, -root.T])[:, None]
        standard = (np.vstack([knots.points, nudged.reshape(-1, size)]) - centre) / self._sds

        self._powers = self._fitted_powers(standard, targets, slack)
        z = _bent(standard, self._powers) @ self._whitening
        features = self._observed(np.hstack([self._quadratic(z), _steps(standard)]))
        self._knots, tangents = np.vsplit(self._observed(z), [self._count])
        furthest = np.linalg.norm(self._knots[excess < _DEEPEST_TRUSTED], axis=1).max(initial=0)
        self._radius = max(furthest, np.sqrt(size) + 1) + _TRUSTED_SDS
        covariance, alpha = self._joint_covariance(tangents)[None], targets.copy()
        lapack.add_gram(covariance, features.T[None].copy())
        diagonal = np.einsum("ii->i", covariance[0])
        diagonal += slack**2 + _JITTER * len(slack) * diagonal
        lapack.cholesky(covariance)
        for transpose in False, True:
            lapack.solve(covariance, alpha[None, None], transpose)

        of_quadratic, self._of_steps = np.split(alpha @ features, [-size * len(_STEP_PLACES)])
        self._constant, self._linear, self._curvature = self._unpacked(of_quadratic)
        self._of_values, of_slopes = np.split(alpha, [self._count])
        self._dipoles = np.zeros_like(self._knots)
        self._dipoles[self._sloped] = (of_slopes[:, None] * tangents).reshape(-1, size, size).sum(1)

    def __call__(self, points: Array, with_gradients: bool = False) -> Array:
        """A column of the log likelihood at each row of `points`, and then of any gradients."""
        standard = (points - self._centre) / self._sds
        unclipped = _bent(standard, self._powers) @ self._whitening
        # Far from the knots the GP can soar, so there it is made to fall as a Gaussian does.
        reach = np.maximum(np.linalg.norm(unclipped, axis=1, keepdims=True), self._radius)
        z, scale = unclipped * (self._radius / reach), 2 / self._width
        closeness = self._closeness(z)
        squared, ahead = closeness**2, z @ self._dipoles.T - np.vecdot(self._knots, self._dipoles)
        joint = closeness @ self._of_values + scale * np.vecdot(squared, ahead)
        values = self._constant + np.vecdot(z, self._linear + z @ self._curvature)
        values += self._level + _JOINT_SD**2 * joint + _steps(standard) @ self._of_steps
        values = values[:, None] - (reach**2 - self._radius**2) / 2
        if not with_gradients:
            return values

        pulls = squared * (self._of_values + 2 * scale * closeness * ahead)
        in_z = pulls @ self._knots - pulls.sum(axis=1, keepdims=True) * z + squared @ self._dipoles
        in_z = (
            _JOINT_SD**2 * scale * in_z + self._linear + z @ (self._curvature + self._curvature.T)
        )
        # Beyond the radius, moving outwards changes only the Gaussian's fall.
        outwards = (reach > self._radius) * (
            np.vecdot(in_z, z)[:, None] / self._radius + reach**2 / self._radius
        )
        in_z = (self._radius * in_z - outwards * z) / reach
        gradients = in_z @ self._whitening.T * np.exp(np.minimum(self._powers * standard, 20))
        squares = 2 + (standard[:, :, None] - _STEP_PLACES) ** 2
        of_steps = self._of_steps.reshape(-1, len(_STEP_PLACES))
        gradients += np.vecdot(2 * _STEP_SD / (squares * np.sqrt(squares)), of_steps)
        return np.hstack([values, gradients / self._sds])

    def places(self, points: Array) -> Array:
        """Coordinates in which a knot says about as much of all the points at one distance."""
        standard = (points - self._centre) / self._sds
        return np.hstack([_bent(standard, self._powers) @ self._whitening, _UNBENT * standard])

    def _observed(self, rows: Array) -> Array:
        """From a row for each point to one for each value, and one for each entry of a gradient."""
        above, below = np.split(rows[self._count :], 2)
        return np.concatenate([rows[: self._count], (above - below) / (2 * _NUDGE)])

    def _quadratic(self, z: Array) -> Array:
        first, second = self._pairs
        rows = np.ascontiguousarray(z.T)
        return _QUADRATIC_SD * np.vstack([np.ones(len(z)), rows, rows[first] * rows[second]]).T

    def _unpacked(self, weights: Array) -> tuple[float, Array, Array]:
        """c, b and the triangle A of the quadratic c + b·z + zᵀA z that has these weights."""
        size = len(self._centre)
        [constant], linear, pairs = np.split(_QUADRATIC_SD * weights, [1, 1 + size])
        curvature = np.zeros((size, size))
        curvature[self._pairs] = pairs
        return constant, linear, curvature

    @property
    def _width(self) -> float:
        return 2 * _JOINT_REACH**2 * len(self._centre)

    def _closeness(self, z: Array) -> Array:
        """The rational quadratic correlation 1 / (1 + r²/width), between `z` and the knots."""
        terms = np.column_stack([-2 * z, np.vecdot(z, z) + self._width, np.ones(len(z))])
        knots = np.column_stack([k := self._knots, np.ones(len(k)), np.vecdot(k, k)])
        squares = terms @ knots.T
        return np.divide(self._width, squares, out=squares)

    def _joint_covariance(self, tangents: Array) -> Array:
        """The joint function's, among its values at the knots and its slopes along `tangents`."""
        homes = np.repeat(np.flatnonzero(self._sloped), len(self._centre))
        of_values, scale = self._closeness(self._knots), 2 / self._width
        # How far each knot lies along each tangent, from that tangent's own knot.
        ahead = tangents @ self._knots.T - np.vecdot(tangents, self._knots[homes])[:, None]
        mixed = scale * of_values[homes] ** 2 * ahead
        size = len(self._centre)
        closeness = of_values[np.ix_(self._sloped, self._sloped)][:, None, :, None]
        ahead = ahead[:, self._sloped].reshape(len(closeness), size, len(closeness))
        # This is by far the largest block, so it is made in place, as (knot, axis, knot, axis).
        of_slopes = 2 * scale * closeness * ahead[..., None] * ahead.transpose(2, 0, 1)[:, None]
        of_slopes += (tangents @ tangents.T).reshape(of_slopes.shape)
        of_slopes *= _JOINT_SD**2 * scale * closeness**2
        of_slopes = of_slopes.reshape(len(tangents), len(tangents))
        return np.block(
            [[_JOINT_SD**2 * of_values, _JOINT_SD**2 * mixed.T], [_JOINT_SD**2 * mixed, of_slopes]]
        )

    def _fitted_powers(self, standard: Array, targets: Array, slack: Array) -> Array:
        """The powers under which a quadratic alone fits best, by the Gauss–Newton method."""
        size, targets = standard.shape[1], targets / slack
        # The misfit has several minima, so start from powers that give the knots a symmetric range.
        below, above = np.maximum([-standard.min(axis=0), standard.max(axis=0)], _STEP_PLACES[-1])
        best, powers, step = np.inf, np.log(2) * (1 / above - 1 / below), np.zeros(size)
        for _ in range(_POWER_ROUNDS):
            trial = np.clip(powers + step, -_MOST_POWER, _MOST_POWER)
            z = _bent(standard, trial) @ self._whitening
            design = self._observed(self._quadratic(z)) / slack[:, None]
            weights = _ridge(design, targets)
            residuals = [design @ weights - targets, weights, trial / _POWER_SD]
            if not (misfit := np.sum(np.concatenate(residuals) ** 2)) < best:
                step /= 3
                continue
            best, powers, is_settled = misfit, trial, misfit > (1 - _SETTLED) * best
            if is_settled:
                break
            # A small change in the powers acts as more features, which are fitted with the rest.
            slopes = self._observed(self._slopes_in_powers(standard, powers, weights))
            design = np.hstack([design, _POWER_SD * slopes / slack[:, None]])
            centre = np.append(np.zeros(len(weights)), -powers / _POWER_SD)
            step = _POWER_SD * _ridge(design, targets, centre)[-size:]
            step = np.clip(step, -_MOST_POWER_STEP, _MOST_POWER_STEP)
        return powers

    def _slopes_in_powers(self, standard: Array, powers: Array, weights: Array) -> Array:
        """At each point, the gradient in the powers of the quadratic that has these weights."""
        bent, nudge, (_, linear, curvature) = _bent(standard, powers), 1e-5, self._unpacked(weights)
        in_z = linear + bent @ self._whitening @ (curvature + curvature.T)
        return in_z @ self._whitening.T * (_bent(standard, powers + nudge) - bent) / nudge


def _steps(standard: Array) -> Array:
    """The features of the curves: a few smooth steps along each parameter."""
    offsets = (standard[:, :, None] - _STEP_PLACES).reshape(len(standard), -1)
    return _STEP_SD * offsets / np.sqrt(2 + offsets**2)


def _ridge(design: Array, targets: Array, centre: Array | float = 0.0) -> Array:
    """The weights of a regression with unit noise, under the prior N(centre, I)."""
    precision = design.T @ design
    precision += np.diag(1 + _JITTER * len(design) * precision.diagonal())
    return np.linalg.solve(precision, targets @ design + centre)


def _bent(standard: Array, powers: Array) -> Array:
    """(exp(λt) − 1)/λ. For t the log of a parameter, that is Box and Cox's power transform."""
    return standard * exprel(np.minimum(powers * standard, 20))
