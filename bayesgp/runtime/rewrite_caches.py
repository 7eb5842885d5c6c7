"""Empties PyTensor's caches of Ops, which would keep every model alive until the process ends.

Some of PyTensor's rewriters are global, and remember which rewrites suit each Op that they have
seen. Our Ops hold a model's solver and data. PyTensor has no call that makes them forget.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from pymc.logprob.rewriting import logprob_rewrites_db
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import OpToRewriterTracker, Rewriter
from pytensor.graph.rewriting.db import RewriteDatabase


def forget_ops() -> None:
    """Empty those caches. They fill again as they are used."""
    for tracker in _trackers():
        tracker.get_trackers.cache_clear()


@cache
def _trackers() -> list[OpToRewriterTracker]:
    """The owners of the caches, from anywhere in PyTensor's and PyMC's databases of rewrites."""
    seen: dict[int, Any] = {}
    waiting = [optdb, logprob_rewrites_db]
    while waiting:
        if id(item := waiting.pop()) not in seen:
            seen[id(item)] = item
            waiting.extend(_parts(item))
    return [item for item in seen.values() if isinstance(item, OpToRewriterTracker)]


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, RewriteDatabase):
        named = (rewriter for tagged in item.__db__.values() for rewriter in tagged)
        return [*named, *vars(item).values()]
    if isinstance(item, Rewriter):
        return [*vars(item).values(), *(item if isinstance(item, Iterable) else ())]
    return item if isinstance(item, list | tuple) else ()
