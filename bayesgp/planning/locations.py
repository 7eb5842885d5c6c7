"""Where to look for a change: on a grid over all that its prior allows, and at the data's jumps."""

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.combs import Scan
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.declare import Declarations
from bayesgp.process.process import Change

_PRIOR_DRAWS = 20_000
#: The grid leaves out this much of the prior at each end.
_TAIL = 0.0004
#: One scan may take about this long on one core, but its trials stay between these counts.
_SCAN_SECONDS, _LEAST_TRIALS, _MOST_TRIALS = 2.0, 40, 400
_MOST_PEAKS = 12
#: A jump is tried at this many places, with its width at this quantile of the prior.
_JUMPS, _SHARP_QUANTILE = 8, 0.01


class LocationSearch:
    """The values of θ at which one change is worth trying."""

    def __init__(
        self, change: Change, declarations: Declarations, marginal: MarginalLikelihood
    ) -> None:
        self._change, self._marginal = change, marginal
        self._draws, *widths = (
            declarations.draw_entry(place, _PRIOR_DRAWS)
            for place in (change.location, *change.widths)
        )
        self._sharp_widths = [np.quantile(draws, _SHARP_QUANTILE) for draws in widths]
        distinct, self._ranks = np.unique(marginal.data.X[:, change.column], return_inverse=True)
        #: The middle of each gap between neighbouring rows, and the gaps that the prior allows.
        self._middles = (distinct[1:] + distinct[:-1]) / 2
        first, last = self.quantiles([_TAIL, 1 - _TAIL])
        self._gaps = np.flatnonzero((first < self._middles) & (self._middles < last))

    def quantiles(self, shares: Array | list[float]) -> Array:
        """Those of the location's prior."""
        return np.quantile(self._draws, shares)

    def scan(self, base: Array) -> Scan:
        """The scan of the location, with the rest of θ as in `base`.

        The likelihood changes only as rows pass from one side to the other. So the grid has a trial
        between each two rows, as far as it can afford, and the prior's quantiles fill wide gaps.
        """
        seconds = 2e-5 + 3 * self._marginal.solver.seconds
        budget = int(np.clip(_SCAN_SECONDS / seconds, _LEAST_TRIALS, _MOST_TRIALS))
        gaps = self._gaps
        if len(gaps) > budget:
            gaps = gaps[evenly_spaced(len(gaps), budget)]
        quantiles = self.quantiles(np.linspace(_TAIL, 1 - _TAIL, _LEAST_TRIALS // 2))
        trials = np.union1d(self._middles[gaps], quantiles)
        # Half a gap, so that a step from the last trial stays within the prior's bounds.
        spacings = np.minimum(np.gradient(trials), (self._draws.max() - trials) / 2)
        return Scan(
            self._change.location,
            trials,
            spacings,
            base,
            _MOST_PEAKS,
            relatives=self.likeliest_jump,
        )

    def likeliest_jump(self, theta: Array) -> list[Array]:
        """θ with the change made sharp, and moved to where that fits best; if anywhere does.

        Beside a rough kernel, a jump gains nothing unless it is both sharp and in the very gap, so
        a scan can pass over it. But the log likelihood's slope in the height of a jump is the sum
        of α = C⁻¹(y − m) over the rows beyond it. One solve thus ranks every gap.
        """
        marginal, change = self._marginal, self._change
        conditional = marginal.condition(theta[None])
        if not (self._gaps.size and np.isfinite(conditional.log_likelihood).all()):
            return []
        [alpha] = conditional.precision_times(conditional.batch.residuals)
        sizes = marginal.solver.process.sizes_at(marginal.data.X)
        at_each = np.bincount(self._ranks, alpha * sizes)
        slopes = (at_each.sum() - at_each.cumsum())[self._gaps]
        steepest = self._gaps[np.argsort(-np.abs(slopes))[:_JUMPS]]
        trials = np.tile(theta, (len(steepest), 1))
        trials[:, change.location] = self._middles[steepest]
        trials[:, change.widths] = self._sharp_widths
        return [max(trials, key=lambda trial: marginal.log_density(trial[None]).item())]
