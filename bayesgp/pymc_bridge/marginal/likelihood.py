"""The data of a `Marginal` that are observed through one of our likelihoods."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.likelihoods.arguments import Observing
from bayesgp.likelihoods.censored import Censored
from bayesgp.likelihoods.ep.loop import Propagated
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.linked import Linked
from bayesgp.likelihoods.predictive import Distribution
from bayesgp.parameters.outside import GivenVariables
from bayesgp.parameters.priors import is_prior
from bayesgp.pymc_bridge.marginal.observations import Layout, Observations, TolerantNormal
from bayesgp.pymc_bridge.marginal.propagation import (
    DrawGivenF,
    PropagatedDensity,
    PropagatedSites,
    of_other_y,
)
from bayesgp.pymc_bridge.ops import draw_seed
from bayesgp.runtime.numpy_graph import evaluate


class PropagatedObservations(Observations):
    """y follows `likelihood`, given f. Its sites come from expectation propagation."""

    def __init__(
        self, gp: Any, layout: Layout, X: Any, y: Any, sigma: Any, jitter: Any, likelihood: Any
    ) -> None:
        _refuse_clashes(likelihood, sigma)
        self._given = likelihood
        super().__init__(gp, layout, X, y, 0.0 if sigma is None else sigma, jitter)

    def read_y(self, X: Any, y: Any) -> Tensor:
        variables = {
            name: value
            for name, value in vars(self._given).items()
            if isinstance(value, pt.TensorVariable) and not is_prior(value)
        }
        # EP's first sites need a number for each hyperparameter, and any fair one will do.
        numeric = replaced(self._given, **{n: _initial_value(n, v) for n, v in variables.items()})
        observing = Observing.of(numeric, 0.0 if isinstance(numeric, Censored) else None)
        model, is_symbolic = observing.model, isinstance(y, pt.TensorVariable)
        values = evaluate(y) if is_symbolic else y
        for name in (name for name, given in observing.row_data.items() if isinstance(given, str)):
            raise TypeError(f"in your own model {name} takes values, and not a column's name")
        model.refuse_dropping(X, values, observing.row_data)
        data = self.read_rows(X, values, model.schema_of, observing.row_data)
        model.refuse_impossible(data)

        given = GivenVariables()
        if isinstance(model, Linked):
            model = replace(model, settings=model.settings | variables).bound_to(data, given)
        if given.missing:
            raise ValueError(
                f"in your own model {model.title} needs a value for {listing(given.missing)}: "
                "give a number or a PyMC variable"
            )
        likelihood = model.likelihood_of(data)
        assert isinstance(likelihood, Propagated)
        self._likelihood, self.settings = likelihood, given.theta
        return y if is_symbolic else pt.as_tensor(data.y)

    def log_density(self, y: Tensor, *parameters: Tensor) -> Tensor:
        return PropagatedDensity(self.normal, self._likelihood)(*parameters, y)[0]

    def draw(self, rng: Tensor, size: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        rng, f = TolerantNormal.dist(*self.moments(*parameters), rng=rng, return_next_rng=True)
        rng, seed = draw_seed(rng)
        return rng, DrawGivenF(self._likelihood)(parameters[0], f, seed)

    def sites(self) -> list[Tensor]:
        return PropagatedSites(self.normal, self._likelihood)(*self.parameters, self.y)

    def why_without_draws(self) -> str | None:
        return self._likelihood.observation_model.why_without("draws")

    def predictive(self, settings: Array, mean: Array, variance: Array) -> Distribution:
        likelihood = of_other_y(self._likelihood, np.asarray(evaluate(self.y), float))
        return likelihood.predictive(settings, likelihood.data, mean, variance, np.zeros((1, 1)))

    def new_noise(self) -> Tensor:
        if not isinstance(self._given, Censored):
            raise ValueError(
                f"pred_noise adds Gaussian noise, and {type(self._given).__name__} has none: "
                "predict f, and give that to the PyMC distribution of a new y"
            )
        return super().new_noise()


def _refuse_clashes(likelihood: Any, sigma: Any) -> None:
    if not isinstance(likelihood, Likelihood | Censored):
        raise TypeError(f"likelihood must be an object such as bg.Poisson(), not {likelihood!r}")
    if isinstance(likelihood, Censored) and sigma is None:
        raise TypeError("Censored needs sigma too, for the noise of the true values")
    if isinstance(likelihood, Likelihood) and sigma is not None:
        raise ValueError(
            f"the likelihood {type(likelihood).__name__} already says how y scatters about f, "
            "so it takes no sigma"
        )


def _initial_value(name: str, variable: Tensor) -> float:
    """A hyperparameter's value at the point from which PyMC starts a sampler."""
    rvs = [v for v in ancestors([variable]) if v.name and isinstance(v.owner_op, MeasurableOp)]
    starts = make_initial_point_expression(
        free_rvs=rvs, rvs_to_transforms=dict.fromkeys(rvs), initval_strategies={}
    )
    value = evaluate(graph_replace(variable, dict(zip(rvs, starts, strict=True))))
    if value.ndim:
        raise ValueError(f"{name} takes one value for all the rows, but its shape is {value.shape}")
    return float(value)
