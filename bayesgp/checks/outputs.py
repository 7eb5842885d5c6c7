"""Whether each of several outputs suits the kernel that they share.

By itself, one output is a GP with the same hyperparameters. So if the model is right, fitting
those to that output alone gains little: twice the gain in log likelihood is about χ².
"""

import numpy as np
from scipy import optimize, stats

from bayesgp.base.arrays import Array
from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import LEVEL
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.noise import StudentTNoise, WeightedNoise
from bayesgp.parameters.settings import free_places
from bayesgp.planning.choice import few_rows
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.dense import DenseSolver
from bayesgp.trace.posterior import Posterior

#: Alone, each positive hyperparameter may move by this many factors of e.
_REACH = 5.0
#: Lengthscales that differ by less than this factor predict much alike.
_LEAST_RATIO = 1.5
_DRAWS, _MOST_STEPS = 10, 30


def shared_lengthscales(posterior: Posterior, workers: Workers) -> Finding | None:
    """The finding on that; None unless there are outputs, and lengthscales to estimate."""
    process, outputs = posterior.process, posterior.process.outputs.factor
    scales = free_places(tuple(leaf.setting_for("lengthscale") for leaf in process.leaves))
    if outputs is None or not scales:
        return None
    codes, labels = outputs.codes(posterior.data.X), outputs.labels(process.schema)

    def alone(code: int) -> tuple[float, float]:
        return _gain_alone(posterior, np.flatnonzero(codes == code), scales)

    found = dict(zip(present := np.unique(codes), workers.map(alone, present), strict=True))
    worst = min(found, key=lambda code: found[code][0])
    p_value, ratio = min(found[worst][0] * len(found), 1.0), found[worst][1]
    if p_value >= LEVEL or abs(np.log(ratio)) < np.log(_LEAST_RATIO):
        return Finding("ok", "No output by itself calls for other lengthscales.")
    term = f"bg.Coregion({process.schema.names[outputs.column]!r}) * bg.Matern52()"
    return Finding(
        "fail",
        f"By itself, {labels[worst]!r} calls for a lengthscale {ratio:.2g} times the shared one.",
        f"Give each speed a term, as in the kernel {term} + {term}, or fit the outputs apart.",
        p_value,
    )


def _gain_alone(posterior: Posterior, rows: Array, scales: list[int]) -> tuple[float, float]:
    """The p-value of these rows' gain, and the largest factor by which a lengthscale moves."""
    most = few_rows(posterior.marginal.solver.fixed.are_iterated)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    data, noise = posterior.data.take(rows), posterior.structure.observation_model
    if isinstance(noise, StudentTNoise):  # each row keeps its typical weight
        weights = posterior.thetas[:, free_places(noise.weights)].mean(axis=0)
        likelihood = WeightedNoise(noise).given_weights(data, weights[rows])
    else:
        likelihood = posterior.marginal.likelihood.of_rows(data)
    solver = DenseSolver(posterior.process, data.X, likelihood.fixed_sites)
    marginal = MarginalLikelihood(solver, likelihood).ready()
    # The best of a few draws, so that the posterior's own spread is not taken for a misfit.
    start = max(
        posterior.spaced(_DRAWS), key=lambda theta: marginal.log_density(theta[None]).item()
    )
    [height], [slopes] = marginal.gradients(start[None])
    is_positive = [entry.support.is_positive for entry in posterior.parameters.hyperparameters]
    free = np.flatnonzero(is_positive & (slopes[: len(is_positive)] != 0))

    def at(logs: Array) -> Array:
        return start * np.exp(np.bincount(free, logs, len(start)))

    def loss(logs: Array) -> tuple[float, Array]:
        [value], [gradient] = marginal.gradients((theta := at(logs))[None])
        return height - value, -(gradient * theta)[free]

    if not free.size:
        return 1.0, 1.0
    best = optimize.minimize(
        loss,
        np.zeros(len(free)),
        jac=True,
        bounds=[(-_REACH, _REACH)] * len(free),
        options={"maxiter": _MOST_STEPS},
    )
    ratios = (at(best.x) / start)[scales]
    return stats.chi2.sf(-2 * best.fun, len(free)), ratios[np.abs(np.log(ratios)).argmax()]
