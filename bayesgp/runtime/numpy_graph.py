"""Runs PyTensor graphs with NumPy, so that nobody waits for a compiler.

PyTensor rewrites the graph; each node then becomes one NumPy call. PyTensor's own Python linker
does much the same, but a `Program` keeps no state between calls, so threads can share it, and it
can compute the part of a graph that depends on the data alone just once.
"""

import operator
import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, vectorize_graph
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import graph_inputs
from pytensor.scalar import Add, Cast, Clip, Log1mexp, Mul, Softplus
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape_i
from pytensor.tensor.subtensor import Subtensor, unflatten_index_variables
from pytensor.tensor.utils import import_func_from_string

from bayesgp.base.arrays import Array, Tensor
from bayesgp.runtime.rewrite_caches import forget_ops

# Fused loops have no NumPy equivalent, and in-place steps would overwrite shared arrays.
NUMPY_MODE = Mode(linker="py", optimizer="fast_run").excluding("fusion", "inplace", "BlasOpt")

#: PyTensor builds and rewrites graphs in one thread at a time.
PYTENSOR_LOCK = threading.RLock()


class _Step(NamedTuple):
    """One node of a graph. The lists are positions among the slots, which hold its variables."""

    call: Callable[..., Any]
    reads: list[int]
    writes: list[int]
    #: No later step reads these, so their memory can go.
    frees: list[int]


class Program:
    """A function that computes `outputs` with NumPy, called as `program(*data, *inputs)`.

    It returns a list with an array for each output. `data` are the arguments that stay the same
    over many calls: see `bind`. Arguments are neither checked nor converted, so each must have its
    variable's dtype and number of dimensions.

    Shared variables keep the values that they have when the program is built. A program never
    overwrites its arguments, but its results may be views of them or of constants: copy a result
    before changing it.
    """

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], data: Sequence[Tensor] = ()
    ) -> None:
        roots = graph_inputs(outputs, blockers=[*data, *inputs])
        shared = [v for v in roots if isinstance(v, SharedVariable) and v not in inputs]
        with PYTENSOR_LOCK:
            graph = FunctionGraph([*data, *inputs, *shared], list(outputs), clone=True)
            NUMPY_MODE.optimizer.rewrite(graph)
            forget_ops()
        variables = list(dict.fromkeys([*graph.inputs, *graph.variables]))
        slot = {variable: position for position, variable in enumerate(variables)}
        self._constants = [v.data if isinstance(v, Constant) else None for v in variables]
        first_shared = len(data) + len(inputs)
        self._constants[first_shared : len(graph.inputs)] = [v.get_value() for v in shared]
        self._data_count = len(data)
        self._outputs = [slot[output] for output in graph.outputs]

        varying = set(graph.inputs[len(data) : first_shared])
        once: list[_Step] = []
        each_call: list[_Step] = []
        for node in graph.toposort():
            call, operands = _translate(node)
            step = _Step(call, [slot[v] for v in operands], [slot[v] for v in node.outputs], [])
            if varying.isdisjoint(node.inputs):
                once.append(step)
            else:
                each_call.append(step)
                varying.update(node.outputs)
        self._once, self._each_call = once, each_call

        needed = set(self._outputs)
        for step in reversed(once + each_call):
            step.frees.extend(set(step.reads) - needed)
            needed.update(step.reads)

    def bind(self, *data: Array) -> "BoundProgram":
        """Compute all that depends on `data` alone, and return a function of the other inputs."""
        slots = [*data, *self._constants[self._data_count :]]
        _run(self._once, slots)
        return BoundProgram(slots, self._data_count, self._each_call, self._outputs)

    def __call__(self, *arguments: Any) -> list[Array]:
        return self.bind(*arguments[: self._data_count])(*arguments[self._data_count :])


class BoundProgram(NamedTuple):
    """A program whose data are fixed. Call it with the values of the program's `inputs`."""

    #: These hold the constants, and the results from the data that the steps still need.
    slots: list[Any]
    first_input_slot: int
    steps: list[_Step]
    output_slots: list[int]

    @property
    def nbytes(self) -> int:
        """This is the memory that the arrays kept between calls take up."""
        return sum(getattr(value, "nbytes", 0) for value in self.slots)

    def __call__(self, *inputs: Array) -> list[Array]:
        slots = self.slots.copy()
        slots[self.first_input_slot : self.first_input_slot + len(inputs)] = inputs
        _run(self.steps, slots)
        return [slots[position] for position in self.output_slots]


def batched(point: Tensor, outputs: Sequence[Tensor], data: Sequence[Tensor] = ()) -> Program:
    """Build a program that computes `outputs` for many values of the vector `point` at once.

    In place of `point` it takes a matrix of shape (batch, len(point)). Each output gains a leading
    axis of length batch, unless it does not depend on `point`.
    """
    points = pt.dmatrix("points")
    return Program([points], vectorize_graph(list(outputs), {point: points}), data)


def gradient(cost: Tensor, point: Tensor) -> Tensor:
    """Return the expression ∂cost/∂point for a scalar `cost`; it is 0 if `point` is not used."""
    return pt.grad(cost, point, disconnected_inputs="ignore")


def evaluate(expression: Tensor) -> Array:
    """Return the value of an expression that has only constants and shared variables as inputs."""
    return Program([], [expression])()[0]


def constant_values(expressions: Sequence[Tensor]) -> list[Array]:
    """`evaluate` for a few steps of arithmetic, which are done as they stand, with no rewriting."""

    def value_of(variable: Variable) -> Any:
        if (node := variable.owner) is None:
            return variable.data if isinstance(variable, Constant) else variable.get_value()
        node.op.prepare_node(node, None, None, "py")
        results = _perform_locked(node, *map(value_of, node.inputs))
        return results if len(node.outputs) == 1 else results[variable.index]

    with np.errstate(all="ignore"):
        return [np.asarray(value_of(expression)) for expression in expressions]


def _run(steps: list[_Step], slots: list[Any]) -> None:
    # Samplers try extreme points. Those give NaN or infinity, which callers look for.
    with np.errstate(all="ignore"):
        for call, reads, writes, frees in steps:
            result = call(*[slots[position] for position in reads])
            if len(writes) == 1:
                slots[writes[0]] = result
            else:
                for position, value in zip(writes, result, strict=True):
                    slots[position] = value
            for position in frees:
                slots[position] = None


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


_BY_HAND: dict[type, Callable[..., Any]] = {Clip: np.clip, Softplus: _softplus, Log1mexp: _log1mexp}


def _translate(node: Apply) -> tuple[Callable[..., Any], list[Variable]]:
    """Return a callable that computes the node, and the variables to call it with.

    The Ops that are common in a kernel's graph go straight to NumPy. Any other Op runs its own
    `perform` method, which is slower.
    """
    op, operands = node.op, list(node.inputs)
    if isinstance(op, DimShuffle) and not op.drop:
        new_axes = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
        return lambda x: x.transpose(op.shuffle)[new_axes], operands
    if isinstance(op, Subtensor) and all(isinstance(v, Constant) for v in operands[1:]):
        index = unflatten_index_variables([int(v.data) for v in operands[1:]], op.idx_list)
        return operator.itemgetter(index), operands[:1]
    if isinstance(op, Sum) and operands[0].dtype == node.outputs[0].dtype == "float64":
        return partial(np.add.reduce, axis=op.axis), operands
    if isinstance(op, Reshape):
        return lambda x, shape: x.reshape(shape), operands
    if isinstance(op, Shape_i):
        return lambda x: np.int64(x.shape[op.i]), operands
    if isinstance(op, MakeVector):
        return lambda *entries: np.array(entries, op.dtype), operands
    if isinstance(op, Dot):
        return np.matmul, operands
    # These name no NumPy function, so `perform` would loop over the entries in Python.
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, Cast):
        return operator.methodcaller("astype", node.outputs[0].dtype), operands
    if isinstance(op, Elemwise) and type(op.scalar_op) in _BY_HAND:
        return _BY_HAND[type(op.scalar_op)], operands
    # NumPy and PyTensor agree on the result's type once one of 64 bits is involved.
    if isinstance(op, Elemwise) and any(v.dtype in ("float64", "int64") for v in operands):
        name, arity, results = getattr(op.scalar_op, "nfunc_spec", None) or (None, 0, 0)
        function = name and import_func_from_string(name)
        if isinstance(function, np.ufunc) and any(v.ndim > 2 for v in operands):
            function = partial(function, order="C")  # Otherwise a later reshape would copy.
        if function and isinstance(op.scalar_op, Add | Mul) and len(operands) > 2:
            # Combining the small operands first saves passes over the large ones.
            smallest_first = sorted(
                operands, key=lambda v: (_count_full_axes(v), v.dtype != "float64")
            )
            return lambda *values: reduce(function, values), smallest_first
        if function and (arity, results) == (len(operands), 1):
            return function, operands
    op.prepare_node(node, None, None, "py")
    perform = partial(_perform_locked if _keeps_state(op) else _perform, node)
    if isinstance(op, Blockwise):
        perform = partial(_even_if_empty, node, perform)
    return perform, operands


def _even_if_empty(node: Apply, perform: Callable[..., Any], *values: Array) -> Any:
    """A `Blockwise` cannot loop over an empty batch, so it is run on zeros for its shapes."""
    if not any(np.ndim(each) and not len(each) for each in values):
        return perform(*values)
    results = perform(
        *(each if len(each) else np.zeros_like(each, shape=(1, *each.shape[1:])) for each in values)
    )
    return results[:0] if len(node.outputs) == 1 else [each[:0] for each in results]


def _keeps_state(op: Op) -> bool:
    """Tell whether `perform` runs an inner function, whose storage all calls share."""
    if isinstance(op, Blockwise):
        return not (op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None))
    return isinstance(getattr(op, "scalar_op", op), HasInnerGraph)


def _count_full_axes(variable: Variable) -> int:
    """Count the axes that are not broadcast, as a guide to the size of an array."""
    return variable.type.broadcastable.count(False)


def _perform(node: Apply, *values: Any) -> Any:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, values, storage)
    return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]


def _perform_locked(node: Apply, *values: Any) -> Any:
    # NumPy gives a scalar for a tensor with no axes, which an inner function would refuse.
    pairs = zip(node.inputs, values, strict=True)
    arrays = [np.asarray(v) if isinstance(own.type, pt.TensorType) else v for own, v in pairs]
    with PYTENSOR_LOCK:
        return _perform(node, *arrays)
