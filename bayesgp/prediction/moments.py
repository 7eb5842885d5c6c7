"""Moments, intervals and densities of the posterior, averaged over the hyperparameters."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.base.arguments import check_choice, check_count, check_flag, check_probability
from bayesgp.base.arrays import Array, blocks
from bayesgp.base.errors import warn
from bayesgp.data.classes import OrderedSchema
from bayesgp.data.schema import Data
from bayesgp.likelihoods.linked import Linked
from bayesgp.likelihoods.predictive import Mixture
from bayesgp.likelihoods.row_data import given_row_data
from bayesgp.parameters.given import check_hyperparameter, in_unit
from bayesgp.parameters.support import REAL
from bayesgp.prediction.columns import Question, columns_for, notes_on
from bayesgp.prediction.many import predict_each
from bayesgp.prediction.new_rows import read_rows
from bayesgp.process.outputs import Outputs
from bayesgp.process.quantity import Component, Derivative, Quantity, quantity_of
from bayesgp.runtime.settings import standard_settings
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import PosteriorOfF
from bayesgp.trace.distinct import for_each_distinct
from bayesgp.trace.groups import MOST_POINTWISE_ROWS, pointwise_rows
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior

_LEAST_DRAWS = 100
#: draws="auto" spends about this many draws × sites².
_DRAW_BUDGET = 10**7
#: It takes fewer than the least, down to this many, if they would cost more than so many seconds.
_FEW_DRAWS, _CONDITIONING_SECONDS = 30, 40
#: How many draws × rows are held at once, and how many one task summarises.
_HELD_ENTRIES = 2**22
_TASK_ENTRIES = 2**17
_ERROR_BATCHES = 20
_FEW_ROWS = 4
#: Where each probability is an integral, a task takes this many times fewer rows.
_INTEGRAL_COST = 16


@standard_settings
def predict(
    idata: xr.DataTree,
    X: Any = None,
    *,
    y: Any = None,
    ci_prob: float | None = None,
    draws: int | str = "auto",
    component: Component = None,
    derivative: Derivative = None,
    center: bool = False,
    above: float | None = None,
    noise_sd: Any = None,
    row_data: Any = None,
    cores: int | None = None,
) -> xr.Dataset:
    """The posterior of the function f and of a new observation y, at each row of X.

    The distribution is the mixture of the Gaussians (R&W eq. 2.25–2.26) that the hyperparameter
    draws give. Its moments, quantiles and density are computed, not simulated; except that where
    EP's error matters, the mixture also runs over exact draws of f, with fixed seeds.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`.
    X : array, Series or DataFrame, optional
        By default the training inputs. A frame's columns are matched by name.
    y : array, optional
        Observations at X, to score.
    ci_prob : float, optional
        The mass of the equal-tailed intervals; by default ArviZ's `stats.ci_prob`.
    draws : "auto", "all" or int
        How many evenly spaced draws to use. "auto" takes all of them up to about 50 training rows,
        then fewer, down to 100; or to 30, where each takes a second. Under a likelihood other than
        `Censored` it takes at most 100.
    component : str or list of str, optional
        The name of a term of the kernel, or "mean", to predict in place of f; a list adds them up.
    derivative : column name or position, or True with one input
        Predict ∂f/∂x, in y's units for each unit of x, or per day for dates.
    center : bool
        Subtract the component's own average over the training rows, or over each output's. Terms
        can trade a level, and this takes that uncertainty out of each.
    above : float, optional
        Adds `p_above`, the probability that the curve exceeds this value, in y's units. For a
        component or a derivative, it is on the model's scale.
    noise_sd : array or number, optional
        Under `KnownNoise`, the error bars of the new rows.
    row_data : dict, optional
        Under a `likelihood`, what it needs about the new rows, such as `{"exposure": [...]}`.
        If the model named a column, it is read from X. If it was one number, that carries on.
    cores : int, optional
        The number of threads, as in `fit`. The result does not depend on it.

    Returns
    -------
    xarray.Dataset
        Over `row`, in y's units: `f_mean`, `f_sd`, `f_lower`, `f_upper`, the same for `y_`,
        `log_density` when y is given, and `y_median`. The attribute `f_mean_mcse` is the largest
        Monte Carlo error of `f_mean`. A component, a derivative, and new rows that lack their
        error bars or row data have no `y_` values. Under Student-t noise `y_sd` can be infinite.
        Dates with a time zone are in UTC, and in their own zone under `<name>_local`.

        Under a `transform` or a link, f is on the model's scale, and `mu_mean`, `mu_sd`,
        `mu_lower`, `mu_upper` and `mu_median` describe it in y's terms: as a median curve, a rate
        for each unit of exposure, or a probability. The intervals of a count are whole numbers.
        Under a log, a mean or an sd is NaN where a few draws dominate it. The attribute `missing`
        says so, and gives the reason for anything else that is absent.

        For many series, each row of X goes to the series that it labels, or else to all. Each has
        its own scale for f, so the result has only the `y_` and `mu_` values.

    Examples
    --------
    >>> forecast = bg.predict(idata, [2.0, 12.0], ci_prob=0.95)
    >>> bool(forecast.f_sd[1] > forecast.f_sd[0])
    True
    """
    ci_prob, is_f = interval_mass(ci_prob), component is None and derivative is None and not center
    if is_f and (many := Many.of(idata)):
        by_row = {"y": y, "noise_sd": noise_sd, "row_data": row_data}
        of_one = partial(predict, ci_prob=ci_prob, draws=draws, above=above)
        return predict_each(of_one, many, X, by_row, cores)
    posterior = Posterior.of(idata)
    quantity = quantity_of(posterior.process, component, derivative)
    row_data = given_row_data(posterior.structure.observation_model, row_data, noise_sd)
    if check_flag("center", center) and (y is not None or row_data):
        raise ValueError("a centred function is never observed: leave out y and noise_sd")
    rows = read_rows(posterior, quantity, X, y, row_data)
    if above is not None:
        if isinstance(rows.schema, OrderedSchema):
            raise ValueError("ordered classes have no curve to exceed: add up p_class_* instead")
        above = in_unit(
            "above", check_hyperparameter("above", above, REAL), rows.schema.target_unit
        )
    question = Question(quantity, ci_prob, bool(center), is_scored=y is not None, above=above)
    found = summaries(posterior, rows, question, draws, cores)
    if count := np.isnan(found.get("mu_mean", 0)).sum().item():
        warn(
            f"mu_mean is NaN in {count:,} row(s), where a few draws dominate it so that it may be "
            "infinite: use the median there, and mind that a sum skips them"
        )
    return found


def summaries(
    posterior: Posterior, rows: Data, question: Question, draws: int | str, cores: int | None = None
) -> xr.Dataset:
    """The result of `predict`, for rows that have been read."""
    quantity, model = question.quantity, posterior.structure.observation_model
    thetas = posterior.spaced(_draw_count(posterior, draws))
    distinct, which, counts = np.unique(thetas, axis=0, return_inverse=True, return_counts=True)
    strata = 1 if question.is_centred else posterior.strata
    of_parts, weights = _by_stratum(distinct, counts, strata)
    to_error = np.repeat(_error_contrasts(which), strata, axis=1) / strata

    def summarise(task: tuple[Data, Array]) -> dict[str, Array]:
        means = task[1][0]
        columns = columns_for(question, posterior.marginal, of_parts, weights, *task)
        return columns | {"error": np.linalg.norm(to_error @ (means - weights @ means), axis=0)}

    pieces: list[dict[str, Array]] = []
    moments = _centred_moments if question.is_centred else _moments
    with posterior.workers(cores) as workers:
        # Each block conditions afresh, which costs more the more training rows there are.
        entries = _HELD_ENTRIES * (4 if len(posterior.data.y) > MOST_POINTWISE_ROWS else 1)
        task_entries = _TASK_ENTRIES // (_INTEGRAL_COST if isinstance(model, Linked) else 1)
        for held in map(rows.take, blocks(len(rows.X), entries // len(weights))):
            found = moments(posterior, quantity, distinct, held.X, workers)
            parts = blocks(len(held.X), task_entries // len(weights))
            tasks = [(held.take(part), found[..., part]) for part in parts]
            pieces += workers.map(summarise, tasks, in_parallel=len(tasks) > 1)
    columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    attrs: dict[str, Any] = {"ci_prob": question.ci_prob, "draws": len(thetas)}
    attrs["f_mean_mcse"] = float(columns.pop("error").max())
    return xr.Dataset(
        {name: ("row", values) for name, values in columns.items()},
        {"row": rows.labels.to_flat_index().rename(None)}
        | rows.coordinates(taken=[*columns, "log_density"]),
        attrs | notes_on(columns, question, model, rows) | quantity.attrs,
    )


class WeightPosterior(NamedTuple):
    mean: xr.DataArray
    covariance: xr.DataArray


@standard_settings
def weight_posterior(idata: xr.DataTree) -> WeightPosterior:
    """The mean and covariance of a linear model's weights, or of a GP's mean coefficients.

    With fixed hyperparameters these are w̄ = σ⁻² A⁻¹ Φᵀy and A⁻¹, where A = σ⁻² ΦᵀΦ + Σp⁻¹
    (R&W eq. 2.8). Otherwise they are the moments of the mixture over the draws.

    Examples
    --------
    >>> line = bg.fit(bg.LinearModel(x, y), "map", progressbar=False)
    >>> mean, covariance = bg.weight_posterior(line)
    >>> mean.feature.values.tolist()
    ['intercept', 'x']
    """
    posterior = Posterior.of(idata)
    process = posterior.process
    if process.linear.width == 0:
        raise ValueError("this model has a fixed mean, and so no weights")
    means = np.empty((len(posterior.thetas), process.linear.width))

    def total_covariance(conditional: PosteriorOfF, covered: Array, member: Array) -> Array:
        mean, root = conditional.weights()
        means[covered] = mean[member]
        return np.tensordot(np.bincount(member), root @ root.mT, axes=1)

    marginal = posterior.marginal.ready()  # as for the trace's weights, EP is not corrected
    with posterior.workers() as workers:
        batches = marginal.condition, marginal.solver.batch_size, posterior.thetas
        within = sum(for_each_distinct(*batches, total_covariance, workers))
    deviations = means - means.mean(axis=0)
    covariance = (within + deviations.T @ deviations) / len(means)
    matrix, shift = process.to_raw_weights
    dim, names = process.weights_dim, process.weight_names
    return WeightPosterior(
        xr.DataArray(matrix @ means.mean(axis=0) + shift, {dim: names}),
        xr.DataArray(matrix @ covariance @ matrix.T, {dim: names, f"{dim}_2": names}),
    )


def predictive_mixture(posterior: Posterior, rows: Data) -> Mixture:
    """The distribution of a new y at each of a modest number of rows, over a few draws of θ."""
    thetas, counts = np.unique(posterior.spaced(_LEAST_DRAWS), axis=0, return_counts=True)
    with posterior.workers() as workers:
        moments = _moments(posterior, quantity_of(posterior.process), thetas, rows.X, workers)
    thetas, weights = _by_stratum(thetas, counts, posterior.strata)
    return Mixture(weights, posterior.marginal.predictive(thetas, rows, *moments[:2]))


def _by_stratum(thetas: Array, counts: Array, strata: int) -> tuple[Array, Array]:
    """θ and the weight of each part of the mixture, from the distinct θ and their counts."""
    return np.repeat(thetas, strata, axis=0), np.repeat(counts / counts.sum() / strata, strata)


def interval_mass(ci_prob: float | None) -> float:
    """The user's `ci_prob`, checked; by default ArviZ's."""
    from arviz_base import rcParams

    return check_probability("ci_prob", rcParams["stats.ci_prob"] if ci_prob is None else ci_prob)


def _draw_count(posterior: Posterior, draws: int | str) -> int:
    available = len(posterior.thetas)
    if not isinstance(draws, str):
        return min(check_count("draws", draws), available)
    check_choice("draws, unless it is a number,", draws, ["auto", "all"])
    solver = posterior.marginal.solver
    least = int(
        np.clip(_CONDITIONING_SECONDS / max(solver.seconds, 1e-9), _FEW_DRAWS, _LEAST_DRAWS)
    )
    affordable = max(_DRAW_BUDGET // len(solver.baseline.rows) ** 2, least)
    most = (
        _LEAST_DRAWS if posterior.is_corrected else posterior.structure.observation_model.most_draws
    )
    affordable = min(affordable, most or affordable)
    return available if draws == "all" else min(affordable, available)


def _moments(
    posterior: Posterior, quantity: Quantity, thetas: Array, X: Array, workers: Workers
) -> Array:
    """`PosteriorOfF.mixture` at all these θ, with a column for each row of X."""
    strata, kinds = posterior.strata, 4 if posterior.is_corrected else 2
    found = np.empty((kinds, len(thetas), strata, len(X)))

    def store(conditional: PosteriorOfF, covered: Array, member: Array) -> None:
        parts = conditional.mixture(X, quantity, strata)
        found[:, covered] = parts.reshape(kinds, -1, strata, len(X))[:, member]

    list(posterior.for_each_distinct(thetas, store, workers, len(X) <= _FEW_ROWS))
    return found.reshape(kinds, -1, len(X))


def _centred_moments(
    posterior: Posterior, quantity: Quantity, thetas: Array, X: Array, workers: Workers
) -> Array:
    """Means and variances, less the average over the training rows of the same output."""
    found, outputs = np.empty((2, len(thetas), len(X))), posterior.process.outputs
    apart = outputs if set(outputs.columns) <= quantity.columns else Outputs()
    wanted, known = map(apart.codes, (X, posterior.data.X))
    parts = [(np.flatnonzero(wanted == k), posterior.data.X[known == k]) for k in set(wanted)]
    parts = [(rows, anchors[pointwise_rows(len(anchors))]) for rows, anchors in parts]

    def store(conditional: PosteriorOfF, covered: Array, member: Array) -> None:
        for rows, anchors in parts:
            moments = conditional.centred_moments(X[rows], anchors, quantity, len(thetas))
            found[:, covered[:, None], rows] = [each[member] for each in moments]

    list(posterior.for_each_distinct(thetas, store, workers, False))
    return found


def _error_contrasts(which: Array) -> Array:
    """A matrix whose product with centred values has their mean's Monte Carlo error as its norm.

    It takes the means of consecutive batches of draws, which allows for autocorrelation.
    """
    batches = np.array_split(which, min(_ERROR_BATCHES, len(which)))
    shares = [np.bincount(batch, minlength=which.max() + 1) / len(batch) for batch in batches]
    return np.array(shares) / np.sqrt(max(len(batches) * (len(batches) - 1), 1))
