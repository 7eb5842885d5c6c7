"""Does one job for each of many series. One that fails is named, and the others are kept."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.errors import FitWarning, listing, warn
from bayesgp.runtime.workers import Workers

#: A new process takes about this long to import and compile, which more work than twice it repays.
_STARTING_SECONDS = 6.0
_MOST_MESSAGES = 5

#: Given one series' item and the cores that it may use.
type Job[T, R] = Callable[[T, int | None], R]


class _Outcome(NamedTuple):
    result: Any
    error: Exception | None
    warned: list[tuple[str, type[Warning]]]


def for_each_series[T, R](
    job: Job[T, R],
    items: Mapping[str, T],
    workers: Workers,
    title: str = "",
    seconds_each: float = 0.0,
) -> tuple[dict[str, R], dict[str, str]]:
    """The results, and the reason for each failure, by label. If all fail, that is an error."""
    # On an executor's threads, the jobs' own changes to the filters may be undone out of turn.
    with warnings.catch_warnings(), workers:
        found = _outcomes(job, list(items.values()), workers, title, seconds_each)
        outcomes = dict(zip(items, found, strict=True))
    errors = {label: each.error for label, each in outcomes.items() if each.error is not None}
    if len(errors) == len(items):
        label, error = next(iter(errors.items()))
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"in the series {label!r}, {error}") from error
    messages: dict[tuple[str, type[Warning]], list[str]] = {}
    for label, error in errors.items():
        messages.setdefault((f"{error}. It is left out", FitWarning), []).append(label)
    for label, outcome in outcomes.items():
        for message in dict.fromkeys(outcome.warned):
            messages.setdefault(message, []).append(label)
    _relay(messages)
    results = {label: each.result for label, each in outcomes.items() if label not in errors}
    return results, {label: str(error) for label, error in errors.items()}


def with_generators[T](
    items: Mapping[str, T], seed: Seed
) -> dict[str, tuple[T, np.random.Generator]]:
    """Each series' item, beside a generator that no other series draws from."""
    streams = generator(seed).spawn(len(items))
    return {label: (items[label], own) for label, own in zip(items, streams, strict=True)}


def _outcomes(
    job: Job[Any, Any], items: list[Any], workers: Workers, title: str, seconds_each: float
) -> Iterator[_Outcome]:
    if not workers.is_local:
        return workers.spread(_attempt, (job, 1), items, title)
    is_long = len(items) * seconds_each >= 2 * _STARTING_SECONDS
    if is_long and (found := workers.in_processes(_attempt, (job, 1), items, title)):
        return found
    return workers.map(lambda item: _attempt((job, workers.cores), item), items, title, False)


def _attempt(shared: tuple[Job[Any, Any], int], item: Any) -> _Outcome:
    (job, cores), result, error = shared, None, None
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            result = job(item, cores)
        except (ValueError, TypeError) as raised:
            error = raised
    return _Outcome(result, error, [(str(each.message), each.category) for each in caught])


def _relay(messages: dict[tuple[str, type[Warning]], list[str]]) -> None:
    for (text, category), labels in list(messages.items())[:_MOST_MESSAGES]:
        warn(f"in the series {listing(labels, 5)}, {text}", category)
    if rest := list(messages.values())[_MOST_MESSAGES:]:
        labels = list(dict.fromkeys(label for own in rest for label in own))
        warn(f"there are more warnings, about the series {listing(labels)}: see bg.check")
