"""What is kept for reuse."""

from collections.abc import Callable
from functools import lru_cache, wraps

from bayesgp.runtime.numpy_graph import PYTENSOR_LOCK


def compiled[K, T](build: Callable[[K], T]) -> Callable[[K], T]:
    """Remember what `build` made for recent arguments. PyTensor takes one thread at a time."""
    remembered = lru_cache(maxsize=32)(build)

    @wraps(build)
    def get(key: K) -> T:
        with PYTENSOR_LOCK:
            return remembered(key)

    return get
