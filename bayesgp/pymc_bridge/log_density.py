"""Priors and a solver, joined as a PyMC model and as its log density."""

from typing import Any

import pymc as pm

from bayesgp.inference.density import Density
from bayesgp.parameters.declare import Declarations
from bayesgp.pymc_bridge.ops import observe
from bayesgp.solvers.base import Solver

PRIOR_DRAWS = 2_000


def pymc_model(declarations: Declarations, solver: Solver) -> pm.Model:
    with pm.Model(model=None) as model:
        model.add_coord("row", length=len(solver.y))
        observe("y", solver, declarations.register(model), dims="row")
    return model


class Posterior(Density):
    """It pickles as what it is built from, since y's log density does not survive pickling."""

    def __init__(self, declarations: Declarations, solver: Solver, jacobian: bool = True) -> None:
        self._recipe = declarations, solver, jacobian
        latent = sum(variable.latent for variable in declarations.variables)
        model = pymc_model(declarations, solver)
        super().__init__(
            model, jacobian=jacobian, latent=latent, batch=solver.batch, is_costly=solver.is_costly
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, self._recipe
