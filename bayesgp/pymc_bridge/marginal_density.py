"""What a model's log posterior can offer the samplers because it knows its solver."""

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.solvers.information import average_information


class MarginalDensity(Density):
    """A density whose likelihood is `marginal`, under priors that a subclass supplies."""

    marginal: MarginalLikelihood

    @property
    def seconds(self) -> float:
        return self.marginal.solver.cost

    @property
    def is_slow(self) -> bool:
        return self.marginal.solver.is_slow

    def information(self, point: Array, nudges: Array) -> Array | None:
        if not self.marginal.solver.multiplies_cheaply:
            return None
        thetas = self.constrain(np.vstack([point, point + nudges]))
        return average_information(self.marginal.solver, thetas, self.marginal.sites(thetas))

    def earmark(self, points: Array) -> None:
        if self.marginal.ledger is not None:
            self.marginal.ledger.earmark(self.constrain(points))
