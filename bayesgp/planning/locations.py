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
#: The gain from a jump is estimated in this many gaps, and the model is tried at the best few.
_SHORTLIST, _JUMPS = 64, 4
#: A jump's width is at this quantile of the prior.
_SHARP_QUANTILE = 0.01
_ROUNDING = 1e-4


class LocationSearch:
    """The values of θ at which one change is worth trying."""

    def __init__(
        self, change: Change, declarations: Declarations, marginal: MarginalLikelihood
    ) -> None:
        self._change, self._marginal = change, marginal
        self._draws, *widths = (
            declarations.draw_entry(place, _PRIOR_DRAWS) for place in (change.place, *change.widths)
        )
        self._sharp_widths = [np.quantile(draws, _SHARP_QUANTILE) for draws in widths]
        distinct = np.unique(marginal.data.X[:, change.column])
        #: The middle of each gap between neighbouring rows, and the gaps that the prior allows.
        self._middles = (distinct[1:] + distinct[:-1]) / 2
        first, last = self.quantiles([_TAIL, 1 - _TAIL])
        self._gaps = np.flatnonzero((first < self._middles) & (self._middles < last))

    def quantiles(self, shares: Array | list[float]) -> Array:
        """Quantiles of the location's prior."""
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
            self._change.place,
            trials,
            spacings,
            base,
            _MOST_PEAKS,
            relatives=self.likeliest_jump,
        )

    def likeliest_jump(self, theta: Array) -> list[Array]:
        """θ with its change made sharp, and moved to the gap where the data most lack a jump.

        Beside a rough kernel, a jump gains nothing unless it is both sharp and in the very gap, so
        a scan can pass over it. The list is empty if the prior allows no gap, or θ cannot be used.
        """
        gaps, _ = _ranked_gaps(self._marginal, theta, self._change.column, self._gaps)
        if not (gaps := gaps[:_JUMPS]).size:
            return []
        trials = np.tile(theta, (len(gaps), 1))
        trials[:, self._change.place] = self._middles[gaps]
        trials[:, self._change.widths] = self._sharp_widths
        return [max(trials, key=lambda trial: self._marginal.log_density(trial[None]).item())]


def likeliest_shift(marginal: MarginalLikelihood, theta: Array, column: int) -> float | None:
    """The value of a column from which a new level would gain most; None if a blip does as well.

    A blip in a row beside the gap gains half its squared leave-one-out score. In the last row, that
    is just what a shift gains.
    """
    x = marginal.data.X[:, column]
    values = np.unique(x)
    gaps, gains = _ranked_gaps(marginal, theta, column, np.arange(len(values) - 1))
    if not gaps.size:
        return None
    conditional = marginal.condition(theta[None])
    [errors], sds = conditional.left_out_errors(conditional.batch.sites.values.reshape(1, -1))
    sides = values[gaps[0] : gaps[0] + 2]
    of_blips = (errors / sds)[np.flatnonzero(np.isin(x, sides))] ** 2 / 2
    return float(sides[1]) if gains[0] > (1 + _ROUNDING) * of_blips.max() else None


def _ranked_gaps(
    marginal: MarginalLikelihood, theta: Array, column: int, gaps: Array
) -> tuple[Array, Array]:
    """Of these gaps between a column's values, those where a jump gains most, and those gains.

    A jump along the step s gains (sᵀα)² / 2sᵀC⁻¹s, where α = C⁻¹(y − m). A running sum gives
    every gap's sᵀα, but the divisor takes a solve for each. So only a shortlist gets that.
    """
    conditional, X = marginal.condition(theta[None]), marginal.data.X
    if not (gaps.size and np.isfinite(conditional.log_likelihood).all()):
        return gaps[:0], np.empty(0)
    [alpha] = conditional.precision_times(conditional.batch.residuals)
    _, ranks = np.unique(X[:, column], return_inverse=True)
    sizes = marginal.solver.process.outputs.sizes_at(X)
    at_each = np.bincount(ranks, alpha[: len(X)] * sizes)
    slopes = at_each.sum() - at_each.cumsum()
    gaps = gaps[np.argsort(-np.abs(slopes[gaps]))[:_SHORTLIST]]
    steps = np.zeros((len(gaps), len(alpha)))  # a jump changes no slope
    steps[:, : len(X)] = (ranks > gaps[:, None]) * sizes
    curvatures = np.vecdot(steps, conditional.precision_times(steps))
    with np.errstate(all="ignore"):  # a step that the mean already holds gives 0 / 0
        order = np.argsort(-(gains := slopes[gaps] ** 2 / curvatures / 2))
    return gaps[order], gains[order]
