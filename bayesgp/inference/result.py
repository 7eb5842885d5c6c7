"""What every method returns, and the thresholds that it is judged by."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array

MOST_RHAT = 1.01
LEAST_ESS, DEFAULT_TOTAL_DRAWS = 400, 4_000
MOST_PARETO_K = 0.7
CONVERGED = "converged"
#: A surrogate's error is lost in Monte Carlo error up to the first, and misleads above the second.
NEGLIGIBLE_SURROGATE_ERROR, MISLEADING_SURROGATE_ERROR = 0.2, 1.0
# Pareto k describes the shape of the weights' tail and not its size. While no weight is this many
# times their mean, the chain cannot stick, whatever the shape.
_HARMLESS_WEIGHT_OVER_MEAN = 25.0


@dataclass(frozen=True)
class Diagnostics:
    """What a method reports about its run as a whole. A field that does not apply is None.

    A trace stores each field as an attribute of the same name.
    """

    #: The steps for each kept draw, and the evaluations of the density in all.
    thin: int | None = None
    evaluations: int | None = None
    #: Metropolis: the Pareto k of the importance weights, and the largest over their mean.
    pareto_k: float | None = None
    largest_weight: float | None = None
    #: If the chains ran on a surrogate: how many sds exact values could move a mean or an sd.
    surrogate_error: float | None = None
    #: NUTS and guided paths: why they took over, and how many notable modes some chain missed.
    handover: str | None = None
    missed_modes: int | None = None
    #: MAP and Laplace: `CONVERGED`, or what the optimiser did instead.
    optimizer_status: str | None = None
    #: Laplace: the share of its draws that it keeps as an importance sampler.
    laplace_efficiency: float | None = None
    #: Any method: the share of a period's prior that a cap on the cost left out of the search.
    unsearched_prior: float | None = None

    @property
    def is_heavy_tailed(self) -> bool:
        """Whether the importance weights show that the proposal misses part of the posterior."""
        if self.pareto_k is None or self.largest_weight is None:
            return False
        return (
            self.largest_weight > _HARMLESS_WEIGHT_OVER_MEAN and not self.pareto_k <= MOST_PARETO_K
        )


@dataclass(frozen=True)
class Draws:
    """The result of one method."""

    #: Of shape (chain, draw, parameter), in the unconstrained space.
    points: Array
    sampler: str
    #: The sampler's statistics, each of shape (chain, draw).
    stats: dict[str, Array]
    diagnostics: Diagnostics = Diagnostics()
    #: The points as a trace will hold them, if known. R-hat differs a little between the two.
    values: Array | None = None

    def noting(self, **found: Any) -> "Draws":
        """These draws, with these fields of their diagnostics filled in."""
        return replace(self, diagnostics=replace(self.diagnostics, **found))

    @cached_property
    def _mixing(self) -> "Mixing":
        return Mixing.of(self.points if self.values is None else self.values)

    def shortfall(self, least_ess: float | None = None) -> float:
        """About how many times longer the chains need to be: at most 1 if they are long enough."""
        chains, draws, size = self.points.shape
        if draws < 20 or not size:  # too short to judge
            return 0.0
        by_rhat = (self._mixing.rhat.max() - 1) / (MOST_RHAT - 1)
        by_ess = (least_ess or LEAST_ESS) / max(self._mixing.ess.min(), 1)
        return relative_length(chains * draws) * max(by_ess, by_rhat)


class Mixing(NamedTuple):
    """How well the chains have mixed. Both fields have shape (parameters,).

    `ess` is the smaller of the bulk and the tail effective sample size.
    """

    rhat: Array
    ess: Array

    @classmethod
    def of(cls, points: Array) -> "Mixing":
        """Compute the diagnostics of `points`, of shape (chain, draw, parameter).

        Chains of under 8 draws are too short to judge, and get an R-hat of 1 and an ESS of 0.
        """
        from arviz_stats.base import array_stats

        chains, draws, size = points.shape
        if draws < 8:
            return cls(np.ones(size), np.zeros(size))
        # ArviZ needs two chains, so a single chain is split in half.
        halves = points if chains > 1 else points[0, : draws // 2 * 2].reshape(2, -1, size)
        with np.errstate(all="ignore"):  # a chain that is stuck has no variance
            rhat = array_stats.rhat(halves, 0, 1)
            bulk = array_stats.ess(points, 0, 1, method="bulk")
            ess = np.minimum(bulk, array_stats.ess(points, 0, 1, method="tail", prob=(0.05, 0.95)))
        return cls(np.where(np.isnan(rhat), np.inf, rhat), np.nan_to_num(ess))


def relative_length(total: int) -> float:
    """A short run is held to the standard per draw that a default one must meet."""
    return min(total / DEFAULT_TOTAL_DRAWS, 1)


def normalised(log_weights: Array) -> Array:
    """Return w / Σw for a vector of log w, without overflow."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(weights: Array) -> float:
    """Return Kish's effective sample size of a vector of importance weights, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def weight_tail(log_weights: Array) -> tuple[float, float]:
    """Return the Pareto k of a vector of importance weights, and their largest over their mean.

    k is the shape of a generalised Pareto distribution fitted to the largest weights. The higher it
    is, the heavier their tail. It is NaN if it cannot be fitted.
    """
    from arviz_stats.base import array_stats

    weights = normalised(log_weights) * len(log_weights)
    try:
        with np.errstate(all="ignore"):
            k = float(array_stats.pareto_khat(weights[None], r_eff=1, tail="right"))
    except (ValueError, IndexError):  # There are too few weights, or the largest are all equal.
        k = np.nan
    return k, float(weights.max())
