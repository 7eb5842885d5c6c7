"""How many evaluations of the likelihood a fit may spend."""

import math
from typing import NamedTuple

#: At a millisecond each, this many evaluations are affordable. Fewer than the least will not do.
_AT_A_MILLISECOND, _LEAST_EVALUATIONS = 2_000, 300
#: A gradient takes as long as this many evaluations.
GRADIENT_EVALUATIONS = 3.5
#: A search for modes from spread-out starts takes about this many.
SEARCH_EVALUATIONS = 1_300
#: To remove an error of one sd is worth this many more seconds. No error counts as over the most.
_SECONDS_FOR_ONE_SD, _MOST_SDS = 1_200.0, 3.0


class Budget(NamedTuple):
    """All that cost decides follows from the seconds that one evaluation takes on one core.

    Those come from a solver's model of its cost and never from the clock, so that a seed gives the
    same draws on any machine.
    """

    seconds: float

    @property
    def evaluations(self) -> float:
        """A likelihood that is four times as dear gets half the evaluations, and twice the time."""
        scale = math.sqrt(1e-3 / max(self.seconds, 1e-12))
        return max(_AT_A_MILLISECOND * scale, _LEAST_EVALUATIONS)

    def affords(self, evaluations: float) -> bool:
        """Whether so many evaluations are within the budget."""
        return evaluations <= self.evaluations

    def share(self, fraction: float, most: int) -> int:
        """This fraction of the evaluations, or `most` if that is fewer."""
        return min(math.ceil(fraction * self.evaluations), most)

    def is_worth(self, evaluations: float, error: float) -> bool:
        """Whether to go over the budget by so many evaluations, to remove an error of so many sds.

        The harm of an error grows as its square.
        """
        return evaluations * self.seconds <= _SECONDS_FOR_ONE_SD * min(error, _MOST_SDS) ** 2
