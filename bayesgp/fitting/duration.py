"""Tells the user, at the start, of a fit that will take long."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesgp.base.errors import warn
from bayesgp.inference.methods import MOST_METROPOLIS_PARAMETERS, Options, takes_surrogate
from bayesgp.inference.nuts import DEFAULT_TUNING_DRAWS
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.choice import Problem
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.trace.groups import pointwise_draws

LONG_SECONDS = 600.0
#: A gradient takes about this many evaluations' time, and this many seconds of Python's.
_GRADIENT_EVALUATIONS, _GRADIENT_OVERHEAD = 3.5, 1e-3
#: Gradients for each parameter in a search from scratch, and for each draw of NUTS.
_SEARCH_GRADIENTS, _NUTS_GRADIENTS = 60, 16
#: An evaluation is timed if it should take under this; otherwise its size must do.
_MOST_TIMED_SECONDS = 3.0
#: No machine or kernel is likely to be this many times slower than a solver's own estimate.
_MOST_SLOWDOWN = 30


class DurationNotice:
    """Call it with each solver that a fit takes up. It warns at most once."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        predictive: bool,
        workers_for: Callable[[int], Workers],
    ) -> None:
        self._problem, self._options, self._predictive = problem, options, predictive
        self._workers_for, self._cores, self._has_warned = workers_for, 1, False

    def __call__(self, marginal: MarginalLikelihood) -> None:
        solver, options = marginal.solver, self._options
        self._cores = self._workers_for(solver.task_bytes).cores
        is_short = self._seconds(solver, options, _MOST_SLOWDOWN * solver.cost) < LONG_SECONDS
        if self._has_warned or is_short:
            return
        each = self._timed(marginal) if solver.cost < _MOST_TIMED_SECONDS else solver.cost
        if (total := self._seconds(solver, options, each)) < LONG_SECONDS:
            return
        others = [m for m in ("mcmc", "laplace", "map") if m != options.method]
        times = {m: self._seconds(solver, replace(options, method=m), each) for m in others}
        choices = [f'method="{m}" ({_in_words(t)})' for m, t in times.items() if t < total / 2]
        choices += ["a random subset of the rows", "fewer inputs"][: 1 + (solver.X.shape[1] > 1)]
        warn(
            f"this fit will take {_in_words(total)}, with the {solver.name} solver on "
            f"{self._cores} core{'s' * (self._cores > 1)}. Quicker choices: {'; '.join(choices)}",
            UserWarning,  # it casts no doubt on the result
        )
        self._has_warned = True

    def _timed(self, marginal: MarginalLikelihood) -> float:
        theta = np.ones((1, self._problem.declarations.vector.size))
        times = []
        with single_threaded_blas:
            for _ in range(2):  # the first may compile
                start = time.perf_counter()
                replace(marginal, store=None, ledger=None).log_density(theta)
                times.append(time.perf_counter() - start)
        # At an impossible θ a factorisation stops early, so it can only raise the estimate.
        return max(min(times), marginal.solver.cost / 2)

    def _seconds(self, solver: Solver, options: Options, each: float) -> float:
        """The fit's time, if one evaluation takes `each`. It is right to a factor of about two."""
        size, draws = self._problem.declarations.vector.size, options.chains * options.draws
        scored = min(draws, pointwise_draws(len(solver.X), solver.is_slow)) * self._predictive
        gradients = 30 + 2 * size if solver.is_slow else _SEARCH_GRADIENTS * size
        values, cores = 60.0 * bool(solver.approximation), self._cores
        if options.method == "laplace":
            values += scored + (100 if solver.is_slow else draws)
        elif takes_surrogate(options.method, size, solver.is_slow):
            gradients, values = gradients + 50, values + 30 + 2 * scored
        elif options.method == "nuts" or (
            options.method == "mcmc" and size > MOST_METROPOLIS_PARAMETERS
        ):
            tune = DEFAULT_TUNING_DRAWS if options.tune is None else options.tune
            gradients += _NUTS_GRADIENTS * (draws + options.chains * tune)
            values, cores = values + draws + scored, min(cores, options.chains)
        elif options.method != "map":
            gradients, values = gradients + 30 * size, values + 1_500 + 1.3 * draws + scored
        work = each * (values + _GRADIENT_EVALUATIONS * gradients) * bool(size)
        return work / cores + _GRADIENT_OVERHEAD * gradients


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return "about a minute"
    if seconds < 2 * 3600:
        return f"about {float(f'{seconds / 60:.2g}'):.0f} minutes"
    return f"about {seconds / 3600:,.0f} hours"
