"""Joint draws at any number of rows, by pathwise conditioning (Wilson et al. 2020).

A function is drawn from the prior, at the training rows and at the new ones. It is then corrected
by what the gap between the data and its own would teach. No matrix over the new rows is formed.
"""

import numpy as np
from scipy import sparse

from bayesgp.base.arrays import Array, blocks
from bayesgp.kernels.evaluate import cross_covariance
from bayesgp.kernels.waves import draw_waves, has_waves
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity, quantity_of
from bayesgp.solvers.gaussian_draws import (
    MOST_JOINT_ROWS,
    correlated_noise,
    distinct_rows,
    refuse_too_many,
)

#: Up to this many distinct rows, a factorisation costs less than waves do.
FEW_DRAWN_ROWS = 1_000
_HELD_ENTRIES = 2**20


def suits_paths(process: Process, rows: int) -> bool:
    """Whether draws at so many distinct rows should be paths, and not from a factorisation."""
    if rows <= FEW_DRAWN_ROWS or process.kernel is None:
        return False
    return rows > MOST_JOINT_ROWS or has_waves(process.kernel)


class PriorPaths:
    """Functions from GP(0, k): `at_rows` holds them at `rows`, and `at_new` a quantity at X.

    The kernel's terms are independent, so each is drawn alone, at its own columns' distinct rows.
    """

    def __init__(
        self,
        of: Quantity,
        theta: Array,
        rows: Array,
        X: Array,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.at_rows, self.at_new = np.zeros((count, len(rows))), np.zeros((count, len(X)))
        self._theta, self._terms = theta, []
        for name, term in of.process.terms.items():
            part = quantity_of(of.process, name, of.column)
            old, of_old = distinct_rows(rows, term.columns)
            new, of_new = distinct_rows(X if name in of.terms else X[:0], term.columns)
            drawn = _draw_term(part, theta, old, new, count, rng)
            self.at_rows += drawn[:, of_old]
            if len(new):
                self.at_new += drawn[:, len(old) + of_new]
                self._terms.append((part, old, of_old, new, of_new))

    def covariance_times(self, vectors: Array) -> Array:
        """Σ k(x, row) v[row] at each new row x, for each row v of `vectors`."""
        found = np.zeros_like(self.at_new)
        for part, old, of_old, new, of_new in self._terms:
            gather = sparse.csr_array((np.ones(len(of_old)), of_old, np.arange(len(of_old) + 1)))
            sums, own = vectors @ gather, np.empty((len(vectors), len(new)))
            for block in blocks(len(new), _HELD_ENTRIES // len(old)):
                [cross] = cross_covariance(part.with_f, self._theta[None], new[block], old)
                own[:, block] = sums @ cross.T
            found += own[:, of_new]
        return found


def _draw_term(
    part: Quantity, theta: Array, old: Array, new: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draws of one term at the `old` rows, and then of this quantity of it at the `new`."""
    [term], both = part.terms.values(), np.vstack([old, new])
    if len(both) > FEW_DRAWN_ROWS and has_waves(term):
        values = len(both) if part.column is None else len(old)
        return draw_waves(term, theta, both, values, part.column, count, rng)
    refuse_too_many(both)
    covariance, first = np.zeros((len(both), len(both))), len(old)
    covariance[:first, :first] = cross_covariance(term, theta[None], old, old)[0]
    if len(new):
        covariance[first:, :first] = cross_covariance(part.with_f, theta[None], new, old)[0]
        covariance[first:, first:] = cross_covariance(part.with_itself, theta[None], new, new)[0]
    sds = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    return correlated_noise(covariance, count, rng, sds)
