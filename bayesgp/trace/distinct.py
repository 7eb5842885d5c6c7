"""Work on many draws of θ, with one factorisation for each distinct draw.

A Metropolis chain repeats a draw whenever it rejects a proposal.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, blocks, combinations_in
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import PosteriorOfF

#: From a batch's conditional, the rows of `thetas` that it covers, and where each is in the batch.
type Compute[F, T] = Callable[[F, Array, Array], T]


def for_each_distinct[F: PosteriorOfF, T](
    condition: Callable[[Array], F],
    batch_size: int,
    thetas: Array,
    compute: Compute[F, T],
    workers: Workers,
    title: str | None = None,
) -> Iterator[T]:
    """Condition once on each distinct row of `thetas`, in batches, and `compute` from that."""
    distinct, which = np.unique(thetas, axis=0, return_inverse=True)

    def task(batch: slice) -> T:
        conditional = refuse_impossible(condition(distinct[batch]))
        covered = np.flatnonzero((batch.start <= which) & (which < batch.stop))
        return compute(conditional, covered, which[covered] - batch.start)

    return workers.map(task, blocks(len(distinct), batch_size), title)


def draws_at(
    draw: Callable[[Array, int, np.random.Generator], Array],
    thetas: Array,
    rng: np.random.Generator,
    workers: Workers,
    most_together: int | None = None,
) -> Array:
    """One draw for each row of `thetas`. Equal rows share a call of `draw(θ, count, rng)`."""
    rows = pd.Series(which := combinations_in(thetas, range(thetas.shape[1]))).groupby(which)
    size = most_together or len(thetas)
    places = [own[part] for own in rows.indices.values() for part in blocks(len(own), size)]
    tasks = zip(places, rng.spawn(len(places)), strict=True)
    drawn = workers.map(
        lambda task: draw(thetas[task[0][0]], len(task[0]), task[1]), tasks, "Drawing"
    )
    first = next(drawn)
    found = np.empty_like(first, shape=(len(thetas), *first.shape[1:]))
    for own, values in zip(places, chain([first], drawn), strict=True):
        found[own] = values
    return found


def refuse_impossible[F: PosteriorOfF](conditional: F) -> F:
    """The conditional of some posterior draws, once it is known to hold at all of them."""
    if not np.isfinite(conditional.log_likelihood).all():
        raise ValueError("the covariance is not positive definite at some posterior draws")
    return conditional
