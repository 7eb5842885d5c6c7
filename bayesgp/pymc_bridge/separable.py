"""The log posterior under independent priors of the families that a trace can store.

Building the whole PyMC model's graphs takes longer than all the rest of a small fit, and must be
done anew for each data set. The tests hold this density to that of the PyMC model.
"""

from collections.abc import Collection

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.families import JointPrior, Terms
from bayesgp.parameters.vector import ParameterVector
from bayesgp.pymc_bridge.marginal_density import MarginalDensity
from bayesgp.runtime.blas_threads import single_threaded_blas

_FARTHEST = 700.0


class SeparablePosterior(MarginalDensity):
    """`without_jacobian` holds names of entries of θ. The log posterior gains `tilt` · point."""

    def __init__(
        self,
        vector: ParameterVector,
        marginal: MarginalLikelihood,
        without_jacobian: Collection[str] = (),
        tilt: Array | None = None,
    ) -> None:
        self._vector, self.marginal = vector, marginal
        self.size = self.leading_size = vector.size
        self.without_jacobian = without_jacobian
        self.batch, self.is_costly = marginal.solver.batch_size, marginal.solver.is_costly
        self._prior = JointPrior([p.prior for p in vector.hyperparameters if p.prior])
        self._has_jacobian = 1.0 - np.isin(vector.entry_names, list(without_jacobian))
        self._farthest = np.where(self._has_jacobian, np.inf, _FARTHEST)
        self._tilt = np.zeros(self.size) if tilt is None else tilt

    @staticmethod
    def serves(vector: ParameterVector) -> bool:
        """Whether all of θ has such priors."""
        priors = [entry.prior for entry in vector.hyperparameters]
        return 0 < len(priors) == vector.size and all(p and p.has_transform for p in priors)

    def with_jacobian(self) -> Density:
        return SeparablePosterior(self._vector, self.marginal, tilt=self._tilt)

    def with_marginal(self, marginal: MarginalLikelihood) -> "SeparablePosterior":
        return SeparablePosterior(self._vector, marginal, self.without_jacobian, self._tilt)

    def _held(self, points: Array) -> Array:
        """Without its Jacobian a density can rise for ever, so it is level where floats end."""
        return np.minimum(np.maximum(points, -self._farthest), self._farthest)

    def _log_prior(self, terms: Terms) -> Array:
        return terms.log_densities.sum(axis=1) + terms.log_jacobians @ self._has_jacobian

    def evaluate_batch(self, points: Array) -> list[Array]:
        with single_threaded_blas, np.errstate(all="ignore"):
            log_prior = self._log_prior(terms := self._prior.terms(self._held(points)))
            log_likelihood = self.marginal.log_density(terms.values)
            return [log_prior, log_prior + log_likelihood + points @ self._tilt]

    def evaluate_prior(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._log_prior(self._prior.terms(points))

    def prior_gradient(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            _, slopes = self._prior.terms_and_slopes(points)
            return slopes.log_densities + slopes.log_jacobians * self._has_jacobian

    def differentiate(self, points: Array) -> list[Array]:
        with single_threaded_blas, np.errstate(all="ignore"):
            terms, slopes = self._prior.terms_and_slopes(held := self._held(points))
            of_value, of_density, of_jacobian = (each * (held == points) for each in slopes)
            values, in_theta = self.marginal.gradients(terms.values)
            return [
                values + self._log_prior(terms) + points @ self._tilt,
                in_theta * of_value + of_density + of_jacobian * self._has_jacobian + self._tilt,
            ]

    def constrain(self, points: Array) -> Array:
        return self._prior.terms(points).values

    def unconstrain(self, values: Array) -> Array:
        return self._prior.unconstrain(values)

    def log_prior_terms(self, points: Array) -> Array:
        return self._prior.terms(points).log_densities

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._prior.draw(count, rng)
