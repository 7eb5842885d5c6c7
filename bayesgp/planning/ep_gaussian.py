"""EP's Gaussian for f at one θ, and the factors that turn it into the exact posterior.

The exact posterior is the Gaussian times w = Π tilted(f_i) / marginal(f_i), over the rows whose
sites are approximate.
"""

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.likelihoods.ep.loop import Cavities, Match, Propagated
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.solvers.base import Conditional

#: Of more rows than this, a few clusters are treated exactly, and the others keep their sites.
MOST_EXACT_ROWS, _CLUSTERS = 1_000, 4
_HELD_VALUES = 2**22


class EPGaussian:
    """EP's posterior of f at one θ. Vectors run over the rows that have approximate sites."""

    def __init__(self, marginal: MarginalLikelihood, theta: Array) -> None:
        assert isinstance(marginal.likelihood, Propagated)
        self.likelihood, self.theta, rows = marginal.likelihood, theta, marginal.likelihood.rows
        self.conditional: Conditional = marginal.condition(theta[None])
        batch, (mean, variance) = self.conditional.batch, self.conditional.leave_one_out(rows)
        self._variances = batch.variances[0, rows]
        cavities = Cavities.usable(mean, variance, self._variances)
        match = Match.of_sites(batch.sites.values[:, rows], self._variances, cavities)
        [self.log_masses] = self.likelihood.tilted(theta[None], cavities, match.moments).log_mass
        self.cavities, self.match = Cavities(*np.vstack(cavities)), Match(*np.vstack(match))

    def covariance(self, first: Array, second: Array) -> Array:
        """N − N C⁻¹N between these rows, where N holds the sites' variances."""
        rows, noise = self.likelihood.rows, self._variances
        total = self.conditional.batch.residuals.shape[-1]
        result = (first[:, None] == second) * noise[second]
        for part in blocks(len(first), _HELD_VALUES // total):
            units = np.zeros((len(own := first[part]), total))
            units[range(len(own)), rows[own]] = noise[own]
            result[part] -= self.conditional.precision_times(units)[:, rows[second]] * noise[second]
        return result

    def clusters(self) -> tuple[Array, float]:
        """The rows to treat exactly, and their share of all that the sites say about f.

        Each cluster holds the rows whose sites matter most to the f of one influential row.
        """
        everywhere, ratio = np.arange(len(self.log_masses)), self.match.moments[1]
        if len(everywhere) <= MOST_EXACT_ROWS:
            return everywhere, 1.0
        leverage = 1 - ratio
        levels = (np.arange(_CLUSTERS) + 0.5) / _CLUSTERS * leverage.sum()
        anchors = np.searchsorted(np.cumsum(leverage), levels)
        influences = self.covariance(anchors, everywhere) ** 2 / self._variances
        ranks = np.argsort(np.argsort(-influences, axis=1), axis=1).min(axis=0)
        among = np.sort(np.argsort(ranks, kind="stable")[:MOST_EXACT_ROWS])
        return among, leverage[among].sum() / leverage.sum()


class Patch:
    """EP's Gaussian at some of those rows, and the factors of w there."""

    def __init__(self, whole: EPGaussian, among: Array) -> None:
        self._log_densities = whole.likelihood.log_densities(whole.theta, among)
        mean, variance = np.array(whole.cavities)[:, among]
        match = Match(*np.array(whole.match)[:, among])
        shift, ratio = match.moments
        self.sd, self.mean = np.sqrt(variance * ratio), mean + np.sqrt(variance) * shift
        self.covariance = np.nan_to_num(whole.covariance(among, among))
        # log cavity − log marginal − the tilted log mass, as a quadratic in f − mean.
        self._square, self._slope = match.precision / variance / 2, -shift / np.sqrt(variance)
        self._constant = (np.log(ratio) - shift**2) / 2 - whole.log_masses[among]

    def log_factors(self, offsets: Array) -> Array:
        """The log of each factor of w, for each row of `offsets` from the mean."""
        quadratic = (offsets * self._square + self._slope) * offsets + self._constant
        return self._log_densities(self.mean + offsets) + quadratic
