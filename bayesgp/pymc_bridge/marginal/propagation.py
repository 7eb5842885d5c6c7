"""Expectation propagation, for a prior and a likelihood that come from the user's graph.

The Ops take (settings, mean, variance, *covariance, y). `settings` holds the likelihood's own
hyperparameters, and `covariance` is as for `NormalDensity`. `variance` is added to the diagonal of
K, so that f includes any noise: a censored row's likelihood is then a sharp step.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph import Apply

from bayesgp.base.arrays import Array, Tensor
from bayesgp.likelihoods.ep.loop import Propagated
from bayesgp.likelihoods.marginal import warn_if_unconverged
from bayesgp.pymc_bridge.dense_op import NormalDensity, left_out
from bayesgp.pymc_bridge.ops import LeadingGradients, SolverOp
from bayesgp.solvers.base import Gradients
from bayesgp.solvers.sites import Sites


class GivenPrior(NamedTuple):
    """f ~ N(mean, K + diag(variance)) at the rows, with K as a stack of one upper triangle."""

    mean: Array
    variance: Array
    K: Array

    def given_others(self, values: Array, variances: Array) -> tuple[Array, Array]:
        """The mean and variance of f at each row, given the other rows' Gaussian sites."""
        errors, totals = left_out(self.K, values - self.mean, self.variance + variances)
        return values - errors, totals - variances

    def cavities(self, thetas: Array, sites: Sites, rows: Array) -> tuple[Array, Array]:
        """`given_others` at some rows and as a batch of one, which is how EP asks."""
        means, variances = self.given_others(sites.values[0], sites.variances[0])
        return means[None, rows], variances[None, rows]


class PropagatedDensity(LeadingGradients):
    """EP's log p(y), and its gradients in the first four inputs."""

    __props__ = ("normal", "likelihood", "with_gradient")
    differentiated = 4

    def __init__(
        self, normal: NormalDensity, likelihood: Propagated, with_gradient: bool = True
    ) -> None:
        self.normal, self.likelihood = normal.switched(with_gradient), likelihood
        self.with_gradient = with_gradient

    def value_and_gradients(self, *inputs: Array) -> list[Any]:
        settings, mean, variance, *covariance, y = inputs
        likelihood, K = of_other_y(self.likelihood, y), self.normal.upper(len(y), *covariance)
        sites, pullback = likelihood.sites_with_pullback(
            settings[None], GivenPrior(mean, variance, K)
        )
        [values], [variances], [log_normaliser] = sites[:3]  # type: ignore[misc]
        # Tuning tries absurd values, which deserve no warning. After it, NUTS reports a divergence.
        if log_normaliser == -np.inf or not np.all(sites.have_converged):
            return [-np.inf]
        # At EP's fixed point the sites can be held as they are (R&W eq. 5.27).
        value, *gradients = self.normal.evaluate(K, values - mean, variance + variances, covariance)
        if not gradients:
            return [value + log_normaliser]
        in_settings, (in_residual, *others) = pullback(0, Gradients(value, settings)), gradients
        return [value + log_normaliser, in_settings, -in_residual, *others]


class PropagatedSites(SolverOp):
    """The values and the variances of the Gaussian sites that stand for y."""

    __props__ = ("normal", "likelihood")

    def __init__(self, normal: NormalDensity, likelihood: Propagated) -> None:
        self.normal, self.likelihood = normal, likelihood

    def make_node(self, *inputs: Tensor) -> Apply:
        doubles = [given.astype("float64") for given in inputs]
        return Apply(self, doubles, [doubles[1].type(), doubles[1].type()])

    def results(self, *inputs: Array) -> list[Array]:
        settings, mean, variance, *covariance, y = inputs
        likelihood, K = of_other_y(self.likelihood, y), self.normal.upper(len(y), *covariance)
        sites, _ = likelihood.sites_with_pullback(settings[None], GivenPrior(mean, variance, K))
        warn_if_unconverged(sites, likelihood)
        return [sites.values[0], sites.variances[0]]


class DrawGivenF(SolverOp):
    """(settings, f, a seed) ↦ a draw of y."""

    __props__ = ("likelihood",)

    def __init__(self, likelihood: Propagated) -> None:
        self.likelihood = likelihood

    def make_node(self, settings: Tensor, f: Tensor, seed: Tensor) -> Apply:
        y = f.type.clone(dtype=self.likelihood.observation_model.dtype)()
        return Apply(self, [settings, f, seed], [y])

    def results(self, *inputs: Array) -> list[Array]:
        (settings, f, seed), likelihood = inputs, self.likelihood
        if len(f) != len(likelihood.data.y):
            likelihood = of_other_y(likelihood, np.zeros(len(f)))
        [y] = likelihood.simulate(settings, f[None], np.zeros(1), np.random.default_rng(int(seed)))
        return [y.astype(likelihood.observation_model.dtype)]


def of_other_y(likelihood: Propagated, y: Array) -> Propagated:
    """The likelihood of this y, which `pm.set_data` or `pm.observe` may have put in its place."""
    latest = likelihood.latest.get(of_other_y, likelihood)
    if np.array_equal(y, latest.data.y):
        return latest
    data = likelihood.data
    if len(y) != len(data.y):
        if varying := [name for name, values in data.row_data.items() if np.ptp(values)]:
            raise ValueError(
                f"the likelihood has its {varying[0]} for {len(data.y):,} rows, and there are "
                f"{len(y):,} now: for other rows, build the model again"
            )
        data = replace(data.take(np.zeros(len(y), int)), labels=pd.RangeIndex(len(y)))
    likelihood.latest[of_other_y] = found = likelihood.of_rows(replace(data, y=y.copy()))
    assert isinstance(found, Propagated)
    return found
