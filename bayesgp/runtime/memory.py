"""What is kept for reuse: an object's own programs, and a bounded store of results."""

import json
import threading
from collections.abc import Callable, Hashable
from functools import cached_property, wraps
from typing import Any, ClassVar, Concatenate

from cachetools import LRUCache

from bayesgp.base.arrays import Array
from bayesgp.base.storable import Storable, encode, users_classes
from bayesgp.runtime.numpy_graph import PYTENSOR_LOCK
from bayesgp.runtime.settings import standard_settings

#: A store holds about this many bytes.
_STORE_BYTES = 10**8
#: The programs of this many parts of models are kept, at up to half a megabyte each.
_SHARED_PARTS = 64


class Remembers:
    """An object that keeps what it has worked out, and leaves that out of copies and pickles."""

    @cached_property
    def programs(self) -> dict[Hashable, Any]:
        """What the functions marked `compiled` have built for this object."""
        return vars(self).setdefault("programs", {})  # one dictionary, even if two threads ask

    @cached_property
    def latest(self) -> dict[Hashable, Any]:
        """Results that hold data, and so are never shared with another object."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        cls, state = type(self), vars(self).items()
        return {k: v for k, v in state if not isinstance(getattr(cls, k, None), cached_property)}


class SharesPrograms(Storable, Remembers):
    """A part whose programs also serve every equal part, such as the same kernel on other data."""

    _recent: ClassVar[LRUCache] = LRUCache(_SHARED_PARTS)

    @cached_property
    def programs(self) -> dict[Hashable, Any]:
        if users_classes(self):  # its code may read more than its attributes
            return super().programs
        try:
            description = json.dumps(encode(self))
        except TypeError:  # outside our models, a setting may be a PyTensor variable
            return super().programs
        with PYTENSOR_LOCK:
            return self._recent.setdefault(description, {})


def compiled[Owner: Remembers, **P, T](
    build: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Owner, P], T]:
    """Run `build` once for each owner and arguments. The result lives as long as the owner."""

    def get(owner: Owner, /, *arguments: P.args, **options: P.kwargs) -> T:
        key, programs = (build, arguments, *options.items()), owner.programs
        if key not in programs:
            with PYTENSOR_LOCK, standard_settings:
                if key not in programs:
                    programs[key] = build(owner, *arguments, **options)
        return programs[key]

    return wraps(build)(get)


class Store[T]:
    """Results by their values of θ. When it is full, the least recently used go first.

    Threads may share it. It pickles as an empty one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: Any = LRUCache(_STORE_BYTES, getsizeof=lambda entry: entry[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, ()

    def get(self, thetas: Array) -> T | None:
        """The result that was stored for exactly these values, if it is still here."""
        with self._lock:
            return self._kept.get((thetas.shape, thetas.tobytes()), [None])[0]

    def put(self, thetas: Array, result: T, nbytes: int) -> None:
        """Keep a result that takes `nbytes`, unless it alone would overfill the store."""
        if (size := nbytes + thetas.nbytes) <= self._kept.maxsize:
            with self._lock:
                self._kept[thetas.shape, thetas.tobytes()] = result, size
