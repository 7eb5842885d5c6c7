"""In-place LAPACK on stacks of matrices, without holding the GIL.

SciPy's Python wrappers keep the GIL, so threads would take turns. These functions call the routines
that SciPy exports for compiled code instead.

Every argument is a writeable, C-ordered float64 array whose first axis is the batch. LAPACK reads
such a matrix as its transpose. So the Cholesky factor L of K = L Lᵀ is stored as Lᵀ in the upper
triangle, and right-hand sides are rows. Nothing below the diagonal is ever read or written.
"""

import ctypes
import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array

#: Up to this many rows, a matrix goes straight to LAPACK's general routine.
_SMALL_MATRIX_SIZE = 64
#: Up to this many, dividing it would cost more in Python's time than it saves.
_UNDIVIDED_SIZE = 160
_FEW_RIGHT_HAND_SIDES = 3


@cache
def _routine(library: str, name: str) -> Callable[..., None]:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None)(address)


def _int(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


def _double(value: float) -> Any:
    return ctypes.byref(ctypes.c_double(value))


def _size(matrices: Array, rows: Array | None = None) -> int:
    """Return n, after checking for the shapes (batch, n, n) and (batch, count, n).

    LAPACK sees only addresses, so with any other shape it would read or write out of bounds.
    """
    shape = matrices.shape
    if len(shape) != 3 or shape[1] != shape[2]:
        raise ValueError(f"LAPACK needs square matrices, of shape (batch, n, n), not {shape}")
    if rows is not None and (rows.ndim != 3 or rows.shape[::2] != shape[::2]):
        raise ValueError(
            f"matrices of shape {shape} need rows of shape ({shape[0]}, count, {shape[2]}), "
            f"not {rows.shape}"
        )
    return shape[2]


def _pointers(stack: Array) -> list[ctypes.c_void_p]:
    if not (stack.dtype == np.float64 and stack.flags.carray):
        raise TypeError("LAPACK needs a writeable, C-ordered stack of float64 matrices")
    start, step = stack.ctypes.data, stack[0].nbytes
    return [ctypes.c_void_p(start + position * step) for position in range(len(stack))]


def cholesky(matrices: Array) -> Array:
    """Replace each K in `matrices`, of shape (batch, n, n), by its Cholesky factor L.

    Returns, with shape (batch,), whether LAPACK found each matrix positive definite. One that is
    not is left half factorised. A matrix that holds NaN may pass, and then its factor holds NaN.
    """
    routine, size, status = _routine("lapack", "dpotrf"), _int(_size(matrices)), ctypes.c_int()
    succeeded = []
    for matrix in _pointers(matrices):
        routine(b"L", size, matrix, size, ctypes.byref(status))
        succeeded.append(status.value == 0)
    return np.array(succeeded)


def invert_factor(factors: Array) -> None:
    """Replace each L in `factors`, of shape (batch, n, n), by L⁻¹, also stored transposed.

    It recurses on halves, with [[A, 0], [B, C]]⁻¹ = [[A⁻¹, 0], [−C⁻¹ B A⁻¹, C⁻¹]]. That leaves
    nearly all the work to matrix products, and takes two thirds of the time of OpenBLAS's own
    routine.
    """
    whole, multiply = _routine("lapack", "dtrtri"), _routine("blas", "dtrmm")
    size = _size(factors)
    stride = _int(size)

    def invert(corner: int, count: int) -> None:
        A = ctypes.c_void_p(corner)
        if count <= _SMALL_MATRIX_SIZE or size <= _UNDIVIDED_SIZE:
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


def inverse_diagonal(factors: Array) -> Array:
    """Return the diagonal of each K⁻¹, as (batch, n). `factors` holds each L, and is kept."""
    size = _size(factors)
    diagonals, inverse = np.empty((len(factors), size)), np.zeros((1, size, size))
    copy, length, [target] = _routine("lapack", "dlacpy"), _int(size), _pointers(inverse)
    for factor, diagonal in zip(_pointers(factors), diagonals, strict=True):
        # One matrix at a time stays in the cache. Its other triangle stays 0.
        copy(b"L", length, length, factor, length, target, length)
        invert_factor(inverse)
        np.vecdot(inverse[0], inverse[0], out=diagonal)
    return diagonals


def invert_from_factor(factors: Array) -> None:
    """Replace each L in `factors`, of shape (batch, n, n), by the upper triangle of K⁻¹."""
    invert_factor(factors)
    routine, size = _routine("lapack", "dlauum"), _int(factors.shape[1])
    for factor in _pointers(factors):
        routine(b"L", size, factor, size, _int(0))


def solve(factors: Array, rows: Array, transpose: bool = False) -> None:
    """Replace each row b of `rows` by L⁻¹b, or with `transpose` by L⁻ᵀb.

    `factors` has shape (batch, n, n), and `rows` has shape (batch, count, n).
    """
    length, count = _size(factors, rows), rows.shape[1]
    options, size = (b"L", b"T" if transpose else b"N", b"N"), _int(length)
    pairs = zip(_pointers(factors), _pointers(rows), strict=True)
    # The routine for many rows first copies all of L, which is not worth it for a few rows.
    if count <= _FEW_RIGHT_HAND_SIDES and length > _SMALL_MATRIX_SIZE:
        routine, one = _routine("blas", "dtrsv"), _int(1)
        for (factor, right), row in itertools.product(pairs, range(count)):
            start = ctypes.c_void_p((right.value or 0) + 8 * row * length)
            routine(*options, size, factor, size, start, one)
    else:
        routine, many, one = _routine("blas", "dtrsm"), _int(count), _double(1.0)
        for factor, right in pairs:
            routine(b"L", *options, size, many, one, factor, size, right, size)


def subtract_from_gram(matrices: Array, rows: Array) -> None:
    """Replace the upper triangle of each A by that of Σ b bᵀ − A, summed over its rows b.

    `matrices` has shape (batch, n, n), and `rows` has shape (batch, count, n).
    """
    _rank_update(matrices, rows, -1.0)


def add_gram(matrices: Array, rows: Array) -> None:
    """Add Σ b bᵀ to the upper triangle of each A. The shapes are those of `subtract_from_gram`."""
    _rank_update(matrices, rows, 1.0)


def _rank_update(matrices: Array, rows: Array, sign: float) -> None:
    size, count = _int(_size(matrices, rows)), _int(rows.shape[1])
    routine = _routine("blas", "dsyrk")
    for matrix, right in zip(_pointers(matrices), _pointers(rows), strict=True):
        routine(b"L", b"N", size, count, _double(1.0), right, size, _double(sign), matrix, size)
