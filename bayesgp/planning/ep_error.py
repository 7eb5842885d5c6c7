"""How far expectation propagation is from the exact posterior, measured with exact draws of f.

The exact evidence is EP's times the mean of w (see `ep_gaussian`). Only the change of that mean
with θ can move θ's posterior.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.exact_draws import BY_CHAIN, ExactDraws, exact_draws, log_weights_at
from bayesgp.inference.result import normalised
from bayesgp.likelihoods.ep.loop import Propagated
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.ep_gaussian import MOST_EXACT_ROWS, EPGaussian, Patch
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.tolerance import NEGLIGIBLE, Error

#: Exact draws are made at this many θ, and the evidence is followed from each towards so many more.
_PLACES, _DIRECTIONS = 3, 2
#: It is followed for this share of the way, so that the same draws still serve.
_SHARE = 0.05
#: A total's error is measured at the ends of its 95% interval.
_ENDS = [0.025, 0.975]


class EPError(NamedTuple):
    """What was measured, and how. The first two fields are those of `Error`."""

    hyperparameters: float
    predictions: float
    method: str
    #: How many rows were treated exactly, and how many have approximate sites.
    rows: int
    out_of: int
    #: The share of the typical draws of θ at which the sweeps did not converge.
    unconverged: float
    #: How far the ends of the interval for the total of μ over those rows move, in its sds.
    totals: float = 0.0
    #: Whether predictions and draws of f come from exact draws, and so lack these errors.
    is_corrected: bool = False

    @property
    def error(self) -> Error:
        """The two errors that are left."""
        of_f = 0.0 if self.is_corrected else max(self.predictions, self.totals)
        return Error(self.hyperparameters, of_f)


def measure_ep(
    marginal: MarginalLikelihood, thetas: Array, workers_for: Callable[[int], Workers]
) -> EPError | None:
    """The error at these draws from the posterior; None if every site is exact."""
    likelihood = marginal.likelihood
    if not (isinstance(likelihood, Propagated) and likelihood.rows.size):
        return None
    places = np.unique(evenly_spaced(len(thetas), _PLACES))

    def measure_at(place: int) -> _Found:
        others = thetas.take(place + 1 + np.arange(_DIRECTIONS), axis=0, mode="wrap")
        with np.errstate(all="ignore"):
            return _measure(marginal, thetas[place], others, np.random.default_rng(place))

    def converges(theta: Array) -> bool:
        return bool(np.all(marginal.sites(theta[None]).have_converged))

    with workers_for(marginal.solver.task_bytes).running(marginal.solver.name) as workers:
        found = list(workers.map(measure_at, places, "Checking EP"))
        unconverged = 1 - np.mean(list(workers.map(converges, thetas)))
    squares = np.mean([each.squares for each in found], axis=0)
    of_theta, of_f, of_total = np.nan_to_num(
        np.sqrt(np.maximum(squares, 0)), nan=1e9, posinf=1e9
    ).tolist()
    methods = [each.method for each in found]
    method = BY_CHAIN if BY_CHAIN in methods else methods[0]
    rows = found[0].rows, len(likelihood.rows)
    matters = max(of_f, of_total) > NEGLIGIBLE.predictions
    is_corrected = bool(matters and len(likelihood.data.y) <= MOST_EXACT_ROWS and not unconverged)
    return EPError(of_theta, of_f, method, *rows, float(unconverged), of_total, is_corrected)


class _Found(NamedTuple):
    #: The squares of the three errors, less what Monte Carlo error adds: they can be below 0.
    squares: tuple[float, float, float]
    method: str
    rows: int


def _measure(
    marginal: MarginalLikelihood, theta: Array, others: Array, rng: np.random.Generator
) -> _Found:
    here = EPGaussian(marginal, theta)
    among, coverage = here.clusters()
    patch = Patch(here, among)
    draws = exact_draws(patch.log_factors, root := _smooth_root(patch.covariance), rng)
    log_w = log_weights_at(patch.log_factors, offsets := draws.z @ root.T)

    def change_towards(other: Array) -> Array:
        """In the log of the mean of w: the same z at the other θ gives nearly the same noise."""
        is_positive = (theta > 0) & (other > 0)
        step = np.where(
            is_positive, theta * ((other / theta) ** _SHARE - 1), _SHARE * (other - theta)
        )
        there = Patch(EPGaussian(marginal, theta + step), among)
        ratios = log_weights_at(there.log_factors, draws.z @ _smooth_root(there.covariance)) - log_w
        terms = np.where(np.isfinite(log_w), draws.log_weights + ratios, -np.inf).reshape(2, -1)
        return logsumexp(terms, axis=1) - logsumexp(draws.log_weights.reshape(2, -1), axis=1)

    # The product of the halves' estimates has no bias from noise. Two draws differ by √2 sds.
    changes = [
        change_towards(other) / _SHARE / coverage for other in others if (other != theta).any()
    ]
    of_evidence = np.mean([first * second / 2 for first, second in changes]) if changes else 0.0
    of_ep = rng.standard_normal(offsets.shape) @ root if draws.method == BY_CHAIN else offsets
    link, rows = marginal.likelihood.observation_model.link, here.likelihood.rows[among]
    is_of_y = rows < len(marginal.data.y)
    shares = 1 / marginal.solver.process.outputs.sizes_at(marginal.data.X[rows[is_of_y]])
    curves = (link.inverse((patch.mean + each)[:, is_of_y]) for each in (offsets, of_ep))
    totals = ((mu * shares).sum(axis=1) for mu in curves)
    of_f = _squared_error_of_f(draws, offsets / patch.sd), _squared_error_of_total(draws, *totals)
    return _Found((of_evidence, *of_f), draws.method, len(among))


def _smooth_root(covariance: Array) -> Array:
    """The symmetric square root, which unlike a pivoted one changes smoothly with θ."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


def _squared_error_of_total(draws: ExactDraws, exact: Array, of_ep: Array) -> float:
    """At the worse end of its interval, from a total's values under the exact draws and EP's."""
    errors = []
    for log_weights, ours, theirs in np.reshape(
        [draws.log_weights, exact, of_ep], (3, 2, -1)
    ).swapaxes(0, 1):
        ends = np.quantile(ours, _ENDS, weights=normalised(log_weights), method="inverted_cdf")
        gaps = ends - np.quantile(theirs, _ENDS, method="inverted_cdf")
        errors.append(4 * gaps / (np.ptp(ends) or 1))  # the interval is four sds wide
    return float(np.max(errors[0] * errors[1]))


def _squared_error_of_f(draws: ExactDraws, standardised: Array) -> float:
    """2 KL between the exact and EP's means and variances, at the worst tenth of the rows."""
    errors = []
    for log_weights, values in zip(
        *(np.split(a, 2) for a in (draws.log_weights, standardised)), strict=True
    ):
        weights = normalised(log_weights)
        mean, square = weights @ values, weights @ values**2
        if (
            draws.method != BY_CHAIN
        ):  # without their weights the draws are EP's, with the same noise
            mean, square = mean - values.mean(axis=0), square / np.mean(values**2, axis=0)
        errors.append(np.array([mean, np.log(square - mean**2) / np.sqrt(2)]))

    def worst(error: Array) -> float:
        return np.sort((error**2).sum(axis=0))[-(error.shape[1] // 10 or 1) :].mean()

    # Half their difference is pure noise, of the same size as that in their mean.
    return worst((errors[0] + errors[1]) / 2) - worst((errors[0] - errors[1]) / 2)
