"""Whether f wiggles only in order to imitate scatter that the likelihood does not allow.

Given overdispersed counts, a GP shortens its lengthscale until f is nearly independent from row to
row. Its residuals then look right, while it has lost the signal. So this asks another question:
would the same kernel do better, if each row's f had some white noise of its own? A term that has
become white noise already is left out of the model that must be beaten.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.kernels.evaluate import FEW_ROWS, cross_covariance
from bayesgp.parameters.settings import free_places
from bayesgp.process.process import Process
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.sites import FixedSites, Sites
from bayesgp.trace.posterior import Posterior

#: The search with white noise starts from lengthscales that are this many times the fitted ones.
_STRETCHES = (1.0, 10.0, 100.0)
#: It may change each hyperparameter by a factor of e to this power.
_REACH = 10.0
_MOST_GRADIENTS = 30
#: A term is white noise if most of so many rows correlate by less than this with every other row.
_PROBED_ROWS, _WHITE_CORRELATION = 40, 0.5


class RowScatter(NamedTuple):
    """What white noise adds to the log evidence."""

    gain: float

    @property
    def p_value(self) -> float:
        """The p-value of a likelihood ratio, for a variance that is 0 under the null."""
        return float(ndtr(-np.sqrt(2 * self.gain)))


def row_scatter(posterior: Posterior) -> RowScatter:
    """The best white noise, with the sites of one draw of θ standing in for the data."""
    process, X, theta = posterior.process, posterior.data.X, np.median(posterior.thetas, axis=0)
    lengths = free_places(tuple(leaf.setting_for("lengthscale") for leaf in process.leaves))
    if not lengths:  # then f cannot hide the scatter, and the residuals show it
        return RowScatter(0.0)
    entries = posterior.parameters.hyperparameters
    sizes = [k for k in free_places(process.kernel) if entries[k].unit == "y"]
    places = sorted({*lengths, *sizes})
    rows = np.random.default_rng(0).permutation(len(X))[:FEW_ROWS]
    conditional = posterior.marginal.ready().condition(theta[None])
    [values], [variances] = (each[:, rows] for each in conditional.batch.sites[:2])
    solver = DenseSolver(process, X[rows], FixedSites())

    def climb(start: Array, has_noise: bool) -> float:
        """The highest log evidence. `start` holds logs, and ends with the noise's variance."""

        def objective(logs: Array) -> tuple[float, Array]:
            trial, white = theta.copy(), has_noise * np.exp(logs[-1])
            trial[places] = np.exp(logs[:-1])
            [found] = solver.gradients(trial[None], Sites(values, variances + white))
            if found.variances is None:
                return 1e100, np.zeros_like(logs)
            slopes = np.append((found.theta * trial)[places], white * found.variances.sum())
            return -found.log_likelihood, -slopes

        bounds, options = (
            np.add.outer(start, [-_REACH, _REACH]),
            {"maxfun": _MOST_GRADIENTS, "gtol": 0.05},
        )
        best = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return -best.fun

    unexplained = np.mean(conditional.leave_one_out(rows)[1]) + 1e-12
    start = np.log(np.append(theta[places], unexplained / 2))
    is_length = np.append(np.isin(places, lengths), False)
    height = max(climb(start + np.log(k) * is_length, True) for k in _STRETCHES)
    is_off = np.append(np.isin(places, _white_amplitudes(process, theta, X)), False)
    to_beat = climb(start - 2 * _REACH * is_off, False)
    return RowScatter(max(height - to_beat, 0.0))


def _white_amplitudes(process: Process, theta: Array, X: Array) -> list[int]:
    """The places in θ of the amplitudes of terms whose free lengthscale links next to no rows."""
    rows, found = evenly_spaced(len(X), min(len(X), _PROBED_ROWS)), []
    for term in process.terms.values():
        if free_places(tuple(leaf.setting_for("lengthscale") for leaf in term.leaves)):
            [covariances] = cross_covariance(term, theta[None], X[rows], X)
            own = covariances[range(len(rows)), rows]
            covariances[range(len(rows)), rows] = 0
            if np.mean(covariances.max(axis=1) < _WHITE_CORRELATION * own) > 0.5:
                found += free_places(term.amplitude)
    return found
