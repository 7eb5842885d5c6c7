"""What the optimiser and the samplers need to know about a posterior."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.inference.budget import Budget
from bayesgp.runtime.workers import Workers

_DIFFERENCE_STEP = 1e-4


class Density(ABC):
    """A log prior and a log posterior, as functions of flat vectors.

    A *point* is a vector of length `size` that joins all the free variables, each transformed to
    PyMC's unconstrained space (a positive variable becomes its log). Its *values* are the same
    variables on their own scales. The log posterior is log prior + log likelihood, unnormalised.
    """

    #: The lengths of a point, and of its leading part, before any latent variables. Those are
    #: nuisance variables: modes that differ only in them count as one.
    size: int
    leading_size: int
    #: The variables whose transform's Jacobian is left out, as `pm.find_MAP` does for all. With
    #: none, the density is that of the points, which samplers need.
    without_jacobian: Collection[str]
    #: How many points to evaluate in one call.
    batch: int
    #: Whether an evaluation's arithmetic far outweighs Python's overhead.
    is_costly: bool
    #: Whether it is the posterior itself, and no surrogate.
    is_exact = True

    @property
    def budget(self) -> Budget:
        """How many evaluations to spend. There is no limit, unless a subclass knows their cost."""
        return Budget(0.0)

    def information(self, point: Array, nudges: Array) -> Array | None:
        """Return about minus the log likelihood's Hessian, if that is cheap, or else None.

        It is taken along the rows of `nudges`, which are tiny steps from `point`.
        """
        return None

    def near(self, point: Array) -> "Density":
        """Return the same density, made quicker to evaluate close to `point` if it can be."""
        return self

    def evaluate(self, points: Array, workers: Workers, title: str | None = None) -> Array:
        """Return the log priors and log posteriors of `points`, of shape (count, size).

        The result has shape (2, count), with −inf for anything that is not finite. `title` names
        the progress bar.
        """
        batches = [points[rows] for rows in blocks(len(points), self.batch)]
        both = np.hstack(list(workers.spread(type(self).evaluate_batch, self, batches, title)))
        return np.where(np.isfinite(both), both, -np.inf)

    def log_prior(self, points: Array) -> Array:
        """Return the log prior of each row of `points`, or −inf, without running the likelihood."""
        values = self.evaluate_prior(points)
        return np.where(np.isfinite(values), values, -np.inf)

    def prior_gradient(self, points: Array) -> Array:
        """Return the gradient of the log prior at each row of `points`, by central differences."""
        steps = _DIFFERENCE_STEP * np.stack([np.eye(self.size), -np.eye(self.size)])
        values = self.log_prior((points[:, None] + steps[:, None]).reshape(-1, self.size))
        above, below = values.reshape(2, *points.shape)
        with np.errstate(invalid="ignore"):
            return (above - below) / (2 * _DIFFERENCE_STEP)

    @property
    def gradient_batch(self) -> int:
        """How many gradients to take in one call."""
        return self.batch

    def gradient_batches(self, count: int) -> Iterator[slice]:
        """Share out so many gradients evenly, among as few tasks as `gradient_batch` allows."""
        return blocks(count, math.ceil(count / max(math.ceil(count / self.gradient_batch), 1)))

    def gradients(
        self, points: Array, workers: Workers | None = None, title: str | None = None
    ) -> tuple[Array, Array]:
        """Return the log posterior at each row of `points`, and its gradient.

        Where either is not finite, they are −inf and zeros. Without `workers` it uses this thread.
        """
        batches = [points[rows] for rows in self.gradient_batches(len(points))]
        found: Iterator[list[Array]] = map(self.differentiate, batches)
        if workers is not None:
            found = workers.spread(type(self).differentiate, self, batches, title)
        values, gradients = map(np.concatenate, zip(*found, strict=True))
        is_bad = ~np.isfinite(values + gradients.sum(axis=1))
        values[is_bad], gradients[is_bad] = -np.inf, 0
        return values, gradients

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """Return `gradients` for one point."""
        [value], [gradient] = self.gradients(point[None])
        return value, gradient

    @abstractmethod
    def evaluate_batch(self, points: Array) -> list[Array]:
        """Compute one task of `evaluate` in this thread, leaving any NaN as it is."""

    @abstractmethod
    def evaluate_prior(self, points: Array) -> Array:
        """Compute `log_prior`, leaving any NaN as it is."""

    @abstractmethod
    def differentiate(self, points: Array) -> list[Array]:
        """Compute one task of `gradients` in this thread, leaving any NaN as it is."""

    @abstractmethod
    def with_jacobian(self) -> "Density":
        """Return the density of the same model with the Jacobian included."""

    @abstractmethod
    def constrain(self, points: Array) -> Array:
        """Turn points into values. Both have shape (count, size)."""

    @abstractmethod
    def unconstrain(self, values: Array) -> Array:
        """Turn values into points. Both have shape (count, size)."""

    @abstractmethod
    def log_prior_terms(self, points: Array) -> Array:
        """Return the log prior density of each value, without a Jacobian, as (count, size)."""

    @abstractmethod
    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Draw values, not points, from the prior, as an array of shape (count, size)."""
