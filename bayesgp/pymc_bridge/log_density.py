"""Priors and a marginal likelihood, joined as a PyMC model and as its log density."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.inference.density import Density
from bayesgp.inference.model_density import ModelDensity
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.declare import Declarations
from bayesgp.pymc_bridge.marginal_density import MarginalDensity
from bayesgp.pymc_bridge.ops import observe
from bayesgp.pymc_bridge.separable import SeparablePosterior

#: The size of a trace's `prior` group.
PRIOR_DRAWS = 2_000
#: Up to this many lengthscales cannot fit much of the noise.
_FEW_LENGTHSCALES = 10


def pymc_model(declarations: Declarations, marginal: MarginalLikelihood) -> pm.Model:
    """The PyMC model of θ and the observed y, with f integrated out."""
    with pm.Model(model=None) as model:
        model.add_coord("row", length=len(marginal.data.y))
        observe("y", marginal, declarations.register(model), dims="row")
    return model


def log_posterior(
    declarations: Declarations, marginal: MarginalLikelihood, for_map: bool = False
) -> Density:
    """log p(θ) + log p(y | θ), for the samplers.

    With `for_map`, the user's own priors lose their Jacobian, as in `pm.find_MAP`. Default priors
    keep it: they are wide on the log scale, and on their own scale would peak near zero. The
    noise is also corrected for the degrees of freedom that many lengthscales spend.
    """
    vector = declarations.vector
    if not SeparablePosterior.serves(vector):
        return GraphPosterior(declarations, marginal, for_map)
    if not for_map:
        return SeparablePosterior(vector, marginal)
    entries = dict(zip(vector.entry_names, vector.hyperparameters, strict=True))
    given = [name for name, entry in entries.items() if entry.prior and not entry.prior.is_default]
    spent = _spent_freedom(declarations, len(marginal.data.y))
    return SeparablePosterior(vector, marginal, given, spent * np.isin(list(entries), "noise"))


class GraphPosterior(ModelDensity, MarginalDensity):
    """The log posterior under any priors, from the PyMC model.

    It pickles as what it is built from, which is much smaller than its graphs.
    """

    def __init__(
        self,
        declarations: Declarations,
        marginal: MarginalLikelihood,
        for_map: bool = False,
        with_jacobian: bool = False,
    ) -> None:
        self._recipe, solver = (declarations, marginal, for_map), marginal.solver
        self.marginal, model = marginal, pymc_model(declarations, marginal)
        if for_map and (spent := _spent_freedom(declarations, len(marginal.data.y))):
            pm.Potential("spent freedom", spent * pt.log(model["noise"]), model=model)
        super().__init__(
            model,
            without_jacobian=declarations.given_by_user if for_map and not with_jacobian else (),
            latent=sum(variable.is_latent for variable in declarations.vector.variables),
            batch=solver.batch_size,
            is_costly=solver.is_costly,
        )

    def with_jacobian(self) -> Density:
        return GraphPosterior(*self._recipe, with_jacobian=True)

    def with_marginal(self, marginal: MarginalLikelihood) -> "GraphPosterior":
        declarations, _, for_map = self._recipe
        return GraphPosterior(declarations, marginal, for_map, not self.without_jacobian)

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphPosterior, (*self._recipe, not self.without_jacobian)


def _spent_freedom(declarations: Declarations, rows: int) -> float:
    """About how many of the residuals' degrees of freedom optimised lengthscales use up.

    Each can bend f towards the noise, as a coefficient in a regression does. There the remedy is to
    divide by n − p and not by n, which multiplies the density by noise^p. A lengthscale counts as
    half, since it helps only where the residuals happen to follow its input.
    """
    vector = declarations.vector
    if "noise" not in vector.hyperparameter_names or "noise" in declarations.given_by_user:
        return 0.0
    lengths = [entry.prior for entry in vector.hyperparameters if entry.unit in ("x", "days")]
    count = sum(prior is not None and prior.is_default for prior in lengths)
    return min(max(count - _FEW_LENGTHSCALES, 0) / 2, rows / 3)
