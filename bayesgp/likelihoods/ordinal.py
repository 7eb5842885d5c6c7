"""The likelihood of ratings, and of any other classes that have an order."""

import re
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy.special import logit

from bayesgp.base.arguments import check_choice
from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.base.storable import replaced
from bayesgp.data.classes import OrderedSchema
from bayesgp.data.schema import Data, Schema
from bayesgp.likelihoods.base import Reported
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.standard import LOGITS_PER_PROBIT, log_chance
from bayesgp.parameters import default_priors
from bayesgp.parameters.default_priors import DefaultPrior

#: The lowest and the highest class end this far out. An infinity would spoil the gradients.
_FAR = 1e6
#: About how much of the variance of f one class leaves open, in logits.
_ROUGH_VARIANCE = 1.5


class Ordinal(Likelihood):
    """Ordered classes: y is the one between whose `cutpoints` f plus a logistic error falls.

    y holds whole numbers, or is an ordered pandas category, which gets this likelihood by itself.
    The cutpoints average 0, since the mean's intercept moves them all. `predict` adds
    `p_class_<label>` for each class. In its other columns, and in the trace, whole numbers stand
    for themselves, and any other classes are coded from 0.

    Parameters
    ----------
    link : "logit" or "probit"
        With the first, a change in f is one in the log odds of a higher class. With the second,
        the error is standard normal.
    **gaps : hyperparameters, optional
        `gap_1` is the distance from the first cutpoint to the second, and so on.

    Examples
    --------
    >>> model = bg.GP([1, 2, 3, 4, 5], [1, 3, 2, 4, 4], likelihood=bg.Ordinal())
    """

    discrete, may_floor_sites, class_schema = True, True, OrderedSchema
    stored_fields = ("link", "possible_y")

    def __init__(self, link: str = "logit", **gaps: Any) -> None:
        check_choice("link", link, ["logit", "probit"])
        super().__init__(**gaps)
        self.link = link

    def default_prior(self, name: str) -> DefaultPrior | None:
        if not re.fullmatch(r"gap_[1-9]\d*", name):
            return None
        return default_priors.class_gap(len(self.possible_y) or 1, self._unit)

    @property
    def _unit(self) -> float:
        """One logit, in the link's own units."""
        return 1 / LOGITS_PER_PROBIT if vars(self).get("link") == "probit" else 1.0

    @property
    def has_known_moments(self) -> bool:
        return True

    def f_in_words(self, schema: Schema) -> str:
        return f"latent {schema.target}"

    def adapted_to(self, data: Data, given: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        assert isinstance(data.schema, OrderedSchema)
        adapted = replaced(self, possible_y=data.schema.codes)
        if surplus := given.keys() - adapted.gap_names:
            raise ValueError(f"{len(data.schema.codes)} classes have no {listing(sorted(surplus))}")
        return adapted, dict.fromkeys(adapted.gap_names) | given

    @property
    def gap_names(self) -> list[str]:
        """Its hyperparameters, once it knows the classes."""
        return [f"gap_{k}" for k in range(1, len(self.possible_y) - 1)]

    def _cutpoints(self, gaps: dict[str, Any]) -> list[Any]:
        """From tensors or from arrays."""
        places = [0.0]
        for name in self.gap_names:
            places.append(places[-1] + gaps[name])
        return [place - sum(places) / len(places) for place in places]

    def _cutpoint_above(self, y: Tensor, gaps: dict[str, Tensor]) -> Tensor:
        """The upper end of the highest class that is no more than y."""
        end = pt.full_like(y, -_FAR)
        for value, place in zip(self.possible_y, [*self._cutpoints(gaps), _FAR], strict=True):
            end = pt.where(y >= value, place, end)
        return end

    def reported(self, **gaps: Array) -> Reported:
        return {
            "cutpoints": ("cutpoint", np.stack(np.broadcast_arrays(*self._cutpoints(gaps)), -1))
        }

    def log_density(self, y: Tensor, f: Tensor, **gaps: Tensor) -> Tensor:
        lower, upper = self._cutpoint_above(y - 1, gaps), self._cutpoint_above(y, gaps)
        if self.link == "logit":  # then the difference of two probabilities is a product
            return pt.log1mexp(lower - upper) - pt.softplus(f - upper) - pt.softplus(lower - f)
        # In the lower tail, the difference keeps its digits.
        near, far = pt.minimum(upper - f, f - lower), pt.minimum(lower - f, f - upper)
        of_near = log_chance(self.link, near)
        return of_near + pt.log1mexp(log_chance(self.link, far) - of_near)

    def log_cdf(self, y: Tensor, f: Tensor, **gaps: Tensor) -> Tensor:
        return log_chance(self.link, self._cutpoint_above(y, gaps) - f)

    def draw(self, f: Array, rng: np.random.Generator, **gaps: Array) -> Array:
        latent = rng.logistic(f) if self.link == "logit" else rng.normal(f)
        return np.take(self.possible_y, sum(latent > place for place in self._cutpoints(gaps)))

    def rough_f(self, y: Array, **row_data: Array) -> tuple[Array, Array]:
        """The middle of each row's class, between the cutpoints that the classes' shares give."""
        _, which, counts = np.unique(y, return_inverse=True, return_counts=True)
        ends, shares = counts.cumsum() / len(y), counts / len(y)
        middles = logit(ends - shares / 2) - logit(ends[:-1]).sum() / max(len(ends) - 1, 1)
        return self._unit * middles[which], np.full(len(y), self._unit**2 * _ROUGH_VARIANCE)


def implied_likelihood(y: Any, given: Any) -> Any:
    """The argument `likelihood`, which an ordered pandas category need not give."""
    is_ordered = getattr(getattr(y, "dtype", None), "ordered", False)
    return Ordinal() if given is None and is_ordered else given
