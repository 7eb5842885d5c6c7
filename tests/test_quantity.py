"""Components and derivatives."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from tests import reference
from tests.helpers import fit

NEW = np.array([0.0, 0.3, 5.1, 10.0, 12.0])
UNIT = {"amplitude": 1.3, "lengthscale": 1.7}


class Lorentzian(bg.Stationary):
    def correlation(self, r):
        return 1 / (1 + r**2)


class Laplacian(bg.Stationary):
    def correlation(self, r):
        return pt.exp(-r)


class Logistic(bg.Basis):
    def features(self, x):
        return pt.sigmoid(x)


def test_a_component_is_the_textbook_conditional(base):
    x, y = base
    kernel = bg.SE(amplitude=2, lengthscale=4) + bg.Matern52(amplitude=0.5, lengthscale=1)
    idata = fit(bg.GP(x, y, kernel, mean="linear", mean_scale=3, noise=0.1))
    parts = {
        "se": lambda a, b: reference.se(a, b, 2, 4),
        "matern52": lambda a, b: reference.matern52(a, b, 0.5, 1),
        "mean": lambda a, b: 9 * (1 + np.outer(a, b)),
    }
    whole = sum(k(x, x) for k in parts.values())
    for name, k in parts.items():
        joint = np.block([[whole, k(x, NEW)], [k(NEW, x), k(NEW, NEW)]])
        mean, cov = reference.conditional(joint, 0.01, y)
        found = bg.predict(idata, NEW, component=name)
        np.testing.assert_allclose([found.f_mean, found.f_sd**2], [mean, np.diag(cov)], atol=1e-8)
        assert "y_mean" not in found

        drawn = bg.sample_functions(idata, NEW, component=name, draws=4000, random_seed=0)
        [f], sd = drawn.predictions.f.values, np.sqrt(np.diag(cov))
        assert np.abs((f.mean(axis=0) - mean) / sd).max() < 4.5 / np.sqrt(4000)
        assert np.abs((np.cov(f.T) - cov) / np.outer(sd, sd)).max() < 4.5 * np.sqrt(2 / 4000)


def test_components_add_up_over_the_hyperparameters_and_survive_a_file(base, tmp_path):
    kernel = bg.SE(lengthscale=9) + (bg.SE(lengthscale=20) * bg.Periodic(period=6.3)).named("cycle")
    bg.save(fit(bg.GP(base[0], base[1] + 50, kernel)), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    for derivative in (None, True):
        whole, *parts = (
            bg.predict(idata, NEW, component=name, derivative=derivative, draws=50)
            for name in (None, "se", "cycle", "mean")
        )
        np.testing.assert_allclose(sum(part.f_mean for part in parts), whole.f_mean, atol=1e-9)
    listed = bg.predict(idata, NEW, component=["mean", "cycle", "se"], derivative=True, draws=50)
    np.testing.assert_allclose(listed.f_upper, whole.f_upper)


def lorentzian(X):
    return 1 / (1 + (X - X.T) ** 2 / 1.7**2)


SMOOTH = {
    "SE": (bg.SE(**UNIT), 1.69 * sk.RBF(1.7)),
    "Matérn 5/2": (bg.Matern52(**UNIT), 1.69 * sk.Matern(1.7, nu=2.5)),
    "Matérn 3.2": (bg.Matern(nu=3.2, **UNIT), 1.69 * sk.Matern(1.7, nu=3.2)),
    "sum and product": (
        bg.RQ(alpha=0.7, **UNIT) * bg.Periodic(period=4, lengthscale=2) + bg.Constant(amplitude=1),
        1.69 * sk.RationalQuadratic(1.7, 0.7) * sk.ExpSineSquared(2, 4) + 1,
    ),
    "features times SE": (
        bg.Features(bg.Polynomial(1), amplitude=0.2) * bg.SE(lengthscale=3),
        0.04 * sk.DotProduct(1) * sk.RBF(3),
    ),
    "a user's": (Lorentzian(**UNIT), lambda X: 1.69 * lorentzian(X)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_derivative_is_the_limit_of_differences(base, name):
    (x, y), (ours, theirs), step = base, SMOOTH[name], 1e-3
    found = bg.predict(fit(bg.GP(x, y, ours, mean=0, noise=0.1)), NEW, derivative=True)
    joint = theirs(np.concatenate([x, NEW + step, NEW - step])[:, None])
    mean, cov = reference.conditional(joint, 0.01, y)
    difference = np.hstack([np.eye(5), -np.eye(5)]) / (2 * step)
    # Central differences are good to about the step squared, times the next derivatives.
    np.testing.assert_allclose(found.f_mean, difference @ mean, atol=1e-5)
    np.testing.assert_allclose(found.f_sd**2, np.diag(difference @ cov @ difference.T), atol=1e-4)


@pytest.mark.parametrize("nu", [1.1, 1.5, 2.5, 3.7, 40])
def test_the_prior_variance_of_a_matern_slope(nu):
    """It is ν/(ν − 1): 5/3 at ν = 5/2."""
    kernel = bg.Matern(nu=nu, amplitude=1, lengthscale=1)
    far = bg.predict(fit(bg.GP([0.0], [0.0], kernel, mean=0, noise=1)), [1e3], derivative=True)
    assert far.f_sd.item() ** 2 == pytest.approx(nu / (nu - 1), rel=1e-10)


@pytest.mark.parametrize(
    "build",
    [
        lambda X, y: bg.GP(X, y, bg.Matern32() + bg.SE(on="b"), mean="linear"),
        lambda X, y: bg.GP(X, y, bg.Matern(nu=pm.Uniform.dist(1.5, 4), isotropic=True)),
        lambda X, y: bg.GP(X, y, bg.Matern12(on="a") * bg.SE(on="b")),
        lambda X, y: bg.LinearModel(X, y, bg.Polynomial(2) + bg.Fourier(3, 2, on="b")),
        lambda X, y: bg.LinearModel(X, y, bg.RadialBasis(6) + Logistic()),
    ],
)
@pytest.mark.filterwarnings("ignore:the optimiser found no peak")
def test_the_slope_along_one_of_several_columns(build):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    y = np.sin(X.a) * X.b + 0.1 * rng.normal(size=30)
    idata, new, step = fit(build(X, y), "map"), X[:4] + 0.1, np.array([0, 1e-4])
    above, below = (bg.predict(idata, new + sign * step).f_mean for sign in (1, -1))
    found = bg.predict(idata, new, derivative="b").f_mean
    np.testing.assert_allclose(found, (above.values - below.values) / 2e-4, atol=1e-5)


def test_the_slope_in_time_is_per_day():
    dates = pd.date_range("2020-01-01", periods=30, freq="6h", unit="s")
    idata = fit(bg.LinearModel(dates, np.arange(30.0), weight_scale=100, noise=1e-3))
    np.testing.assert_allclose(bg.predict(idata, derivative=True).f_mean, 4, rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (bg.Matern12(**UNIT), "Matern12 is too rough .* ν = 0.5"),
        (bg.Matern(nu=1, **UNIT), "ν = 1, and a derivative needs ν > 1"),
        (bg.Matern(nu=pm.Uniform.dist(0.3, 0.9), **UNIT), "ν is at most 1 in"),
        (Laplacian(**UNIT), "Laplacian is too rough"),
        (bg.SE(**UNIT) + bg.Matern12(**UNIT).named("jitter"), "in the term 'jitter'.* component="),
    ],
)
@pytest.mark.filterwarnings("ignore:the optimiser found no peak")
def test_a_rough_kernel_is_refused_by_name(base, kernel, words):
    idata = fit(bg.GP(*base, kernel, noise=0.1), "map")
    for function in (bg.predict, bg.sample_functions):
        with pytest.raises(ValueError, match=words):
            function(idata, NEW, derivative=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"component": "trend"}, "'matern52', 'mean'"),
        ({"derivative": "t"}, "no column 't'"),
        ({"derivative": True, "y": NEW}, "never observed"),
    ],
)
def test_bad_requests_name_their_cause(base_fit, options, words):
    with pytest.raises(ValueError, match=words):
        bg.predict(base_fit, NEW, **options)
