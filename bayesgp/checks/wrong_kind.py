"""Notices counts, classes, amounts and shares that have been fitted as plain measurements."""

from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.checks.findings import Finding
from bayesgp.likelihoods.additive import Noise
from bayesgp.trace.groups import pointwise_rows
from bayesgp.trace.posterior import Posterior

#: y's range matters, if on average this much of a row's prediction lies outside it.
_OUTSIDE_SHARE = 0.02
#: With fewer rows, two values or whole numbers may be chance.
_LEAST_ROWS = 8
#: Scales of ratings run from 1 to no more than this.
_MOST_RATING = 10
_FOR_COUNTS = (
    "Use likelihood=bg.Poisson(), or bg.NegativeBinomial() if they scatter more; for successes "
    "out of so many trials, bg.Binomial(trials); for ratings, likelihood=bg.Ordinal()."
)


class _Kind(NamedTuple):
    """What y looks like, and the range that such values keep to."""

    name: str
    lowest: float
    highest: float
    remedy: str


def wrong_kind(posterior: Posterior) -> Finding | None:
    """A note that names the right likelihood, if Gaussian noise predicts what y could not be."""
    y, model = posterior.data.y, posterior.structure.observation_model
    if not isinstance(model, Noise) or model.row_data_names or len(y) < _LEAST_ROWS:
        return None
    if np.array_equal(np.unique(y), [0, 1]):
        remedy = "Use likelihood=bg.Bernoulli() for two classes, or bg.Poisson() for rare events."
        return Finding("note", "y is only ever 0 or 1, but is fitted as a measurement.", remedy)
    if (y < 0).any() or not np.ptp(y) or not model.transform.is_identity:
        return None
    thetas, rows, kind = posterior.spaced(1), pointwise_rows(len(y)), _kind_of(y)
    moments = posterior.marginal.ready().condition(thetas).leave_one_out(rows)
    left_out = posterior.marginal.predictive(thetas, posterior.data.take(rows), *moments)
    below, within = (left_out.cdf(np.full(len(rows), end)) for end in (kind.lowest, kind.highest))
    if (share := np.mean(below + 1 - within)) < _OUTSIDE_SHARE:
        return None
    where = "on negative ones" if np.isinf(kind.highest) else "outside their range"
    evidence = f"y looks like {kind.name}, and {share:.0%} of the predictions' mass is {where}."
    return Finding("note", evidence, kind.remedy)


def _kind_of(y: Array) -> _Kind:
    """For values that are never negative."""
    are_whole, zeros = not (y % 1).any(), np.sum(y == 0)
    if are_whole and not zeros and y.max() <= _MOST_RATING:
        return _Kind("ratings or small counts", 0.5, y.max() + 0.5, _FOR_COUNTS)
    if are_whole:
        return _Kind("small counts", -0.5, np.inf, _FOR_COUNTS)
    if zeros:
        return _Kind("amounts with exact zeros", 0, np.inf, "Use likelihood=bg.Tweedie().")
    if y.max() < 1:
        return _Kind("shares", 0, 1, 'If so, use likelihood=bg.Beta(), or transform="logit".')
    return _Kind("amounts", 0, np.inf, 'If so, use likelihood=bg.Gamma(), or transform="log".')
