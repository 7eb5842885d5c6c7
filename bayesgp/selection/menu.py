"""What a search can choose from: options that a model may take or leave."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
import pymc as pm

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.dot_product import Constant
from bayesgp.model.base import Model
from bayesgp.parameters.default_priors import LogNormal

#: An option that claims something about the data must raise the evidence by a factor of e.
CLAIM = 1.0
#: Candidates share most of their priors, and PyMC takes milliseconds to build each.
_REMEMBERED_PRIORS = 64


@dataclass(frozen=True)
class Option:
    """One part of a model."""

    name: str
    #: What it says about the data.
    sentence: str
    #: How much log evidence it must add: to be taken, or if it is required, to be described.
    price: float = CLAIM
    #: Options of one family exclude each other.
    family: str | None = None
    #: Whether every candidate has it, under a prior that lets it shrink.
    is_required: bool = False


#: Chance can imitate these two, and each changes how f goes on beyond the data. So they need
#: strong evidence, which is a factor of 20.
CHANGE = Option("change", "Its level shifts, at a place that is estimated.", 3 * CLAIM)
STRETCH = Option("stretch", "It changes more quickly in some parts than in others.", 3 * CLAIM)

#: The options that one candidate takes.
type Design = frozenset[Option]


class Menu(ABC):
    """The options for one kind of data, in the order to try them, and the model that any make."""

    options: list[Option]
    #: Where the search begins.
    start: Design

    @abstractmethod
    def arguments(self, design: Design, spread: float) -> dict[str, Any]:
        """`kernel` and `mean` for `GP`, where y has this spread on the model's scale."""

    def suggested(self, design: Design, model: Model, theta: Array) -> Option | None:
        """Add and return an option that this design's model seems to lack, at its mode θ."""
        return None


def price_of(design: Design) -> float:
    """The log evidence that a design pays for the parts which it could have done without."""
    return sum(option.price for option in design if not option.is_required)


def toggled(design: Design, option: Option) -> Design:
    """The design without the option if it has it, and otherwise with it in place of its rivals."""
    if option in design:
        return design - {option}
    rivals = {other for other in design if option.family and other.family == option.family}
    return design - rivals | {option}


def summed(terms: Iterable[Kernel]) -> Kernel:
    """The sum of these kernels. With none, f is only a level."""
    return reduce(add, list(terms) or [Constant()])


@lru_cache(_REMEMBERED_PRIORS)
def as_prior(prior: LogNormal, decimals: int = 3) -> Tensor:
    """The prior as a user would give it, rounded so that its printed form is the same prior."""
    return pm.LogNormal.dist(round(np.log(prior.median), decimals), float(f"{prior.log_sd:.3g}"))
