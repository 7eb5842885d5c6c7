"""How the solvers' inner loops are compiled: once for each machine, and free of the GIL."""

import numba

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}

native = numba.njit(cache=True, **_OPTIONS)
inlined = numba.njit(forceinline=True, **_OPTIONS)
