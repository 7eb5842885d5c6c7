"""The groups that follow from each draw of the hyperparameters: weights and leave-one-out terms."""

from functools import partial

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.data.schema import Data
from bayesgp.inference.methods import Options
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.process.process import Process
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Conditional
from bayesgp.trace.distinct import for_each_distinct
from bayesgp.trace.groups import group, pointwise_draws, pointwise_rows


def derived_groups(
    marginal: MarginalLikelihood,
    thetas: Array,
    options: Options,
    predictive: bool,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """Draws of the linear part's weights, and the leave-one-out groups if `predictive` is true.

    `thetas` has shape (chain, draw, entry). Each distinct draw is factorised once.
    """
    process, data, (chains, draws, size) = marginal.solver.process, marginal.data, thetas.shape
    rows, is_map = pointwise_rows(len(data.y)), options.method == "map"
    replicates = min(options.draws, max(pointwise_draws(len(data.y)) // chains, 1))
    kept = evenly_spaced(draws, min(draws, replicates))
    # Where each draw's leave-one-out moments go, or -1 if they are not wanted.
    place = np.full((chains, draws), -1)
    if predictive:
        place[:, kept] = np.arange(chains * len(kept)).reshape(chains, -1)
    mean, variance = np.empty((2, place.max() + 1, len(rows)))
    # Standard normal for now; a MAP fit keeps its weights at their mode.
    weights = rng.standard_normal((chains * draws, process.linear.width)) * (not is_map)

    def fill(among: Array, conditional: Conditional, covered: Array, member: Array) -> None:
        covered = among[covered]
        for k, (centre, root) in enumerate(zip(*conditional.weights(), strict=True)):
            own = covered[member == k]
            weights[own] = centre + weights[own] @ root.T
        if (wanted := place.flat[covered] >= 0).any():
            f_mean, f_variance = conditional.leave_one_out(rows)
            target, source = place.flat[covered[wanted]], member[wanted]
            mean[target], variance[target] = f_mean[source], f_variance[source]

    # Apart, so that no batch works out leave-one-out terms for draws that will not keep them.
    flat = thetas.reshape(chains * draws, size)
    which = np.unique(flat, axis=0, return_inverse=True)[1]
    has_terms = np.isin(which, which[place.ravel() >= 0])
    for title, chosen in [
        ("Leaving one out", has_terms),
        ("Weights", ~has_terms & bool(weights.size)),
    ]:
        if (among := np.flatnonzero(chosen)).size:
            batch_size, compute = marginal.solver.batch_size, partial(fill, among)
            list(
                for_each_distinct(
                    marginal.condition, batch_size, flat[among], compute, workers, title
                )
            )
    weight_group = _weight_group(process, weights.reshape(chains, draws, process.linear.width))
    if not predictive:
        return weight_group, {}
    # The row that is left out gets an error of its own, and so does not keep its latent weight.
    settings = thetas[:, kept].reshape(len(mean), size)
    left_out = marginal.predictive(settings, data.take(rows), mean, variance)
    terms = left_out.log_density(data.y[rows]).reshape(chains, len(kept), -1)
    drawn = left_out.draw(rng, (chains * replicates, len(rows))).reshape(chains, replicates, -1)
    return weight_group, {
        "log_likelihood": _pointwise_group(terms, data, rows, kept),
        "posterior_predictive": _pointwise_group(
            drawn, data, rows, np.arange(replicates) if is_map else kept
        ),
    }


def _weight_group(process: Process, weights: Array) -> xr.Dataset:
    if process.linear.width == 0:
        return xr.Dataset()
    (matrix, shift), dim = process.to_raw_weights, process.weights_dim
    raw = {process.weights_name: ((dim,), weights @ matrix.T + shift)}
    return group(raw, weights.shape, {dim: process.weight_names})


def _pointwise_group(values: Array, data: Data, rows: Array, draws: Array) -> xr.Dataset:
    coords = {"draw": draws, "row": data.labels[rows].to_numpy()}
    return group({"y": (("row",), values)}, values.shape, coords, kind="leave-one-out")
