"""Finds detail that a pilot's few rows took for noise, and which all the rows would fit.

Under the right model, leave-one-out residuals cancel within any run of neighbouring rows. Where
they add up instead, the length of those runs is a lengthscale to try.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtrc

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.kernels.bound import Leaf
from bayesgp.kernels.evaluate import correlation_spacings
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.settings import free_places
from bayesgp.process.process import Process

#: The chance of a needless start, which costs only time.
_FALSE_ALARM = 0.02
_LEAST_RUNS = 8


def starts_at_missed_detail(marginal: MarginalLikelihood, theta: Array) -> list[Array]:
    """θ with shorter lengthscales, if its residuals call for them."""
    process, X = marginal.solver.process, marginal.data.X
    if not (trials := list(_runs(process, X))):
        return []
    conditional = marginal.condition(theta[None])
    [errors], sds = conditional.left_out_errors(np.atleast_2d(conditional.batch.sites.values))
    z = errors / sds
    p_values = [
        chdtrc(len(runs), np.sum(z[runs].sum(axis=1) ** 2) / (runs.shape[1] * np.mean(z**2)))
        for _, runs in trials
    ]
    if not min(p_values) * len(trials) < _FALSE_ALARM:
        return []
    (columns, runs), start = trials[np.argmin(p_values)], theta.copy()
    for column in columns:
        scales = _lengthscales(process, column)
        shortest, own = (
            min(scales, key=theta.__getitem__),
            X[runs[evenly_spaced(len(runs), _LEAST_RUNS)]],
        )
        # A lengthscale may be in logs or kilometres, so the kernel says how far it now reaches.
        reach = correlation_spacings(
            scales[shortest], theta, own[:, 0], column, np.ptp(X[:, column]), drop=0.5
        )
        start[shortest] *= np.median(np.ptp(own[..., column], axis=1) / reach) or 1
    return [start] if (start < theta).any() else []


def _runs(process: Process, X: Array) -> Iterator[tuple[list[int], Array]]:
    """Columns, and runs of rows that are neighbours in them, as (runs, length) for each length."""
    columns = [k for k in range(X.shape[1]) if _lengthscales(process, k)]
    shuffled = np.random.default_rng(0).permutation(len(X))  # a file's order must not settle ties
    orders = [([k], np.argsort(X[shuffled, k], kind="stable")) for k in columns]
    if len(columns) > 1:
        orders.append((columns, KDTree(process.points(X[shuffled], columns), leafsize=1).indices))
    for own, order in orders:
        for length in 2 ** np.arange(1, int(np.log2(len(X) / _LEAST_RUNS)) + 1):
            yield own, shuffled[order[: len(X) // length * length]].reshape(-1, length)


def _lengthscales(process: Process, column: int) -> dict[int, Leaf]:
    """The places in θ of the free lengthscales along a column. A cycle's is no distance."""
    leaves: dict[int, Leaf] = {}
    for leaf in process.leaves:
        if column in leaf.formula.on and leaf.setting_for("period") is None:
            own = leaf.setting_for("lengthscale")
            own = own[leaf.formula.on.index(column)] if isinstance(own, tuple) else own
            leaves |= dict.fromkeys(free_places(own), leaf)
    return leaves
