"""Numba's decorators for the solvers' inner loops, which run without holding the GIL."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}

#: This compiles a helper into each compiled function that calls it.
inlined = numba.njit(forceinline=True, **_OPTIONS)


def native(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache the machine code on disk if that can be."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Numba has found no folder that it can write in
        return numba.njit(function, **_OPTIONS)
