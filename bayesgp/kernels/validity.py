"""Numerical tests of a user's own kernel: that it is a covariance, and that f has a derivative.

Our own kernels pass the same tests once and for all, in the conformance suite.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.kernels.bound import BoundKernel, Leaf
from bayesgp.kernels.evaluate import (
    cross_covariance,
    matched_covariance,
    prior_variance,
    pullback_program,
)
from bayesgp.kernels.formula import has_users_expression
from bayesgp.kernels.stationary import Stationary
from bayesgp.parameters.settings import Free, free_places, numbers_of
from bayesgp.parameters.signature import with_arguments
from bayesgp.parameters.users_code import why_no_gradient, why_unlike_numpy

#: How many draws of θ, and how many rows, a user's class is tried at.
TRIAL_DRAWS, _ROWS = 20, 150
#: Relative errors up to this size are taken for rounding.
_ROUNDING = 1e-8
#: The steps of the finite differences, as shares of the column's range.
_STEPS = 10.0 ** -np.arange(1, 12, 0.5)


def sample_of_rows(X: Array, count: int = _ROWS) -> Array:
    """Evenly spaced rows, and the extreme ones, where an expression may leave its domain."""
    extremes = np.append(X.argmin(axis=0), X.argmax(axis=0))
    return X[np.union1d(evenly_spaced(len(X), min(len(X), count)), extremes)]


def covariance_faults(kernel: BoundKernel, thetas: Array, X: Array) -> Iterator[str]:
    """A message for each user's kernel that is no covariance at X and some of `thetas`."""
    for leaf in (leaf for leaf in kernel.leaves if has_users_expression(leaf.formula)):
        if reason := _why_invalid(leaf, thetas, sample_of_rows(X)):
            yield f"the covariance of {leaf.title} {reason}"


def refuse_invalid(kernel: BoundKernel, thetas: Array, X: Array) -> None:
    """Raise an error for the first of the `covariance_faults`."""
    for message in covariance_faults(kernel, thetas, X):
        raise ValueError(message)


def refuse_slips(kernel: BoundKernel, thetas: Array, X: Array) -> None:
    """Raise an error for a user's `covariance` that PyTensor misreads, or cannot differentiate."""
    for leaf in kernel.leaves:
        if not has_users_expression(leaf.formula) or _is_correlation(leaf):
            continue
        rows = sample_of_rows(X)
        x, matrices = (
            rows[:, leaf.formula.on],
            cross_covariance(replace(leaf, amplitude=1.0), thetas, rows, rows),
        )
        formula = with_arguments(leaf.formula.covariance, numbers_of(leaf.settings, thetas[0]))
        reason = why_unlike_numpy(formula, [x[:, None], x[None]], matrices[0])
        usable = thetas[np.isfinite(matrices).all(axis=(1, 2))]
        if not reason and free_places(leaf.settings):
            pullback = pullback_program(leaf).bind(rows, rows)
            gradients = [pullback(theta, np.ones(matrices[0].shape))[0] for theta in usable]
            reason = why_no_gradient(leaf.settings, np.array(gradients))
        if reason:
            raise ValueError(f"the covariance of {leaf.title} {reason}")


def _is_correlation(leaf: Leaf) -> bool:
    return type(leaf.formula.unwarped).covariance is Stationary.covariance


def _why_invalid(leaf: Leaf, thetas: Array, X: Array) -> str | None:
    matrices = cross_covariance(leaf, thetas, X, X)
    # The samplers exclude settings at which it is not finite, and warn if there are many.
    if not (is_finite := np.isfinite(matrices).all(axis=(1, 2))).any():
        return "is not finite at these inputs"
    thetas, matrices = thetas[is_finite], matrices[is_finite]
    alone = cross_covariance(leaf, thetas, X[-1:], X[len(X) // 2 :])[:, 0]
    matched = matched_covariance(leaf, thetas, X, X[::-1])
    for theta, K, last, opposite in zip(thetas, matrices, alone, matched, strict=True):
        tolerance = _ROUNDING * np.abs(K).max()
        gaps = np.append(last - K[-1, len(X) // 2 :], opposite - np.diag(np.fliplr(K)))
        if not np.abs(gaps).max() <= tolerance:
            return (
                "depends on which other rows are evaluated with a pair: it may use only that "
                "pair's own x and x2, whose columns are on the last axis, as in x[..., 0]"
            )
        if np.abs(K - K.T).max() > tolerance:
            return f"is not symmetric{_where(leaf, theta)}: k(x, x2) must equal k(x2, x)"
        lowest, highest = np.linalg.eigvalsh(K)[[0, -1]]
        if lowest < -_ROUNDING * abs(highest):
            return (
                f"is not positive semidefinite at these inputs{_where(leaf, theta)}: its "
                f"eigenvalues run from {lowest:.3g} to {highest:.3g}, and none may be negative"
            )
    return None


def _where(leaf: Leaf, theta: Array) -> str:
    free = {name: s.index for name, s in leaf.settings.items() if isinstance(s, Free)}
    shown = ", ".join(f"{name} = {theta[index]:.3g}" for name, index in free.items())
    return f" when {shown}" if shown else ""


def why_not_differentiable(
    leaf: Leaf, column: int, thetas: Array, X: Array, extent: float
) -> str | None:
    """Why f may have no derivative along `column` at the rows X. The column spans `extent`."""
    draws = numbers_of(leaf.settings, thetas)
    if reason := with_arguments(leaf.formula.why_not_differentiable, draws)():
        return reason
    if not has_users_expression(leaf.formula):
        return None
    few = thetas[evenly_spaced(len(thetas), min(len(thetas), 10))]
    if _has_derivative(leaf, column, few, sample_of_rows(X), extent or 1.0):
        return None
    return "the variance of (f(x + h) − f(x)) / h does not settle to ∂²k/∂x∂x' as h shrinks"


def _has_derivative(leaf: Leaf, column: int, thetas: Array, X: Array, extent: float) -> bool:
    """The definition of a derivative in mean square (R&W 4.1.1), at every row and setting.

    Long steps are biased and short ones drown in rounding, so two steps in a row must agree.
    """
    expected = prior_variance(leaf.differentiated(column, both=True), thetas, X)
    here, agreements = prior_variance(leaf, thetas, X), []
    tolerance = 0.01 * np.abs(expected) + 1e-6 * here.max(axis=1, keepdims=True) / extent**2
    for step in extent * _STEPS:
        moved = X + step * (np.arange(X.shape[1]) == column)
        squares = here + prior_variance(leaf, thetas, moved)
        squares -= 2 * matched_covariance(leaf, thetas, X, moved)
        with np.errstate(all="ignore"):
            found = squares / (moved - X)[:, column] ** 2
            # Where nothing is left but rounding, a rough kernel would agree with an expected 0.
            is_resolved = 1e-15 * here / step**2 <= tolerance
            agreements.append(is_resolved & (np.abs(found - expected) <= tolerance))
    return bool(np.logical_and(agreements[1:], agreements[:-1]).any(axis=0).all())
