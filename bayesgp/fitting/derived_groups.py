"""The groups that follow from each draw of the hyperparameters: weights and leave-one-out terms."""

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array, column_sds, evenly_spaced
from bayesgp.data.schema import Data
from bayesgp.fitting.run import Run
from bayesgp.parameters.vector import ParameterVector
from bayesgp.process.process import Process
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Conditional
from bayesgp.trace.distinct import for_each_distinct
from bayesgp.trace.groups import group, pointwise_draws, pointwise_rows


def derived_groups(
    run: Run, vector: ParameterVector, predictive: bool, rng: np.random.Generator, workers: Workers
) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """Draws of the linear part's weights, and the leave-one-out groups if `predictive` is true."""
    marginal, process = run.marginal, run.marginal.solver.process
    thetas = run.thetas if run.weights is None else run.scored_thetas
    (chains, draws, size), width = thetas.shape, process.linear.width
    thetas, rows = thetas.reshape(chains * draws, size), pointwise_rows(len(marginal.data.y))
    kept = run.scored_positions if run.weights is None else range(draws)
    is_scored = np.tile(np.isin(range(draws), kept), chains) & predictive
    # A MAP fit keeps its weights at their mode.
    normals = rng.standard_normal((len(thetas), width)) * (run.strategy.sampler != "map")
    is_anchor = is_scored.copy()
    if wants_weights := run.weights is None and width > 0:
        is_anchor |= _anchors_of_weights(run, thetas, int(is_scored.sum()))
    points = thetas if is_anchor.all() or not wants_weights else vector.unconstrain(thetas)
    weights = _Weights(points, is_anchor, normals) if wants_weights else None
    left_out, places = np.empty((2, is_scored.sum(), len(rows))), np.cumsum(is_scored) - 1

    def visit(among: Array, title: str) -> None:
        def fill(conditional: Conditional, covered: Array, members: Array) -> None:
            if weights is not None:
                weights.add(among[covered], members, *conditional.weights())
            if is_scored[among[0]]:
                found = np.array(conditional.leave_one_out(rows))
                left_out[:, places[among[covered]]] = found[:, members]

        size = marginal.solver.batch_size
        list(for_each_distinct(marginal.condition, size, thetas[among], fill, workers, title))

    # Apart, so that no batch works out leave-one-out terms for draws that will not keep them.
    for among, title in [(is_scored, "Leaving one out"), (is_anchor & ~is_scored, "Weights")]:
        if among.any():
            visit(np.flatnonzero(among), title)
    drawn = run.weights if weights is None else weights.draws().reshape(chains, draws, width)
    pointwise = _left_out_groups(run, left_out, rng) if predictive else {}
    return xr.Dataset() if drawn is None else _weight_group(process, drawn), pointwise


def _anchors_of_weights(run: Run, thetas: Array, known: int) -> Array:
    """The draws that need exact moments of the weights, if so many others have them already."""
    count, is_anchor = run.strategy.factorised_draws, np.zeros(len(thetas), bool)
    if count >= len(thetas) or not thetas.size:
        return ~is_anchor
    # Fewer than would be scored are enough to show a trend in θ.
    count = min(count // 4 + 2 * thetas.shape[1], len(thetas))
    is_anchor[evenly_spaced(len(thetas), count)] = known < count
    if run.marginal.solver.process.linear.width > 1:
        # A slope is suddenly uncertain where the kernel can stand in for it.
        is_anchor[thetas.argmin(axis=0)] = is_anchor[thetas.argmax(axis=0)] = True
    return is_anchor


class _Weights:
    """A draw of the weights at each point, from their exact moments at those that are anchors.

    Any other point takes the moments of its nearest anchor, moved along the linear trend that the
    means and the log sds show over all the anchors. Threads may add different anchors at once.
    """

    def __init__(self, points: Array, is_anchor: Array, normals: Array) -> None:
        self._anchors, self._nearest = np.flatnonzero(is_anchor), np.arange(len(points))
        self._points, self._normals = points, normals
        if not is_anchor.all():
            self._points = (points - points[is_anchor].mean(axis=0)) / column_sds(points)
            found = KDTree(self._points[is_anchor]).query(self._points[~is_anchor])[1]
            self._nearest[~is_anchor] = self._anchors[found]
        self._means, self._sds, self._errors = np.empty((3, *normals.shape))

    def add(self, anchors: Array, members: Array, means: Array, roots: Array) -> None:
        """Take each anchor's moments, which are at its place `members` in `means` and `roots`."""
        self._means[anchors], self._sds[anchors] = (
            means[members],
            np.linalg.norm(roots, axis=2)[members],
        )
        member_at = np.full(len(self._nearest), -1)
        member_at[anchors] = members
        served = np.flatnonzero((member_at := member_at[self._nearest]) >= 0)
        for member, root in enumerate(roots):
            own = served[member_at[served] == member]
            self._errors[own] = self._normals[own] @ root.T

    def draws(self) -> Array:
        """The draws, of shape (points, weights), once every anchor has been added."""
        if len(self._anchors) == len(self._points):
            return self._means + self._errors
        means, log_sds = self._means[self._anchors], np.log(self._sds[self._anchors])
        offsets = self._points - self._points[self._nearest]

        def change_in(values: Array) -> Array:
            centred = values - values.mean(axis=0)
            return offsets @ np.linalg.lstsq(self._points[self._anchors], centred, rcond=1e-3)[0]

        return (
            self._means[self._nearest]
            + change_in(means)
            + np.exp(change_in(log_sds)) * self._errors
        )


def _left_out_groups(run: Run, moments: Array, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """Build them from the leave-one-out moments of f. Only some likelihoods can replicate y."""
    marginal, options, data = run.marginal, run.strategy.options, run.marginal.data
    rows, kept, chains = pointwise_rows(len(data.y)), run.scored_positions, options.shape[0]
    # The row that is left out gets an error of its own, and so does not keep its latent weight.
    settings = np.concatenate(run.scored_thetas)
    left_out = marginal.predictive(settings, data.take(rows), *moments)
    terms = left_out.log_density(data.y[rows]).reshape(chains, len(kept), -1)
    groups = {"log_likelihood": _pointwise_group(terms, data, rows, kept)}
    if marginal.likelihood.observation_model.why_without("draws"):
        return groups
    if options.method == "map":
        kept = np.arange(min(options.draws, pointwise_draws(len(data.y))))
    drawn = left_out.draw(rng, (chains * len(kept), len(rows))).reshape(chains, len(kept), -1)
    return groups | {"posterior_predictive": _pointwise_group(drawn, data, rows, kept)}


def _weight_group(process: Process, weights: Array) -> xr.Dataset:
    if process.linear.width == 0:
        return xr.Dataset()
    (matrix, shift), dim = process.to_raw_weights, process.weights_dim
    raw = {process.weights_name: ((dim,), weights @ matrix.T + shift)}
    return group(raw, weights.shape, {dim: process.weight_names})


def _pointwise_group(values: Array, data: Data, rows: Array, draws: Array) -> xr.Dataset:
    coords = {"draw": draws, "row": data.labels[rows].to_numpy()}
    return group({"y": (("row",), values)}, values.shape, coords, kind="leave-one-out")
