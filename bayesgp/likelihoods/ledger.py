"""What a sampler's factorisations give on the side, kept so that none is made twice.

A trace needs the mean's weights at every draw, and leave-one-out moments at many. Both follow from
the factorisation that gave the draw its likelihood, which is too large to keep.
"""

from typing import Any, NamedTuple

from bayesgp.base.arrays import Array
from bayesgp.solvers.base import Conditional

#: More weights than this would take too much memory, at every θ that a sampler tries.
_MOST_WEIGHTS = 24


class Byproducts(NamedTuple):
    """The results of `Conditional.weights` and `Conditional.leave_one_out`, at one θ."""

    weights: tuple[Array, Array]
    left_out: tuple[Array, Array] | None


def byproducts(conditional: Conditional, rows: Array | None) -> list[Byproducts]:
    """Those of each θ in the batch; with the leave-one-out moments of any `rows`."""
    weights = zip(*conditional.weights(), strict=True)
    if rows is None:
        return [Byproducts(each, None) for each in weights]
    return list(map(Byproducts, weights, zip(*conditional.leave_one_out(rows), strict=True)))


class Ledger:
    """Byproducts by θ. Threads may share it, and it pickles as None: others' notes would be lost.

    Leave-one-out moments cost extra, so they are kept only at the θ that have been earmarked, and
    only if there are `rows` to leave out.
    """

    def __init__(self, rows: Array | None) -> None:
        self._rows, self._earmarked, self._entries = rows, set[bytes](), dict[bytes, Byproducts]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def earmark(self, thetas: Array) -> None:
        """Say that these θ, which are about to be evaluated, will probably become draws."""
        self._earmarked = {theta.tobytes() for theta in thetas}

    def note(self, conditional: Conditional) -> None:
        """Keep the byproducts of this batch."""
        if conditional.scales.shape[1] <= _MOST_WEIGHTS:
            keys = [theta.tobytes() for theta in conditional.batch.thetas]
            rows = None if self._earmarked.isdisjoint(keys) else self._rows
            self._entries.update(zip(keys, byproducts(conditional, rows), strict=True))

    def get(self, theta: Array) -> Byproducts | None:
        """What was kept for exactly this θ, if anything."""
        return self._entries.get(theta.tobytes())
