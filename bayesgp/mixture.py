"""Mixtures of Gaussians, one for each row: the predictive distribution over the draws."""

from typing import NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import logsumexp, ndtr, ndtri

from bayesgp.common import Array
from bayesgp.noise import normal_log_density


class Mixture(NamedTuple):
    """`weights` is (components,), and sums to 1; the others are (components, rows)."""

    weights: Array
    means: Array
    variances: Array

    def mean(self) -> Array:
        return self.weights @ self.means

    def sd(self) -> Array:
        return np.sqrt(self.weights @ (self.variances + (self.means - self.mean()) ** 2))

    def log_density(self, y: Array) -> Array:
        terms = normal_log_density(y, self.means, self.variances)
        return logsumexp(terms + np.log(self.weights)[:, None], axis=0)

    def quantile(self, probability: float) -> Array:
        if len(self.weights) == 1:
            return self.means[0] + ndtri(probability) * np.sqrt(self.variances[0])
        centre, sd = self.mean(), self.sd()
        unit = np.where(sd > 0, sd, 1.0)
        means = ((self.means - centre) / unit).T.copy()
        slopes = 1 / np.maximum(np.sqrt(self.variances) / unit, 1e-12).T.copy()

        def excess(z: Array, rows: Array) -> Array:
            # On the probit scale the distribution function is nearly straight: few steps suffice.
            below = ndtr((z[:, None] - means[rows]) * slopes[rows]) @ self.weights
            return ndtri(np.clip(below, 1e-300, 1 - 1e-16)) - ndtri(probability)

        # The mixture's quantile lies between those of its components.
        own = means + ndtri(probability) / slopes
        bracket = own.min(axis=1) - 1e-6, own.max(axis=1) + 1e-6
        tolerances = {"xatol": 1e-10, "fatol": 1e-10}
        found = find_root(excess, bracket, args=(np.arange(len(own)),), tolerances=tolerances)
        return centre + sd * found.x
