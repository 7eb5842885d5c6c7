"""What every method returns, and the thresholds that it is judged by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array

MOST_RHAT = 1.01
LEAST_ESS = 400
MOST_PARETO_K = 0.7
# Pareto k describes the shape of the weights' tail and not its size. While no weight is this many
# times their mean, the chain cannot stick, whatever the shape.
_HARMLESS_WEIGHT = 25.0


@dataclass
class Draws:
    #: (chain, draw, parameter), in the unconstrained space.
    points: Array
    sampler: str
    #: Arrays over (chain, draw).
    stats: dict[str, Array] = field(default_factory=dict)
    #: Numbers and text about the run as a whole.
    notes: dict[str, Any] = field(default_factory=dict)


class Mixing(NamedTuple):
    """For each parameter, its R-hat and the smaller of its bulk and tail ESS."""

    rhat: Array
    ess: Array

    @classmethod
    def of(cls, points: Array) -> "Mixing":
        from arviz_stats.base import array_stats

        chains, draws, size = points.shape
        if draws < 8:
            return cls(np.ones(size), np.zeros(size))
        ess = np.minimum(
            array_stats.ess(points, 0, 1, method="bulk"),
            array_stats.ess(points, 0, 1, method="tail", prob=(0.05, 0.95)),
        )
        # ArviZ wants two chains; one chain's halves serve.
        halves = points if chains > 1 else points[0, : draws // 2 * 2].reshape(2, -1, size)
        with np.errstate(all="ignore"):
            rhat = array_stats.rhat(halves, 0, 1)
        return cls(np.where(np.isnan(rhat), np.inf, rhat), np.nan_to_num(ess))


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def weight_tail(log_weights: Array) -> dict[str, float]:
    """The Pareto k of importance weights, and the largest of them as a multiple of their mean."""
    from arviz_stats.base import array_stats

    weights = normalised(log_weights) * len(log_weights)
    try:
        with np.errstate(all="ignore"):
            k = float(array_stats.pareto_khat(weights[None], r_eff=1, tail="right"))
    except ValueError:  # too few weights, or no variation among the largest
        k = np.nan
    return {"pareto_k": k, "largest_weight": float(weights.max())}


def is_heavy_tailed(notes: Mapping[Any, Any]) -> bool:
    return notes["largest_weight"] > _HARMLESS_WEIGHT and not notes["pareto_k"] <= MOST_PARETO_K
