"""The log posterior under log-normal and half-normal priors, written out.

Those are the default priors. Building PyMC's graphs for them takes longer than all the rest of a
small fit. The tests hold this density to that of the PyMC model.
"""

from collections.abc import Collection

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.vector import ParameterVector
from bayesgp.pymc_bridge.marginal_density import MarginalDensity
from bayesgp.runtime.blas_threads import single_threaded_blas

_FAMILIES = ("LogNormal", "HalfNormal")


class ClosedFormPosterior(MarginalDensity):
    """A point holds the log of each hyperparameter.

    `without_jacobian` holds names of entries of θ. The log posterior gains `tilt` · point.
    """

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
        priors = [entry.prior for entry in vector.hyperparameters if entry.prior is not None]
        self._is_half = np.array([prior.family == "HalfNormal" for prior in priors], bool)
        self._mu = np.array([prior.arguments.get("mu", 0.0) for prior in priors])
        self._sigma = np.array([prior.arguments["sigma"] for prior in priors])
        self._has_jacobian = 1.0 - np.isin(vector.entry_names, list(without_jacobian))
        self._tilt = np.zeros(self.size) if tilt is None else tilt

    @staticmethod
    def serves(vector: ParameterVector) -> bool:
        """Whether all of θ has priors of these two families."""
        priors = [entry.prior for entry in vector.hyperparameters]
        return len(priors) == vector.size and all(p and p.family in _FAMILIES for p in priors)

    def with_jacobian(self) -> Density:
        return ClosedFormPosterior(self._vector, self.marginal, tilt=self._tilt)

    def evaluate_batch(self, points: Array) -> list[Array]:
        log_prior = self.evaluate_prior(points)
        with single_threaded_blas, np.errstate(all="ignore"):
            log_likelihood = self.marginal.log_density(np.exp(points))
            return [log_prior, log_prior + log_likelihood + points @ self._tilt]

    def evaluate_prior(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.log_prior_terms(points).sum(axis=-1) + points @ self._has_jacobian

    def differentiate(self, point: Array) -> list[Array]:
        with single_threaded_blas, np.errstate(all="ignore"):
            value, in_theta = self.marginal.value_and_gradient(theta := np.exp(point))
            z = self._standardised(point)
            of_prior = np.where(self._is_half, -(z**2), -z / self._sigma - 1) + self._has_jacobian
            height = value + self.evaluate_prior(point) + point @ self._tilt
            return [height, theta * in_theta + of_prior + self._tilt]

    def constrain(self, points: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(points)

    def unconstrain(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(values)

    def log_prior_terms(self, points: Array) -> Array:
        normal = -(self._standardised(points) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * self._sigma)
        return normal + np.where(self._is_half, np.log(2), -points)

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        [stream] = rng.spawn(1)
        normal = stream.normal(self._mu, self._sigma, (count, self.size))
        return np.where(self._is_half, np.abs(normal), self.constrain(normal))

    def _standardised(self, points: Array) -> Array:
        """The standard normal variable behind each value."""
        return (np.where(self._is_half, self.constrain(points), points) - self._mu) / self._sigma
