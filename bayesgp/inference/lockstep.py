"""Runs jobs that each ask for one gradient at a time, so that their gradients come in batches.

On few rows Python's overhead is most of a gradient's time, and a batch pays it once. SciPy's
optimisers cannot be stepped from outside, so each job is a greenlet that pauses at every request.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import numpy as np
from greenlet import getcurrent, greenlet

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.runtime.workers import Workers

#: From a point, to the log density and its gradient there.
type Slope = Callable[[Array], tuple[float, Array]]


def in_lockstep[T, R](
    job: Callable[[Slope, T], R],
    items: Sequence[T],
    density: Density,
    workers: Workers,
    title: str | None = None,
) -> list[R]:
    """Return `job(slope, item)` for each item, where `slope` is that of the density."""

    def run(part: slice) -> list[R]:
        runners = [greenlet(partial(job, getcurrent().switch, item)) for item in items[part]]
        # Each one's latest request; or once it has ended, its result.
        latest = {runner: runner.switch() for runner in runners}
        while waiting := [runner for runner in runners if not runner.dead]:
            workers.checkpoint()
            found = density.gradients(np.array([latest[runner] for runner in waiting]))
            for runner, value, gradient in zip(waiting, *found, strict=True):
                latest[runner] = runner.switch(value, gradient)
        return list(latest.values())

    return list(chain(*workers.map(run, density.gradient_batches(len(items)), title)))
