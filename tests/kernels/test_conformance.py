"""What every kernel class must satisfy. Each optional form is held to the class's one expression.

A new class joins by adding an example.
"""

import json
import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special

import bayesgp as bg
from bayesgp.base.errors import Unsuitable
from bayesgp.base.storable import decode, encode, is_user_defined, known_classes
from bayesgp.kernels.base import Combination, parts_of
from bayesgp.kernels.bound import DerivativeKernel, Pairs
from bayesgp.kernels.evaluate import cross_covariance, matched_covariance, prior_variance
from bayesgp.kernels.validity import why_not_differentiable
from bayesgp.runtime.numpy_graph import Program, evaluate
from bayesgp.solvers.gram import gram
from tests import own
from tests.helpers import problem

NEAR_ONE = pm.Uniform.dist(1.2, 1.8)


class Cauchy(bg.Matern52):
    """It changes the expression, and so must inherit none of Matérn's forms."""

    def correlation(self, r):
        return 1 / (1 + r**2)


class Warped(bg.SE):
    """It must not even inherit shift invariance."""

    def covariance(self, x, x2, lengthscale):
        return super().covariance(pt.log1p(x), pt.log1p(x2), lengthscale)


EXAMPLES = [
    bg.SE(),
    bg.SE(on=[2, 0], isotropic=True),
    bg.RQ(alpha=pm.Uniform.dist(3, 4), on=1),
    bg.RQ(alpha=500),
    bg.Matern(nu=NEAR_ONE, on=[0, 2]),
    bg.Matern(nu=4.5, on=1),
    bg.Matern(nu=1.3, on=1),
    bg.Matern12(on=1),
    bg.Matern32(),
    bg.Matern52(on=1),
    bg.Periodic(period=NEAR_ONE, lengthscale=0.4, on=1),
    bg.Oscillator(period=NEAR_ONE, on=1),
    bg.Oscillator(period=2, quality=pm.Uniform.dist(0.1, 0.4), on=1) * bg.Matern32(on=1),
    bg.Oscillator(period=2, quality=0.5, on=1),
    bg.Matern52(on=[0, 1], sphere=True),
    bg.Coregion(2) * bg.SE(on=1),
    bg.Coregion(2, rank=2),
    bg.ChangePoint(bg.SE(on=[0, 1]), bg.Constant(), on=1),
    (bg.SE(on=[1, 0]) + bg.Features(on=1)).warped(),
    bg.Matern52(on=1).warped("log"),
    bg.Constant(),
    bg.Group(on=[1, 2]),
    bg.Slopes("x1 + x0:log(x1)"),
    bg.Features(bg.Polynomial(2, on=[2, 1])),
    (bg.Matern32(on=1) + bg.Constant()) * bg.Periodic(period=4, lengthscale=1, on=1),
    bg.Matern52(on=1) * bg.Matern32(on=1),
    own.Brownian(on=1),
    own.Gibbs(growth=pm.Normal.dist(0, 0.2)),
    own.NeuralNetwork(bias=NEAR_ONE, weight=NEAR_ONE, on=[1, 0]) * bg.Features(on=1) + bg.SE(on=0),
    own.PoweredExponential(power=NEAR_ONE),
    Cauchy(on=1),
    Warped(on=1),
]
ROUGH = (bg.Matern12, bg.Group, own.Brownian, own.PoweredExponential)

X = np.random.default_rng(0).uniform(0.5, 4, (40, 3))
X[:, 2] = X[:, 2].round()
X[-5:] = X[:5]


class Example:
    def __init__(self, kernel):
        found = problem(bg.GP(X, X[:, 0], kernel, mean="linear", noise=1))
        self.given, self.kernel = kernel, found.process.kernel
        self.thetas = found.declarations.draw(2)
        self.theta = pt.as_tensor(self.thetas[0])

    def matrix(self, A=X, B=X, theta=None):
        return cross_covariance(
            self.kernel, self.thetas[:1] if theta is None else theta[None], A, B
        )[0]


@pytest.fixture(scope="module", params=EXAMPLES, ids=repr)
def example(request):
    return Example(request.param)


def assert_close(found, expected, tolerance=1e-12):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_every_class_has_an_example():
    kernels = {cls for cls in known_classes() if issubclass(cls, bg.Kernel)}
    ours = {cls for cls in kernels if getattr(bg, cls.__name__, None) is cls}
    examples = {type(leaf) for kernel in EXAMPLES for leaf in parts_of(kernel)}
    assert ours - examples == {bg.Kernel, bg.Stationary}


def test_the_matrix_is_symmetric_and_positive_semidefinite(example):
    K = example.matrix()
    assert_close(K.T, K)
    assert np.linalg.eigvalsh(K)[0] > -1e-8 * K.max()  # a free ν is tabulated to 1e-8


def test_batches_pairs_and_variances_agree_with_the_matrix(example):
    kernel, thetas = example.kernel, example.thetas
    each = np.array([example.matrix(theta=theta) for theta in thetas])
    assert_close(cross_covariance(kernel, thetas, X[:7], X), each[:, :7])
    assert_close(matched_covariance(kernel, thetas, X[1:], X[:-1]), np.diagonal(each, 1, 1, 2))
    assert_close(prior_variance(kernel, thetas, X), np.diagonal(each, 0, 1, 2))


def test_learned_features_give_the_expression():
    example = Example(bg.Coregion(2))
    leaf, pairs = example.kernel, Pairs(*[pt.as_tensor(X)] * 2)
    expression = leaf._at(example.theta, leaf.formula.covariance)(*pairs.broadcasting([2]))
    assert_close(evaluate(expression), example.matrix())


def test_the_gradient_matches_finite_differences(example):
    theta, weights = example.thetas[0], np.triu(np.random.default_rng(1).normal(size=(40, 40)))
    expected = [
        np.vdot(weights, example.matrix(theta=theta + step) - example.matrix(theta=theta - step))
        / 2e-5
        for step in 1e-5 * np.diag(theta)
    ]
    # The other member of the batch must leave no mark.
    thetas, both = np.array([theta, 1.1 * theta]), np.array([weights, weights + 1])
    assert_close(theta * gram(example.kernel, X).pullback(thetas, both)[0], expected, 1e-6)


def test_an_even_grid_gives_the_same_matrix(example):
    grid = np.linspace(0.5, 4.375, 32)[:, None] * np.ones(3)
    [upper] = gram(example.kernel, grid).upper(example.thetas[:1])
    assert_close(np.triu(upper), np.triu(example.matrix(grid, grid)))


@pytest.mark.parametrize("other", [bg.Features(on=1), bg.SE(on=1).warped("log")], ids=repr)
def test_an_even_grid_serves_a_sum_whose_other_term_is_not_shift_invariant(other):
    example = Example(bg.Matern32(on=0) + other + bg.Periodic(period=1.5, on=0))
    grid = np.column_stack([np.arange(40) / 8, X[:, 1:]])
    found, theta = gram(example.kernel, grid), example.thetas[0]
    expected = cross_covariance(example.kernel, example.thetas, grid, grid)
    assert_close(np.triu(found.upper(example.thetas)), np.triu(expected))

    weights = np.random.default_rng(1).normal(size=(40, 40))
    steps = 1e-5 * np.diag(theta)
    above, below = (
        cross_covariance(example.kernel, theta + s, grid, grid) for s in (steps, -steps)
    )
    slopes = ((above - below) * np.triu(weights)).sum(axis=(1, 2)) / 2e-5
    assert_close(theta * found.pullback(theta[None], weights[None])[0], slopes, 1e-6)


def test_a_sum_is_the_same_whether_it_is_compiled_whole_or_by_terms(monkeypatch):
    example, weights = Example(bg.RQ() + bg.Matern32(on=1)), np.ones((1, 40, 40))
    theta = example.thetas[:1]
    matrix, gradient = example.matrix(), gram(example.kernel, X).pullback(theta, weights)
    monkeypatch.setattr("bayesgp.kernels.evaluate.FEW_ROWS", 0)
    assert_close(example.matrix(), matrix)
    assert_close(gram(example.kernel, X).pullback(theta, weights), gradient)


def test_it_is_shift_invariant_exactly_if_it_says_so(example):
    is_unmoved = np.allclose(example.matrix(X + 2, X + 2), example.matrix(), rtol=1e-9, atol=0)
    assert example.kernel.is_shift_invariant == is_unmoved


def test_it_ignores_the_columns_that_it_does_not_name(example):
    others = [k not in example.kernel.columns for k in range(3)]
    assert_close(example.matrix(np.where(others, X[::-1], X)), example.matrix())


def test_derivatives_match_finite_differences_or_are_refused(example):
    used = [leaf for leaf in example.kernel.leaves if 1 in leaf.formula.on]
    reasons = [why_not_differentiable(leaf, 1, example.thetas, X, 3.5) for leaf in used]
    assert any(reasons) == isinstance(example.given, ROUGH)
    if any(reasons):
        return
    A, B, h = X[:20], X[20:35], np.array([0, 1e-4, 0])
    left, both = (
        cross_covariance(DerivativeKernel(example.kernel, 1, is_both), example.thetas[:1], A, B)[0]
        for is_both in (False, True)
    )

    def difference(B):
        return (example.matrix(A + h, B) - example.matrix(A - h, B)) / 2e-4

    scale = example.matrix().max()
    np.testing.assert_allclose(left, difference(B), rtol=1e-4, atol=1e-5 * scale)
    expected = (difference(B + h) - difference(B - h)) / 2e-4
    np.testing.assert_allclose(both, expected, rtol=1e-3, atol=1e-4 * scale)


def test_declared_forms_give_the_same_kernel(example):
    kernel, theta = example.kernel, example.theta
    variance = evaluate(kernel.squared_amplitude(theta))
    declared = {
        "features": kernel.features(pt.as_tensor(X)),
        "spectrum": kernel.spectrum(theta),
        "terms": state_space_terms(kernel, theta),
    }
    if not isinstance(example.given, Combination) and is_user_defined(example.given):
        assert set(declared.values()) == {None}
    if declared["features"] is not None:
        x, x2 = Pairs(*[pt.as_tensor(X)] * 2).broadcasting(kernel.formula.on)
        features = evaluate(declared["features"])
        assert_close(
            features @ features.T, evaluate(kernel.formula.covariance(x, x2)) * np.ones((40, 40))
        )
    if declared["spectrum"] is not None:
        assert_is_fourier_transform(declared["spectrum"], example, variance)
    has_levels = any(leaf.formula.compares_levels for leaf in kernel.leaves)
    if declared["terms"] is not None and len(kernel.columns) <= 1 and not has_levels:
        lags = np.linspace(0, 9, 50)
        [expected] = example.matrix(np.zeros((1, 3)), lags[:, None] * np.ones(3))
        assert_close(sum(value_at(term, lags) for term in declared["terms"]), expected)


def state_space_terms(kernel, theta):
    try:
        return kernel.state_space_form(theta, 30).terms
    except Unsuitable:
        return None


def value_at(term, lags):
    shares = [1.0] if term.shares is None else term.shares
    sine = 0.0 if term.sine is None else term.sine
    parts = term.rate, pt.stack(term.polynomial), term.frequency, shares, sine, term.applies
    rate, polynomial, frequency, shares, sine, applies = Program(
        [], list(map(pt.as_tensor, parts))
    )()
    cycle = np.cos(frequency * np.outer(lags, range(len(shares)))) @ shares
    if term.sine is not None:
        cycle = np.cos(frequency * lags) + sine * np.sin(frequency * lags)
    return applies * np.exp(-rate * lags) * np.polyval(polynomial[::-1], lags) * cycle


def assert_is_fourier_transform(spectrum, example, variance):
    on, r = list(example.kernel.formula.on), np.linspace(1e-9, 300, 300_001)
    frequencies, half = np.array([0.3, 1, 3]), len(on) / 2
    correlation = evaluate(spectrum.correlation(pt.as_tensor(r)))
    points = np.zeros((1_000, 3))
    points[:, on] = np.outer(r[:4_000:4], evaluate(spectrum.lengthscales)) / np.sqrt(len(on))
    assert_close(variance * correlation[:4_000:4], example.matrix(np.zeros((1, 3)), points)[0])
    expected = [  # a Hankel transform, R&W eq. 4.8
        (2 * np.pi) ** half
        * w ** (1 - half)
        * integrate.simpson(correlation * special.jv(half - 1, w * r) * r**half, x=r)
        for w in frequencies
    ]
    found = evaluate(spectrum.log_density(pt.as_tensor(frequencies**2)))
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-5)


def test_it_survives_a_trace_and_a_pickle(example):
    stored = decode(json.loads(json.dumps(encode(example.kernel))))
    for copy in (stored, pickle.loads(pickle.dumps(example.kernel))):
        np.testing.assert_array_equal(
            cross_covariance(copy, example.thetas[:1], X, X)[0], example.matrix()
        )
