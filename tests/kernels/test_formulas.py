import mpmath
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from tests.helpers import matrix

X, X2 = np.split(np.random.default_rng(0).normal(size=(17, 3)), [10])
SCALES = [0.7, 1.3, 2.9]
DISTANCES = np.concatenate([[0], np.geomspace(1e-12, 50, 40), [1e4, 1e30]])


def profile(kernel, r):
    return matrix(kernel, [0.0], r)[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (bg.SE(amplitude=2, lengthscale=SCALES), 4 * sk.RBF(SCALES)),
        (bg.Matern12(amplitude=2, lengthscale=SCALES), 4 * sk.Matern(SCALES, nu=0.5)),
        (bg.Matern32(amplitude=2, lengthscale=SCALES), 4 * sk.Matern(SCALES, nu=1.5)),
        (bg.Matern52(amplitude=2, lengthscale=SCALES), 4 * sk.Matern(SCALES, nu=2.5)),
        (bg.Matern(amplitude=1, lengthscale=SCALES, nu=3.5), sk.Matern(SCALES, nu=3.5)),
        (bg.Matern(amplitude=1, lengthscale=SCALES, nu=0.8), sk.Matern(SCALES, nu=0.8)),
        (bg.Matern(amplitude=1, lengthscale=1.1, nu=2, isotropic=True), sk.Matern(1.1, nu=2)),
        (bg.RQ(amplitude=1, lengthscale=1.1, alpha=0.7), sk.RationalQuadratic(1.1, 0.7)),
        (bg.Constant(amplitude=0.3), sk.ConstantKernel(0.09)),
        (bg.Features(amplitude=0.3), 0.09 * sk.DotProduct(0)),
        (
            (bg.SE(amplitude=2, lengthscale=1) + bg.Constant(amplitude=3))
            * bg.Matern32(lengthscale=2),
            (4 * sk.RBF(1) + 9) * sk.Matern(2, nu=1.5),
        ),
        (
            bg.SE(amplitude=2, lengthscale=1) * bg.RQ(amplitude=3, lengthscale=2, alpha=1),
            36 * sk.RBF(1) * sk.RationalQuadratic(2, 1),
        ),
    ],
    ids=str,
)
def test_equals_scikit_learn(ours, theirs):
    np.testing.assert_allclose(matrix(ours, X, X2), theirs(X, X2), rtol=0, atol=1e-10)
    np.testing.assert_allclose(matrix(ours, X), theirs(X), rtol=0, atol=1e-10)


def test_periodic_equals_scikit_learn_on_its_column():
    ours = bg.Periodic(amplitude=1, lengthscale=0.8, period=1.7, on=2)
    np.testing.assert_allclose(matrix(ours, X), sk.ExpSineSquared(0.8, 1.7)(X[:, 2:]), atol=1e-10)


def test_columns_by_name_and_lengthscales_by_dictionary():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    ours = bg.SE(amplitude=1, on=["c", "a"], lengthscale={"a": 0.5, "c": 2.0})
    np.testing.assert_allclose(matrix(ours, frame), sk.RBF([0.5, 2.0])(X[:, [0, 2]]), atol=1e-12)


def test_features_with_a_full_weight_covariance():
    x, cov = X[:, 0], np.array([[2, 0.5, 0], [0.5, 1, -0.2], [0, -0.2, 0.3]])
    design = np.vander(x, 3, increasing=True)
    ours = bg.Features(bg.Polynomial(2), weight_cov=cov)
    np.testing.assert_allclose(matrix(ours, x), design @ cov @ design.T, atol=1e-12)


@pytest.mark.parametrize("nu", [0.02, 0.3, 1, 4.5, 7.3, 29.5, 29.9, 30.1, 30.5, 100.5, 250.3])
def test_matern_at_any_order_equals_the_definition_in_high_precision(nu):
    def exact(r):
        if r == 0 or r > 1e3:
            return float(r == 0)
        with mpmath.workdps(40):
            order = mpmath.mpf(nu)
            z = mpmath.sqrt(2 * order) * r
            return float(
                2 ** (1 - order)
                / mpmath.gamma(order)
                * z**order
                * mpmath.besselk(order, z, maxprec=20_000)
            )

    ours = profile(bg.Matern(amplitude=1, lengthscale=1, nu=nu), DISTANCES)
    np.testing.assert_allclose(ours, [exact(r) for r in DISTANCES], rtol=0, atol=1e-12)


@pytest.mark.parametrize(("kernel", "shape"), [(bg.Matern, "nu"), (bg.RQ, "alpha")])
def test_tends_to_se_at_the_rate_of_one_over_the_shape(kernel, shape):
    r = np.linspace(0, 5, 60)
    for size in [10.0, 1e3, 1e6, 1e12]:
        ours = profile(kernel(amplitude=1, lengthscale=1, **{shape: size}), r)
        assert 0.1 / size < np.abs(ours - np.exp(-(r**2) / 2)).max() < 0.3 / size


def test_rq_is_a_gamma_mixture_of_squared_exponentials():
    alpha, lengthscale, r = 1.7, 0.6, np.linspace(0, 4, 9)
    precision = stats.gamma(alpha, scale=1 / (alpha * lengthscale**2))
    mixture, _ = integrate.quad_vec(
        lambda tau: precision.pdf(tau) * np.exp(-tau * r**2 / 2), 0, np.inf, epsrel=1e-12
    )
    ours = profile(bg.RQ(amplitude=1, lengthscale=lengthscale, alpha=alpha), r)
    np.testing.assert_allclose(ours, mixture, atol=1e-10)


@pytest.mark.parametrize("kernel", [bg.SE, bg.Matern12, bg.Matern52])
def test_unix_times_lose_nothing(kernel):
    k, times = kernel(amplitude=1, lengthscale=5), np.arange(20.0)
    np.testing.assert_array_equal(matrix(k, 1.7e9 + times), matrix(k, times))


def test_dates_count_in_days():
    dates = pd.date_range("2024-01-01", periods=5, freq="36h")
    ours = matrix(bg.SE(amplitude=1, lengthscale=pd.Timedelta(hours=48)), dates)
    np.testing.assert_allclose(ours, sk.RBF(2)(1.5 * np.arange(5)[:, None]), atol=1e-14)


def test_hyperparameters_and_inputs_can_be_pytensor_variables():
    scales, inputs = pt.dvector("scales"), pt.tensor("inputs", shape=(None, 3))
    total = bg.Matern32(amplitude=1, lengthscale=scales)(inputs).sum()
    function = pytensor.function([scales, inputs], [total, pt.grad(total, scales)], "FAST_COMPILE")
    value, slope = function(SCALES, X)
    expected, log_slopes = sk.Matern(SCALES, nu=1.5)(X, eval_gradient=True)
    assert value == pytest.approx(expected.sum())
    np.testing.assert_allclose(slope, log_slopes.sum(axis=(0, 1)) / SCALES)


FAMILIES = st.sampled_from(
    [
        lambda **given: bg.SE(**given),
        lambda **given: bg.Matern12(**given),
        lambda **given: bg.Matern52(**given),
        lambda **given: bg.Matern(nu=0.9, **given),
        lambda **given: bg.Matern(nu=60, **given),
        lambda **given: bg.RQ(alpha=0.4, **given),
        lambda **given: (
            bg.SE(**given) * bg.Periodic(period=given["lengthscale"][0], lengthscale=1, on=0)
        ),
    ]
)


@given(FAMILIES, st.sampled_from([2, 3, 5]), st.integers(0, 1000))
def test_symmetric_and_positive_semidefinite(family, width, seed):
    rng = np.random.default_rng(seed)
    K = matrix(
        family(amplitude=1, lengthscale=rng.lognormal(size=width)), rng.normal(size=(30, width))
    )
    np.testing.assert_allclose(K, K.T, rtol=0, atol=1e-15)
    assert np.linalg.eigvalsh(K).min() > -1e-12


@given(FAMILIES, st.floats(-8, 8), st.floats(-100, 100))
def test_invariant_to_units(family, log_unit, shift):
    units = np.array([10**log_unit, 1, 10**-log_unit])
    moved = matrix(family(amplitude=1, lengthscale=SCALES * units), (X + shift) * units)
    np.testing.assert_allclose(
        moved, matrix(family(amplitude=1, lengthscale=SCALES), X), atol=1e-11
    )
