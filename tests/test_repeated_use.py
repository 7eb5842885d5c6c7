"""`Predictor`, `relevance`, and a second model of the same structure."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.prediction import predictor
from bayesgp.runtime.numpy_graph import Program
from tests import reference
from tests.helpers import fit

rng = np.random.default_rng(0)
X = rng.uniform(size=(60, 3))
Y = np.sin(5 * X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=60)
NEW = rng.uniform(size=(5, 3))


@pytest.fixture(scope="module")
def idata():
    return fit(bg.GP(X, Y, mean_scale=2))


def exact_moments(idata, new, count):
    return reference.emulator(idata, count, X, Y, new, mean_scale=2)


def test_moments_and_their_gradients(idata):
    quick = bg.Predictor(idata, draws=10)
    np.testing.assert_allclose(quick.moments(NEW), exact_moments(idata, NEW, 10), rtol=1e-7)
    steps = 1e-3 * np.eye(3)
    ends = np.array(
        [[exact_moments(idata, NEW + k * h, 10) for h in steps] for k in (-2, -1, 1, 2)]
    )
    expected = np.tensordot([1, -8, 8, -1], ends, 1).transpose(1, 2, 0) / 12e-3
    np.testing.assert_allclose(quick.gradient(NEW), expected, rtol=1e-4, atol=1e-6)


def test_a_calibration_has_the_density_of_quadrature_and_its_gradient(idata):
    """The second input is unknown, and f was measured at two values of the first."""
    measured, grid = np.array([1.4, 0.7]), np.linspace(0.01, 0.99, 50)
    with pm.Model() as model:
        unknown = pm.Uniform("unknown", 0, 1, default_transform=None)
        rows = [[0.2, unknown, 0.5], [0.6, unknown, 0.5]]
        mean, sd = bg.Predictor(idata, draws=10).to_pytensor(rows)
        pm.Normal("measured", mean, pt.sqrt(sd**2 + 0.05**2), observed=measured)

    def expected(values):
        new = np.array([[first, value, 0.5] for value in values for first in (0.2, 0.6)])
        mean, sd = exact_moments(idata, new, 10).reshape(2, -1, 2)
        return stats.norm(mean, np.hypot(sd, 0.05)).logpdf(measured).sum(axis=1)

    quick = {"mode": "FAST_COMPILE"}
    logp, slope = model.compile_logp(**quick), model.compile_dlogp(**quick)
    np.testing.assert_allclose([logp({"unknown": v}) for v in grid], expected(grid), atol=1e-5)
    [difference] = np.diff(expected([0.399, 0.401])) / 0.002
    assert slope({"unknown": 0.4}) == pytest.approx(difference, rel=1e-4)


class Euclidean(bg.Kernel):
    """Matérn 3/2 as a user might write it: the root has no derivative where two rows are equal."""

    def covariance(self, x, x2):
        r = pt.sqrt(((x - x2) ** 2).sum(axis=-1))
        return (1 + r) * pt.exp(-r)


def test_a_gradient_is_finite_at_the_training_rows():
    rows = np.vstack([np.zeros(3), X[1:9]])
    own, ours = (
        bg.Predictor(fit(bg.GP(rows, Y[:9], kernel, noise=0.1), "map")).gradient(rows[:3])
        for kernel in (Euclidean(amplitude=1), bg.Matern32(amplitude=1, lengthscale=3**0.5))
    )
    np.testing.assert_allclose(own, ours, atol=1e-8)


def test_dates_and_levels(base):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(base[0], "D")
    table = pd.DataFrame({"day": days, "site": ["a", "b"] * 10})
    idata = fit(bg.GP(table, base[1], bg.SE() + bg.Group(on="site")), "map")
    slopes = bg.Predictor(idata).gradient(table[["site", "day"]][3:6]).mean
    expected = bg.predict(idata, table[3:6], derivative="day").f_mean
    np.testing.assert_allclose(slopes[:, 0], expected, rtol=1e-5)
    assert np.isnan(slopes[:, 1]).all()


def test_a_step_follows_the_kernel_from_row_to_row():
    x = np.geomspace(1e-4, 1e3, 40)
    idata = fit(bg.GP(x, np.sin(np.log(x)), bg.SE().warped("log"), noise=0.01), "map")
    expected = bg.predict(idata, x[2::9], derivative=True).f_mean
    np.testing.assert_allclose(
        bg.Predictor(idata).gradient(x[2::9]).mean[:, 0], expected, rtol=1e-3
    )


@pytest.mark.parametrize("is_in_mean", [True, False])
def test_a_step_follows_a_faint_and_fast_cycle(is_in_mean):
    t = np.random.default_rng(0).uniform(0, 3_650, 200)
    y, trend = t / 100 + 0.1 * np.sin(2 * np.pi * t), bg.SE(amplitude=30, lengthscale=3_000)
    cycle = bg.Periodic(period=1, lengthscale=1, amplitude=0.1)
    kernel, mean = (trend, bg.Fourier(1, 2)) if is_in_mean else (trend + cycle, "constant")
    idata = fit(bg.GP(t, y, kernel, mean=mean, noise=0.01), "map")
    expected = bg.predict(idata, t[:5], derivative=True).f_mean
    np.testing.assert_allclose(bg.Predictor(idata).gradient(t[:5]).mean[:, 0], expected, atol=1e-4)


def test_it_pickles_is_shared_by_threads_and_ignores_later_edits(idata):
    own = idata.copy(deep=True)
    quick = bg.Predictor(own)
    expected = quick.moments(NEW)
    own.observed_data.y.values[:] = own.posterior.noise.values[:] = 1
    packed = pickle.dumps(quick)
    assert len(packed) < 10**6
    np.testing.assert_array_equal(pickle.loads(packed).moments(NEW), expected)
    fresh = pickle.loads(packed)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(fresh.moments, [NEW] * 40):
            np.testing.assert_array_equal(found, expected)


def test_refusals(idata, base, monkeypatch):
    quick = bg.Predictor(idata, draws=2)
    with pytest.raises(ValueError, match="rows 1 have missing values"):
        quick.moments(np.array([[0.0, 0, 0], [0, np.nan, 0]]))
    with pytest.raises(ValueError, match="X has 1 column"):
        quick.moments(np.zeros(3))
    for tensor in pt.dscalar(), pt.dvector(), pt.ones((4, 2)):
        with pytest.raises(ValueError, match=r"must have the shape \(rows, 3\)"):
            quick.to_pytensor(tensor)
    with pytest.raises(ValueError, match="too rough for a derivative"):
        bg.Predictor(fit(bg.GP(*base, bg.Matern12(), noise=0.1), "map")).gradient([1.0])
    with pytest.raises(ValueError, match="vecchia solver's predictions move in small jumps"):
        bg.Predictor(fit(bg.GP(*base, solver="vecchia"), "map")).gradient([1.0])
    roomy = bg.Predictor(idata, draws=10).gradient(NEW)
    monkeypatch.setattr(predictor, "available_memory", lambda: 600_000)
    with pytest.raises(ValueError, match="give draws=10,"):
        bg.Predictor(idata)
    tight = bg.Predictor(idata, draws=10)
    with pytest.raises(ValueError, match=r"no expression for f, .* give draws=5"):
        tight.to_pytensor(NEW)
    np.testing.assert_allclose(tight.gradient(NEW), roomy, rtol=1e-4, atol=1e-6)


def test_relevance_is_the_sd_of_each_inputs_effect(idata):
    table, effects = bg.relevance(idata, ci_prob=0.999), [np.sin(5 * X[:, 0]), X[:, 1]]
    assert table.index.tolist() == ["x0", "x1", "x2"]
    order = np.random.default_rng(0).permutation(60)
    for (_, row), effect in zip(table.iterrows(), effects, strict=False):
        assert (
            row.lower
            < np.sqrt(np.mean((effect[order] - effect[np.roll(order, 1)]) ** 2) / 2)
            < row.upper
        )
        assert row.upper - row.lower < 0.1
    assert table.upper["x2"] < 0.05  # the noise's sd

    bars = bg.plot_fit(idata).axes[0].patches
    np.testing.assert_array_equal([bar.get_width() for bar in bars], table.relevance)


def test_relevance_on_a_grid_in_its_natural_order():
    grid = np.indices((30, 10, 10)).reshape(3, -1).T.astype(float)
    table = bg.relevance(fit(bg.LinearModel(grid, grid[:, 2], noise=0.1), "map"))
    assert table.relevance["x2"] == pytest.approx(np.arange(10).std(), rel=4 / 300**0.5)


def test_relevance_has_an_interval_even_if_every_hyperparameter_is_fixed():
    """For a line it is |slope| times a constant, and the slope's posterior is Gaussian."""
    x = X[:, 0] - X[:, 0].mean()
    idata = fit(bg.LinearModel(x, 3 * x, weight_scale=100, intercept=False, noise=0.5))
    row = bg.relevance(idata, ci_prob=0.6827).iloc[0]
    expected = 0.5 / np.linalg.norm(x) / 3
    assert (row.upper - row.lower) / 2 / row.relevance == pytest.approx(expected, rel=4 / 480**0.5)


@pytest.mark.parametrize(
    "build",
    [
        bg.GP,
        bg.LinearModel,
        lambda X, y: bg.GP(X, y, bg.SE() + bg.RQ(), mean="linear"),
        lambda X, y: bg.GP(X, y, bg.SE(lengthscale=pm.Gamma.dist(2, 1 / X.std()))),
        lambda X, y: bg.LinearModel(X, y, bg.Polynomial(2) + bg.RadialBasis(4)),
    ],
)
def test_a_second_model_of_the_same_structure_builds_no_graph(build, monkeypatch):
    bg.predict(fit(build(X[:30], Y[:30]), "map"), NEW)
    built, real = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *a, **k: (built.append(a), real(*a, **k))[1])
    bg.predict(fit(build(3 * X[25:], 2 * Y[25:] + 1), "map"), NEW)
    assert built == []
