"""Numba's decorators for the solvers' inner loops, which run without holding the GIL."""

import numba

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}

#: This compiles a function that Python calls, and caches the machine code on disk.
native = numba.njit(cache=True, **_OPTIONS)
#: This compiles a helper into each compiled function that calls it.
inlined = numba.njit(forceinline=True, **_OPTIONS)
