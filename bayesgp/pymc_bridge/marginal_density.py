"""What a model's log posterior can offer the samplers because it knows its solver."""

import math
from abc import abstractmethod

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.budget import Budget
from bayesgp.inference.density import Density
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.solvers.information import average_information

#: Factorisations that take this long together outweigh Python's overhead. More would idle a core.
_TASK_SECONDS = 0.003


class MarginalDensity(Density):
    """A density whose likelihood is `marginal`, under priors that a subclass supplies."""

    marginal: MarginalLikelihood

    @property
    def budget(self) -> Budget:
        return Budget(self.marginal.solver.seconds)

    @property
    def gradient_batch(self) -> int:
        return min(self.batch, math.ceil(_TASK_SECONDS / max(self.marginal.solver.cost, 1e-9)))

    def information(self, point: Array, nudges: Array) -> Array | None:
        solver = self.marginal.solver
        # Iterated sites follow θ, which flattens the likelihood by more than this formula knows.
        if solver.fixed.are_iterated or not solver.multiplies_cheaply:
            return None
        thetas = self.constrain(np.vstack([point, point + nudges]))
        return average_information(solver, thetas, self.marginal.sites(thetas))

    def near(self, point: Array) -> Density:
        marginal = self.marginal.near(self.constrain(point[None])[0])
        return self if marginal is self.marginal else self.with_marginal(marginal)

    @abstractmethod
    def with_marginal(self, marginal: MarginalLikelihood) -> "MarginalDensity":
        """The density of the same priors, with this likelihood."""
