"""The two errors of an approximate solver, and how large each may be."""

from typing import NamedTuple

import numpy as np


class Error(NamedTuple):
    """How far an approximate solver is from a much finer one."""

    #: The sd of the log likelihood's error over the posterior. To first order, no posterior mean
    #: moves by more of its own sds than this.
    hyperparameters: float
    #: The change in the mean and sd of f or of a term, as √(2 KL), at the worst tenth of probes.
    predictions: float

    def exceeds(self, limits: "Error") -> tuple[bool, bool]:
        """Whether each of the two errors is above its limit, or is NaN."""
        return not self[0] <= limits[0], not self[1] <= limits[1]

    @property
    def is_negligible(self) -> bool:
        """Whether both errors are about as small as Monte Carlo error."""
        return not any(self.exceeds(NEGLIGIBLE))

    @property
    def misleads(self) -> bool:
        """Whether either error is large enough to change a conclusion."""
        return any(self.exceeds(MISLEADING))

    @property
    def size(self) -> float:
        """The larger of the two errors, as a multiple of what is negligible."""
        return float(np.max(np.divide(self, NEGLIGIBLE)))


#: Errors up to the first hardly exceed Monte Carlo error. Above the second, they mislead.
NEGLIGIBLE, MISLEADING = Error(0.25, 0.1), Error(1.0, 0.3)
