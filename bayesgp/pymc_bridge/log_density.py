"""Priors and a marginal likelihood, joined as a PyMC model and as its log density."""

from typing import Any

import pymc as pm

from bayesgp.inference.density import Density
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.declare import Declarations
from bayesgp.pymc_bridge.ops import observe

#: The size of a trace's `prior` group.
PRIOR_DRAWS = 2_000


def pymc_model(declarations: Declarations, marginal: MarginalLikelihood) -> pm.Model:
    """The PyMC model of θ and the observed y, with f integrated out."""
    with pm.Model(model=None) as model:
        model.add_coord("row", length=len(marginal.data.y))
        observe("y", marginal, declarations.register(model), dims="row")
    return model


class LogPosterior(Density):
    """log p(θ) + log p(y | θ), for the samplers.

    It pickles as what it is built from, since the PyMC model does not survive pickling.
    """

    def __init__(
        self, declarations: Declarations, marginal: MarginalLikelihood, jacobian: bool = True
    ) -> None:
        self._recipe, solver = (declarations, marginal, jacobian), marginal.solver
        super().__init__(
            pymc_model(declarations, marginal),
            jacobian=jacobian,
            latent=sum(variable.is_latent for variable in declarations.vector.variables),
            batch=solver.batch_size,
            is_costly=solver.is_costly,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return LogPosterior, self._recipe
