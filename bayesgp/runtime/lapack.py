"""In-place LAPACK on stacks of matrices, without holding the GIL.

SciPy's Python wrappers keep the GIL, so threads would take turns; we call the routines that it
exports for compiled code. Arrays are C-ordered, which LAPACK reads as their transposes: the
factor L of K = L Lᵀ sits, transposed, in the upper triangle, and right-hand sides are rows.
"""

import ctypes
import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array

_SMALL_BLOCK = 64
_FEW_ROWS = 3


@cache
def _routine(library: str, name: str) -> Callable[..., None]:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None)(address)


def _int(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


def _double(value: float) -> Any:
    return ctypes.byref(ctypes.c_double(value))


def _pointers(stack: Array) -> list[ctypes.c_void_p]:
    if not (stack.ndim == 3 and stack.dtype == np.float64 and stack.flags.carray):
        raise TypeError("LAPACK needs a writeable, C-ordered stack of float64 matrices")
    start, step = stack.ctypes.data, stack[0].nbytes
    return [ctypes.c_void_p(start + position * step) for position in range(len(stack))]


def cholesky(matrices: Array) -> Array:
    """K becomes L. Returns whether each matrix was positive definite."""
    routine, size, status = _routine("lapack", "dpotrf"), _int(matrices.shape[1]), ctypes.c_int()
    succeeded = []
    for matrix in _pointers(matrices):
        routine(b"L", size, matrix, size, ctypes.byref(status))
        succeeded.append(status.value == 0)
    return np.array(succeeded)


def invert_factor(factors: Array) -> None:
    """L becomes L⁻¹.

    By halves, [[A, 0], [B, C]]⁻¹ = [[A⁻¹, 0], [−C⁻¹ B A⁻¹, C⁻¹]], which leaves nearly all the work
    to matrix products and takes two thirds of the time of OpenBLAS's own routine.
    """
    whole, multiply = _routine("lapack", "dtrtri"), _routine("blas", "dtrmm")
    size = factors.shape[1]
    stride = _int(size)

    def invert(corner: int, count: int) -> None:
        A = ctypes.c_void_p(corner)
        if count <= _SMALL_BLOCK:
            whole(b"L", b"N", _int(count), A, stride, _int(0))
            return
        half = count // 2
        B, C = ctypes.c_void_p(corner + 8 * half), corner + 8 * half * (size + 1)
        invert(corner, half)
        invert(C, count - half)
        shape = _int(count - half), _int(half)
        multiply(b"R", b"L", b"N", b"N", *shape, _double(1.0), A, stride, B, stride)
        multiply(
            b"L", b"L", b"N", b"N", *shape, _double(-1.0), ctypes.c_void_p(C), stride, B, stride
        )

    for factor in _pointers(factors):
        invert(factor.value or 0, size)


def invert_from_factor(factors: Array) -> None:
    """L becomes one triangle of K⁻¹."""
    invert_factor(factors)
    routine, size = _routine("lapack", "dlauum"), _int(factors.shape[1])
    for factor in _pointers(factors):
        routine(b"L", size, factor, size, _int(0))


def solve(factors: Array, rows: Array, transpose: bool = False) -> None:
    """Each row b becomes L⁻¹b, or L⁻ᵀb."""
    _, count, length = rows.shape
    options, size = (b"L", b"T" if transpose else b"N", b"N"), _int(length)
    pairs = zip(_pointers(factors), _pointers(rows), strict=True)
    # The routine for many rows first copies all of L, which a few rows do not repay.
    if count <= _FEW_ROWS and length > _SMALL_BLOCK:
        routine, one = _routine("blas", "dtrsv"), _int(1)
        for (factor, right), row in itertools.product(pairs, range(count)):
            start = ctypes.c_void_p((right.value or 0) + 8 * row * length)
            routine(*options, size, factor, size, start, one)
    else:
        routine, many, one = _routine("blas", "dtrsm"), _int(count), _double(1.0)
        for factor, right in pairs:
            routine(b"L", *options, size, many, one, factor, size, right, size)


def subtract_from_gram(matrices: Array, rows: Array) -> None:
    """One triangle of A becomes that of Σ b bᵀ − A, summed over the rows b."""
    routine, count, size = _routine("blas", "dsyrk"), _int(rows.shape[1]), _int(rows.shape[2])
    for matrix, right in zip(_pointers(matrices), _pointers(rows), strict=True):
        routine(b"L", b"N", size, count, _double(1.0), right, size, _double(-1.0), matrix, size)
