"""The two errors of an approximate solver, and how large each may be."""

from typing import NamedTuple

import numpy as np

#: Errors under the first hardly exceed Monte Carlo error; from the second on, they mislead.
HYPERPARAMETER_LIMITS = 0.25, 1.0
PREDICTION_LIMITS = 0.1, 0.3


class Error(NamedTuple):
    #: The sd of the log likelihood's error over the posterior. To first order, no posterior mean
    #: moves by more of its own sds than this.
    hyperparameters: float
    #: The change in the mean and sd of f or of a term, as √(2 KL), at the worst tenth of probes.
    predictions: float

    def exceeds(self, level: int) -> tuple[bool, bool]:
        return (
            not self.hyperparameters <= HYPERPARAMETER_LIMITS[level],
            not self.predictions <= PREDICTION_LIMITS[level],
        )

    @property
    def is_negligible(self) -> bool:
        return not any(self.exceeds(0))

    @property
    def misleads(self) -> bool:
        return any(self.exceeds(1))

    @property
    def size(self) -> float:
        """As a multiple of what is negligible."""
        limits = HYPERPARAMETER_LIMITS[0], PREDICTION_LIMITS[0]
        return float(np.max(np.divide(self, limits)))
