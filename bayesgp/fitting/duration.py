"""Tells the user, at the start, of a fit that will take long."""

from collections.abc import Callable
from dataclasses import replace

from bayesgp.base.errors import Unsuitable, plural, warn
from bayesgp.inference.budget import Budget
from bayesgp.inference.strategy import Strategy
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Solver
from bayesgp.trace.groups import pointwise_draws

LONG_SECONDS = 600.0


class DurationNotice:
    """Hears of each strategy that a fit takes up. It warns again only if the outlook doubles."""

    def __init__(self, predictive: bool, workers_for: Callable[[int], Workers]) -> None:
        self._predictive, self._workers_for = predictive, workers_for
        self._threshold, self._is_first = LONG_SECONDS, True

    def __call__(self, solver: Solver, strategy: Strategy) -> None:
        cores = self._workers_for(solver.task_bytes).cores

        def seconds(strategy: Strategy) -> float:
            """Right to a factor of about two, on a recent processor."""
            scored = strategy.scored_positions(pointwise_draws(len(solver.X))).size
            scoring = 2 * strategy.options.shape[0] * scored * self._predictive
            return (strategy.evaluations + scoring) * strategy.budget.seconds / cores

        total = longest = seconds(strategy)
        if self._is_first and (finer := _finer(solver)):  # the first often proves too coarse
            longest = seconds(replace(strategy, budget=Budget(finer.seconds)))
        self._is_first = False
        if longest < self._threshold:
            return
        choices = []
        for method in ("mcmc", "laplace", "map"):
            options = replace(strategy.options, method=method)
            quicker = seconds(Strategy.choose(options, strategy.size, strategy.budget))
            if method != strategy.options.method and quicker < total / 2:
                choices.append(f'method="{method}" ({_in_words(quicker)})')
        choices += ["a random subset of the rows", "fewer inputs"][: 1 + (solver.X.shape[1] > 1)]
        if_refined = f", or {_in_words(longest)} if that must be made finer"
        warn(
            f"this fit will take {_in_words(total)} on {cores} {plural('core', cores)} "
            f"with the {solver.name} solver{if_refined if longest > total else ''}. "
            f"Quicker choices: {'; '.join(choices)}",
            UserWarning,  # it casts no doubt on the result
        )
        self._threshold = 2 * longest


def _finer(solver: Solver) -> Solver | None:
    try:
        return solver.approximation.finer() if solver.approximation else None
    except Unsuitable:
        return None


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return "about a minute"
    if seconds < 2 * 3600:
        return f"about {float(f'{seconds / 60:.2g}'):.0f} minutes"
    return f"about {seconds / 3600:,.0f} hours"
