"""A SIMD vector for Numba: eight float64 values, or "lanes", that one instruction works on.

Numba vectorises only an innermost loop, and keeps its sums in memory. Vecchia's small regressions
need their sums in registers, so this module gives Numba LLVM's vector type, with +, − and × lane by
lane. LLVM translates it for any processor. Against plain loops it makes those regressions 1.6 times
as fast with 20 to 30 neighbours, and 4 times as fast with 100.

Vectors exist only inside compiled functions. Compile those with `native_with_simd`.
"""

import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

from bayesgp.base.arrays import Array
from bayesgp.runtime.jit import inlined, native

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_SOURCE_DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


def native_with_simd(function: Callable[..., Any]) -> Any:
    """Compile as `jit.native` does, with a cache on disk that an edit to this file invalidates.

    Numba watches only the file that defines `function`. But it names its cache files after the
    function, so a digest of this file goes into that name.
    """
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    return native(function)


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes("lanes")


@inlined
def aligned_zeros(height: int, width: int) -> Array:
    """Return zeros of shape (height, width), placed so that no vector spans two cache lines."""
    buffer = np.zeros(height * width + LANES)
    start = -np.intp(buffer.ctypes.data) // buffer.itemsize % LANES
    return buffer[start : start + height * width].reshape(height, width)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector array.flat[LANES * index : LANES * (index + 1)].

    `array` must be C-ordered float64. Nothing checks that `index` is within it.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return (_lanes(array, types.intp), emit) if _holds_lanes(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the vector `value` where `load(array, index)` reads, with no check of the bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return (types.none(array, types.intp, _lanes), emit) if _holds_lanes(array) else None


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """Return the vector that has `number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float64), emit


@intrinsic
def reciprocal_sqrt(_: Any, value: Any) -> Any:
    """Return 1 / √value in each lane, which is NaN where `value` is negative."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.fdiv(_VECTOR([1.0] * LANES), builder.call(root, arguments))

    return _lanes(_lanes), emit


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    """Make each of Python's `operators` apply this LLVM instruction to two vectors."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            # "contract" lets LLVM fuse a product and a sum into one instruction.
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _lanes(_lanes, _lanes), emit

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda a, b: apply(a, b)) if a == b == _lanes else None

    for each in operators:
        overload(each)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
