"""Draws at many rows have the exact mean and covariance, under every kernel and solver."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import bayesgp as bg
from tests import own, reference
from tests.helpers import fit, matrix

RNG = np.random.default_rng(0)
#: The file makes some thousands of comparisons, each on the means of 80 batches of draws.
ERRORS = stats.t.isf(1e-6, 79)


def table(count):
    columns = {"t": RNG.uniform(1, 9, count), "v": RNG.uniform(0, 60, count)}
    return pd.DataFrame(columns | {"g": RNG.integers(3, size=count)})


ROWS, NEW = table(30), table(8)
Y = np.sin(ROWS.t.to_numpy()) + RNG.normal(0, 0.1, 30)


@pytest.fixture
def always_paths(monkeypatch):
    for name in ("paths.FEW_DRAWN_ROWS", "hilbert.solver.FEW_JOINT_ROWS"):
        monkeypatch.setattr(f"bayesgp.solvers.{name}", 2)


def draws(idata, X, **options):
    found = bg.sample_functions(idata, X, draws=4_000, random_seed=0, progressbar=False, **options)
    return found.predictions.f.values[0]


def assert_has(drawn, mean, covariance):
    """Fifty functions in a row share their waves, so errors are judged between such batches."""
    centred = drawn - mean
    for values, expected in [(centred, 0), (centred[:, None] * centred[..., None], covariance)]:
        batches = values.reshape(80, 50, *values.shape[1:]).mean(axis=1)
        error = batches.std(axis=0, ddof=1) / np.sqrt(80)
        assert (np.abs(batches.mean(axis=0) - expected) < ERRORS * error).all()


def stationary(kind, **more):
    return kind(**({"amplitude": 1, "lengthscale": 2, "on": "t"} | more))


KERNELS = {
    "rough": stationary(bg.Matern12, lengthscale=[3, 20], on=["t", "v"]),
    "rougher": stationary(bg.Matern, nu=0.3),
    "smooth": stationary(bg.SE),
    "RQ": stationary(bg.RQ, alpha=0.7),
    "cycle": bg.Periodic(amplitude=2, period=3, lengthscale=0.6, on="t") * stationary(bg.Matern32),
    "sum in a product": bg.Group(on="g", amplitude=0.5)
    * (stationary(bg.Matern52) + bg.Features(on="v", amplitude=0.02)),
    "change": bg.ChangePoint(
        stationary(bg.SE), stationary(bg.Matern12), on="t", location=5, width=1
    ),
    "logs": stationary(bg.Matern32, lengthscale=0.5).warped("log"),
    "globe": stationary(bg.Matern32, lengthscale=2_000, on=["t", "v"], sphere=True),
    "one's own": own.Gibbs(amplitude=1, growth=0.1, scale=1, on="t") + stationary(bg.SE, on="v"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernels_paths_have_its_posterior(always_paths, monkeypatch, name):
    monkeypatch.setattr("bayesgp.solvers.paths.MOST_JOINT_ROWS", 2)
    idata = fit(bg.GP(ROWS, Y, KERNELS[name], mean=0, noise=0.1))
    joint = matrix(KERNELS[name], pd.concat([ROWS, NEW], ignore_index=True))
    assert_has(draws(idata, NEW), *reference.conditional(joint, 0.01, Y))


@pytest.mark.parametrize("solver", ["dense", "state_space", "weight_space", "vecchia", "inducing"])
@pytest.mark.parametrize("derivative", [None, True])
def test_each_solver_draws_values_and_slopes_beside_a_mean(always_paths, solver, derivative):
    options = {"mean": "linear", "mean_scale": 2.0, "noise": 0.1, "solver": solver}
    is_smooth, new = solver == "weight_space", np.array([0.2, 2, 2.3, 5, 8.5, 9.6])
    kernel, kind = (bg.SE, reference.se) if is_smooth else (bg.Matern52, reference.matern52)
    idata = fit(bg.GP(ROWS.t, Y, stationary(kernel), **options))
    t = np.concatenate([ROWS.t, new - 5e-4, new + 5e-4])
    mean, covariance = reference.conditional(kind(t, t, 1, 2) + 4 * (1 + np.outer(t, t)), 0.01, Y)
    combine = np.kron([-1e3, 1e3] if derivative else [0.5, 0.5], np.eye(6))
    assert_has(
        draws(idata, new, derivative=derivative), combine @ mean, combine @ covariance @ combine.T
    )


def test_the_slope_of_a_product_with_features_follows_the_product_rule(always_paths):
    kernel = bg.Features(on="t", amplitude=0.3) * stationary(bg.SE) + stationary(bg.SE, on="v")
    idata = fit(bg.GP(ROWS, Y, kernel, mean=0, noise=0.1))
    both = pd.concat([ROWS, NEW.assign(t=NEW.t - 5e-4), NEW.assign(t=NEW.t + 5e-4)])
    t, v = both.t.to_numpy(), both.v.to_numpy()
    joint = np.outer(t, t) * reference.se(t, t, 0.3, 2) + reference.se(v, v, 1, 2)
    mean, covariance = reference.conditional(joint, 0.01, Y)
    slope = np.kron([-1e3, 1e3], np.eye(len(NEW)))
    assert_has(draws(idata, NEW, derivative="t"), slope @ mean, slope @ covariance @ slope.T)


def test_a_rough_map_has_the_exact_total_and_neighbouring_differences():
    cells = np.mgrid[0:10:40j, 0:10:40j].reshape(2, -1).T
    sites = np.random.default_rng(1).uniform(0, 10, (30, 2))
    kernel = bg.Matern12(amplitude=1, lengthscale=3, isotropic=True)
    idata, both = fit(bg.GP(sites, Y, kernel, mean=0, noise=0.1)), np.vstack([sites, cells])
    mean, covariance = reference.conditional(np.exp(-cdist(both, both) / 3), 0.01, Y)
    unit = np.eye(len(cells))
    combine = np.array([unit.mean(axis=0), unit[0], unit[820], unit[820] - unit[821]])
    found = draws(idata, cells) @ combine.T
    assert_has(found, combine @ mean, combine @ covariance @ combine.T)
    # A mixture over sets of waves is close to Gaussian.
    assert (np.abs(stats.kurtosis(found)) < ERRORS * np.sqrt(24 / len(found))).all()


def test_a_total_of_many_rows_holds_few_draws_at_once(monkeypatch):
    monkeypatch.setattr("bayesgp.prediction.draws._TASK_ENTRIES", 2**18)
    idata, x = fit(bg.GP(ROWS.t, Y, stationary(bg.Matern32), noise=0.1)), np.linspace(1, 9, 12_000)
    tracemalloc.start()
    found = bg.total(idata, x, of="mu", average=True, random_seed=0, progressbar=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 8 * 4_000 * len(x)
    expected = bg.predict(idata, x).f_mean.mean()
    assert abs(found["mean"].item() - expected) < 5 * found.sd.item() / np.sqrt(4_000)


def test_a_kernel_with_no_known_spectrum_is_refused_at_too_many_rows():
    idata = fit(bg.GP(ROWS.t, Y, bg.Oscillator(amplitude=1, period=6, quality=2), noise=0.1))
    with pytest.raises(ValueError, match="Oscillator, joint draws take at most 10,000"):
        bg.sample_functions(idata, np.linspace(0, 9, 10_001), progressbar=False)


@pytest.mark.parametrize(
    ("options", "y", "limit", "threshold"),
    [
        ({}, Y, 0.3, 0.3),
        ({"transform": "log"}, np.exp(Y), 2.0, np.log(2)),
        ({"transform": "log"}, np.exp(Y), -1.0, -np.inf),
        ({"likelihood": bg.Bernoulli("probit")}, Y > 0, 0.6, stats.norm.ppf(0.6)),
    ],
)
def test_p_above_is_the_chance_that_the_curve_exceeds_a_value(options, y, limit, threshold):
    noise = {} if "likelihood" in options else {"noise": 0.1}
    idata = fit(bg.GP(ROWS.t, y, stationary(bg.SE, amplitude=0.5), mean=0, **options, **noise))
    found = bg.predict(idata, NEW.t, above=limit)
    np.testing.assert_allclose(
        found.p_above, stats.norm.sf(threshold, found.f_mean, found.f_sd), atol=1e-9
    )
    mu = bg.sample_functions(idata, NEW.t, draws=4_000, random_seed=0).predictions.mu.values[0]
    np.testing.assert_allclose(
        (mu > limit).mean(axis=0), found.p_above, atol=5 * 0.5 / np.sqrt(4_000)
    )
