"""`Program` against `pytensor.function`, with a linker that compiles nothing."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Op

from bayesgp.runtime.numpy_graph import Program, batched, evaluate, gradient

s, v, M, T = pt.dscalar("s"), pt.dvector("v"), pt.dmatrix("M"), pt.dtensor3("T")
single, whole, position = pt.fvector("single"), pt.lvector("whole"), pt.lscalar("position")
row = pt.drow("row")

rng = np.random.default_rng(0)
VALUES = {
    s: np.array(0.7),
    v: np.array([0.3, -1.6, 2.4]),
    M: rng.normal(size=(3, 3)),
    T: rng.normal(size=(2, 3, 3)),
    single: np.array([0.1, 2.5, 3.3], np.float32),
    whole: np.array([2, 0, 1]),
    position: np.array(1),
    row: rng.normal(size=(1, 3)),
}
INPUTS = list(VALUES)


@pytest.fixture(autouse=True)
def _no_compiler():
    """An Op with an inner graph would compile it to C, whatever the outer linker."""
    with pytensor.config.change_flags(cxx=""):
        yield


def reference(inputs, outputs):
    """The graph is not rewritten, so this shares no step with `Program`."""
    mode = Mode(linker="py", optimizer=None)
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


def assert_same(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        assert (np.shape(ours), np.asarray(ours).dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6 if theirs.dtype == "f4" else 1e-12)


def positive_definite(A):
    return A @ A.mT + pt.eye(3)


CASES = {
    "transpose": lambda: [M.T, T.dimshuffle(2, 0, 1)],
    "new axes": lambda: [v[:, None], M.dimshuffle(1, "x", 0), s.dimshuffle("x", "x")],
    "new axis on a sum": lambda: [v.sum().dimshuffle("x")],
    "dropped axis": lambda: [row.dimshuffle(1), row.dimshuffle(1, "x")],
    "constant index": lambda: [v[1], v[-1], v[::-1], M[1:, 0], T[1, :2, ::2], v[2:1]],
    "variable index": lambda: [v[position], M[position:, 0], v[whole], M[whole, whole]],
    "reshape": lambda: [T.reshape((3, -1)), M.T.ravel(), v.reshape((position, 3))],
    "cast": lambda: [v.astype("int64"), whole.astype("float64"), v.astype("float32")],
    "cast of a scalar": lambda: [v.sum().astype("int32"), (s > 0).astype("float64")],
    "clip": lambda: [pt.clip(v, -1, 1), pt.clip(M, -s, abs(v)), pt.clip(whole, 1, 5)],
    "clip of mixed types": lambda: [pt.clip(single, 0.5, s + 2), pt.clip(whole, s, 1.5)],
    "ufunc": lambda: [pt.exp(v), M / v, pt.maximum(v, s), abs(v) ** s, v > 0, pt.isnan(v)],
    "scipy function": lambda: [pt.gammaln(abs(v)), pt.erf(v), pt.sigmoid(v)],
    "function that is no ufunc": lambda: [pt.switch(v > 0, v, s), pt.round(v)],
    "three dimensions": lambda: [pt.exp(T.dimshuffle(2, 1, 0)), T * v],
    "sum of many": lambda: [pt.add(T, v, s, M), pt.add(M, whole, single, s)],
    "product of many": lambda: [pt.mul(T, v, s, M), pt.mul(v, whole, single)],
    "booleans in a sum": lambda: [pt.add(v > 0, v > -1, M), pt.add(s > 0, s > -1, v)],
    "float64 with other types": lambda: [single * s, whole + s, whole / v],
    "no float64": lambda: [single + whole, pt.exp(single), whole * whole, whole / 2, single * 2],
    "no numpy function": lambda: [pt.softplus(v), pt.log1mexp(-abs(v))],
    "reductions": lambda: [T.sum(axis=1), M.max(axis=0), v.prod(), pt.cumsum(v), M @ v],
    "writes": lambda: [v[1].set(s), M[whole].inc(v), pt.exp(M)[0].inc(1.0)],
    "several outputs": lambda: [*pt.linalg.eigh(positive_definite(M)), *pt.split(v, [1, 2])],
    "one of several outputs": lambda: [pt.linalg.svd(M)[1]],
    "blockwise": lambda: [pt.linalg.cholesky(positive_definite(T)), pt.linalg.det(T)],
    "inner function": lambda: [pytensor.OpFromGraph([v], [pt.sin(v) * 2])(v)],
    "inputs and repeats as outputs": lambda: [v, pt.exp(v), pt.exp(v), pt.constant(2.5)],
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_dtypes_match_and_arguments_are_not_overwritten(case):
    outputs = CASES[case]()
    arguments = [value.copy() for value in VALUES.values()]
    program, expected = Program(INPUTS, outputs), reference(INPUTS, outputs)(*VALUES.values())
    for _ in range(2):
        assert_same(program(*arguments), expected)
    for argument, value in zip(arguments, VALUES.values(), strict=True):
        np.testing.assert_array_equal(argument, value)


def test_results_in_three_dimensions_are_c_ordered():
    [result] = Program([T], [pt.exp(T)])(np.asfortranarray(VALUES[T]))
    assert result.flags.c_contiguous


@pytest.mark.filterwarnings("error")
def test_invalid_arithmetic_gives_nan_or_infinity_without_a_warning():
    [result] = Program([v], [pt.log(v)])(np.array([-1.0, 0.0, 1.0]))
    np.testing.assert_array_equal(result, [np.nan, -np.inf, 0.0])


def test_gradients():
    K = v[0] ** 2 * pt.exp(-((M[:, None] - M) ** 2).sum(axis=2) / v[2]) + pt.eye(3)
    cost = pt.log(pt.diag(pt.linalg.cholesky(K))).sum() + pt.clip(v, -1, 1).sum()
    arguments = VALUES[v], VALUES[M], VALUES[s]
    results = Program([v, M, s], [gradient(cost, x) for x in (v, M, s)])(*arguments)
    expected = reference([v, M, s], pt.grad(cost, [v, M]))(*arguments)
    assert_same(results, [*expected, np.array(0.0)])


@pytest.mark.parametrize("count", [1, 3, 4])
def test_batched_gives_each_point_its_own_result(count):
    outputs = [(v**2).sum(), v[0] * pt.exp(M * v[1:].sum()), gradient(pt.sin(M @ v).sum(), v)]
    points, one = np.random.default_rng(1).normal(size=(count, 3)), reference([M, v], outputs)
    *results, unbatched = batched(v, [*outputs, 2 * M], data=[M])(VALUES[M], points)
    assert_same(results, map(np.array, zip(*(one(VALUES[M], p) for p in points), strict=True)))
    assert_same([unbatched], [2 * VALUES[M]])


class Doubled(Op):
    """Counts how often it runs."""

    calls = 0

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        self.calls += 1
        outputs[0][0] = 2 * inputs[0]


def test_what_depends_on_bound_data_alone_is_computed_once():
    doubled = Doubled()
    outputs = [pt.exp(doubled(M)) @ v, M.sum()]
    program, datasets = Program([v], outputs, data=[M]), [VALUES[M], VALUES[M].T + 1]
    bound = [program.bind(data) for data in datasets]
    points = [VALUES[v], -VALUES[v]]
    results = [function(point) for point in points for function in bound]
    assert doubled.calls == 2

    expected = reference([M, v], outputs)
    pairs = [(data, point) for point in points for data in datasets]
    for result, pair in zip(results, pairs, strict=True):
        assert_same(result, expected(*pair))
        assert_same(program(*pair), result)


def test_a_bound_program_keeps_only_what_later_calls_need():
    data = np.ones((100, 100))
    bound = Program([s], [pt.sin(pt.exp(M)) * s], data=[M]).bind(data)
    bound(np.array(1.0))
    assert bound.nbytes == data.nbytes


def test_a_shared_variable_keeps_the_value_that_it_had():
    shared = pytensor.shared(np.arange(3.0))
    outputs = [pt.exp(shared) * v]
    program, expected = Program([v], outputs), reference([v], outputs)(VALUES[v])
    shared.get_value(borrow=True)[:] = 5
    assert_same(program(VALUES[v]), expected)
    assert_same([evaluate(2 * shared)], [np.full(3, 10.0)])


def test_a_shared_variable_can_be_an_argument():
    shared, given = pytensor.shared(np.arange(3.0)), VALUES[v]
    assert_same(Program([shared], [2 * shared])(given), [2 * given])
    assert_same(Program([s], [s * shared], data=[shared])(given, VALUES[s]), [0.7 * given])
