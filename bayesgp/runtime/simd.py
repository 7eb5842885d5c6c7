"""Eight floats that compiled code holds in registers, and works on as one.

Numba vectorises only an innermost loop, and keeps its sums in memory. Small matrices need their
sums in registers, so this gives it LLVM's vector type, with +, − and ×, for any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

from bayesgp.base.arrays import Array
from bayesgp.runtime.jit import inlined

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes("lanes")


@inlined
def aligned_zeros(height: int, width: int) -> Array:
    """A matrix whose vectors do not straddle two lines of the cache."""
    room = np.zeros(height * width + LANES)
    start = -np.intp(room.ctypes.data) // room.itemsize % LANES
    return room[start : start + height * width].reshape(height, width)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    """The floats from LANES × place on. Nothing checks that the array has them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return (_lanes(array, types.intp), emit) if _holds_lanes(array) else None


@intrinsic
def store(_: Any, array: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return (types.none(array, types.intp, _lanes), emit) if _holds_lanes(array) else None


@intrinsic
def in_all(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float64), emit


@intrinsic
def reciprocal_root(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.fdiv(_VECTOR([1.0] * LANES), builder.call(root, arguments))

    return _lanes(_lanes), emit


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _lanes(_lanes, _lanes), emit

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda a, b: apply(a, b)) if a == b == _lanes else None

    for each in operators:
        overload(each)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
