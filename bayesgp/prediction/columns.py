"""The variables of a prediction, from the moments of f under each draw of θ."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.classes import OrderedSchema
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import ObservationModel
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.predictive import Mixture, Normal, ThroughLink
from bayesgp.likelihoods.row_data import why_without_y
from bayesgp.process.quantity import Quantity

_DOMINATED = "is NaN where a few draws dominate it, so that it may be infinite: use the median"


class Question(NamedTuple):
    """What a prediction is asked for."""

    quantity: Quantity
    ci_prob: float
    is_centred: bool = False
    #: Whether the rows' y is to be scored.
    is_scored: bool = False
    #: Whether to describe a new y, where that can be done.
    wants_y: bool = True
    #: A value of μ, or of any other quantity itself, whose chance of being exceeded is wanted.
    above: float | None = None
    #: Whether it is for a plot, which needs of a new y only an interval that satisfies the eye.
    is_drawn: bool = False

    @property
    def is_f(self) -> bool:
        """Whether it is about f itself, which alone has a μ and a y."""
        return self.quantity.is_f and not self.is_centred

    def has_y(self, model: ObservationModel, rows: Data) -> bool:
        """Whether a new y is described at these rows."""
        return self.is_f and self.wants_y and not model.lacking_in(rows)


def columns_for(
    question: Question,
    marginal: MarginalLikelihood,
    thetas: Array,
    weights: Array,
    rows: Data,
    moments: Array,
) -> dict[str, Array]:
    """Each variable, as a vector over the rows. `moments` is from `PosteriorOfF.mixture`."""
    model, ci_prob = marginal.likelihood.observation_model, question.ci_prob
    means, variances = moments[:2]
    averaged = moments[-2:] if model.link.name == "log" else moments[:2]
    f = Mixture(weights, of_f := Normal(means, np.sqrt(variances)))
    columns = _moments("f", f) | _interval("f", f, ci_prob)
    has_y, has_cdf = question.has_y(model, rows), not model.why_without("cdf")
    if has_y and has_cdf and question.is_drawn and model.most_drawn_parts:
        few, shares = _thinned(weights, model.most_drawn_parts)
        of_few = marginal.predictive(thetas[few], rows, means[few], variances[few])
        columns |= _interval("y", Mixture(shares, of_few), ci_prob)
    elif has_y:
        # A row that lacks its error bar is worked with any, and then blanked.
        lacking = model.is_unknown_at(rows)
        filled = {name: np.where(lacking, 1.0, given) for name, given in rows.row_data.items()}
        predictive = partial(marginal.predictive, thetas, replace(rows, row_data=filled))
        y, of_y = Mixture(weights, predictive(means, variances)), {}
        if not model.why_without("moments"):
            of_y = _moments(
                "y", y if len(moments) == 2 else Mixture(weights, predictive(*averaged))
            )
        of_y |= _interval("y", y, ci_prob) if has_cdf else {}
        of_y |= {"log_density": y.log_density(rows.y)} if question.is_scored else {}
        of_y |= {"y_median": y.quantile(0.5)} if has_cdf else {}
        if isinstance(schema := rows.schema, OrderedSchema):
            for label, code in zip(schema.classes, schema.codes, strict=True):
                of_y[f"p_class_{label}"] = np.exp(y.log_density(np.full(len(rows.y), float(code))))
        columns |= {name: np.where(lacking, np.nan, values) for name, values in of_y.items()}
    if question.is_f and not model.link.is_identity:
        mu = Mixture(weights, ThroughLink(of_f, model.link))
        for_moments = ThroughLink(Normal(averaged[0], np.sqrt(averaged[1])), model.link)
        columns |= _moments("mu", Mixture(weights, for_moments))
        columns |= _interval("mu", mu, ci_prob) | {"mu_median": mu.quantile(0.5)}
    if (above := question.above) is not None:
        threshold = model.link.threshold(above) if question.is_f else above
        with np.errstate(divide="ignore", invalid="ignore"):
            columns["p_above"] = weights @ np.nan_to_num(ndtr((means - threshold) / of_f.sd))
    return columns


def notes_on(
    columns: dict[str, Array], question: Question, model: ObservationModel, rows: Data
) -> dict[str, Any]:
    """The attributes that say what scale the variables are on, and why any is missing."""
    attrs: dict[str, Any] = {}
    reasons = []
    if not model.link.is_identity:
        attrs |= (
            {"transform": model.link.name}
            if model.link is model.transform
            else {"mu": model.mu_label(rows.schema)}
        )
        moments = (name for name in columns if name.endswith(("_mean", "_sd")))
        if dominated := [name for name in moments if np.isnan(columns[name]).any()]:
            reasons.append(f"{' or '.join(dominated)} {_DOMINATED}")
    if question.is_f and question.wants_y and (why := why_without_y(model, rows)):
        reasons.append(f"there is no y, because {why}")
    if question.has_y(model, rows):
        if isinstance(schema := rows.schema, OrderedSchema) and schema.codes != schema.classes:
            attrs["classes"] = (
                f"y counts from 0 through {listing(schema.classes, len(schema.codes))}"
            )
        lacks = {
            "y_mean or y_sd": model.why_without("moments"),
            "interval for y": model.why_without("cdf"),
        }
        reasons += [f"there is no {what}, because {why}" for what, why in lacks.items() if why]
    return attrs | ({"missing": "; ".join(reasons)} if reasons else {})


def _thinned(weights: Array, most: int) -> tuple[Array, Array]:
    """A stratified sample of a mixture's parts, and their weights in it."""
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    # Even steps could land on the same stratum of every draw.
    offsets = np.random.default_rng(0).random(most)
    places = (np.arange(most) + offsets) / most
    kept, counts = np.unique(np.searchsorted(np.cumsum(weights), places), return_counts=True)
    return kept, counts / most


def _moments(name: str, mixture: Mixture) -> dict[str, Array]:
    return {f"{name}_mean": mixture.mean(), f"{name}_sd": mixture.sd()}


def _interval(name: str, mixture: Mixture, ci_prob: float) -> dict[str, Array]:
    tail = (1 - ci_prob) / 2
    return {
        f"{name}_lower": mixture.quantile(tail),
        f"{name}_upper": mixture.quantile((1 + ci_prob) / 2),
    }
