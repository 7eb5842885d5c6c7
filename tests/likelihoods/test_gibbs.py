"""Student-t noise by Gibbs sampling. `tests/test_noise.py` holds it to quadrature and to NUTS."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.fitting.gibbs import run
from bayesgp.solvers.sites import Sites
from tests import reference
from tests.helpers import fit, problem, sized

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 12)
Y = np.sin(X) + 0.2 * rng.standard_t(3, 12)
SHORT = pytest.mark.filterwarnings("ignore:R-hat is up", "ignore:the effective sample size")


@pytest.mark.parametrize("name", ["dense", "state_space", "weight_space", "linear"])
def test_a_solver_draws_the_errors_from_their_exact_posterior(name):
    thetas, variances = np.array([[0.7, 3.0], [1.3, 1.5]]), np.geomspace(0.01, 3, 12)
    observing = {"noise": bg.StudentTNoise(1, 4)}
    if name == "linear":
        own = {"weight_scale": pm.HalfNormal.dist(), "intercept": False}
        model, K = bg.LinearModel(X, Y, **own, **observing), 1.3**2 * np.outer(X, X)
    else:
        kernel, formula = (
            (bg.SE(), reference.se)
            if name == "weight_space"
            else (bg.Matern52(), reference.matern52)
        )
        model, K = (
            bg.GP(X, Y, kernel, mean_scale=0.5, solver=name, **observing),
            formula(X, X, 1.3, 1.5) + 0.25,
        )
    size = problem(model).declarations.vector.size
    whole = np.hstack([thetas[:, : size - 12], np.ones((2, 12))])
    solver = sized(model, whole, fineness=2.0).solver
    conditional = solver.holding(whole).condition(whole, Sites(Y, variances), keeps_work=True)
    stream, count = np.random.default_rng(1), 1_500
    drawn = Y - np.array([conditional.draw_errors(1, stream) for _ in range(count)])
    mean, covariance = reference.conditional(np.tile(K, (2, 2)), variances, Y)
    sd = np.sqrt(np.diag(covariance))
    assert np.abs((drawn.mean(axis=0) - mean) / sd).max() < 4 / np.sqrt(count)
    assert np.abs((np.cov(drawn.T) - covariance) / np.outer(sd, sd)).max() < 4 * np.sqrt(2 / count)


@pytest.mark.parametrize("by_paths", [False, True])
def test_the_kernel_and_the_scale_match_importance_sampling_from_the_prior(monkeypatch, by_paths):
    monkeypatch.setattr("bayesgp.fitting.gibbs.start.Start.suits_paths", by_paths)
    x, y, count, stream = (
        X[:5],
        Y[:5] + np.array([0, 0, 2, 0, 0]),
        300_000,
        np.random.default_rng(1),
    )
    amplitude, scale = stream.lognormal([[0], [-1]], 0.5, (2, count))
    weights = stream.gamma(1.5, 1 / 1.5, (count, 5))
    C = amplitude[:, None, None] ** 2 * reference.se(x, x, 1, 4)
    C += np.eye(5) * (scale[:, None] ** 2 / weights)[:, None]
    mass = np.exp(-np.linalg.solve(C, y) @ y / 2) / np.sqrt(np.linalg.det(C))
    mass /= mass.sum()

    kernel = bg.SE(amplitude=pm.LogNormal.dist(0, 0.5), lengthscale=4)
    idata = fit(bg.GP(x, y, kernel, mean=0, noise=bg.StudentTNoise(pm.LogNormal.dist(-1, 0.5), 3)))
    found = idata.posterior
    assert idata.attrs["sampler"] == "gibbs"
    for draws, values in [
        (found.amplitude, amplitude),
        (found.noise, scale),
        (found.noise_weights[..., 2], weights[:, 2]),
    ]:
        for power in (1, 2):
            ours, theirs = np.log(draws.values) ** power, np.log(values) ** power
            error = np.hypot(reference.mcse(ours), np.linalg.norm(mass * (theirs - mass @ theirs)))
            assert abs(ours.mean() - mass @ theirs) < 4 * error


@SHORT
def test_its_trace_has_what_one_by_nuts_has_and_ignores_the_cores():
    model, options = bg.GP(X, Y, noise=bg.StudentTNoise()), {"draws": 10, "chains": 2, "tune": 10}
    ours, again = (fit(model, cores=cores, **options) for cores in (1, 2))
    assert ours.equals(again)
    with pytest.warns(bg.FitWarning):
        theirs = fit(model, "nuts", **options)
    for name in ("posterior", "prior", "log_prior", "log_likelihood", "posterior_predictive"):
        assert {k: v.sizes for k, v in ours[name].items()} == {
            k: v.sizes for k, v in theirs[name].items()
        }
    half = ours.posterior.noise_df.values[..., None] / 2
    expected = stats.gamma(half, scale=1 / half).logpdf(ours.posterior.noise_weights)
    np.testing.assert_allclose(ours.log_prior.noise_weights, expected)


@SHORT
def test_paths_survive_a_warm_up_of_one_draw(monkeypatch):
    monkeypatch.setattr("bayesgp.fitting.gibbs.start.Start.suits_paths", True)
    idata = fit(bg.GP(X, Y, noise=bg.StudentTNoise()), chains=1, tune=2, draws=3)
    assert np.isfinite(idata.sample_stats.lp).all()


@SHORT
def test_many_rows_keep_their_weights_at_fewer_draws(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesgp.trace.groups._MOST_POINTWISE_VALUES", 1)
    monkeypatch.setattr("bayesgp.trace.groups.LEAST_POINTWISE_DRAWS", 10)
    x = np.linspace(0, 10, run.FEW_STUDENT_ROWS + 1)
    y = np.sin(x) + 0.1 * np.random.default_rng(1).standard_t(2, len(x))
    model = bg.GP(x, y, noise=bg.StudentTNoise())
    bg.save(fit(model, draws=18, chains=2, tune=15), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    assert idata.attrs["solver"] == "state_space"
    assert idata.posterior.noise.shape == (2, 18) and "noise_weights" not in idata.posterior
    assert idata["latent"].noise_weights.shape == (2, 5, len(x))
    found = bg.predict(idata, x[::100])
    assert np.abs((found.f_mean - np.sin(x[::100])) / found.f_sd).max() < 4
    assert bg.check(idata).findings["outliers"].ok
    with pytest.raises(ValueError, match=r'method="map" .* at most 2,000 rows'):
        fit(model, "map")


@pytest.mark.parametrize(
    ("rows", "arguments", "words"),
    [
        (20_001, {}, "at most 20,000 rows, not 20,001"),
        (2_001, {"kernel": bg.Periodic(period=3) * bg.SE()}, "neither serves this kernel"),
        (2_001, {"solver": "dense"}, "at most 2,000 rows. Use 'state_space', 'weight_space'"),
    ],
)
def test_its_limits_are_refused_before_any_sampling(rows, arguments, words):
    x = np.linspace(0, 10, rows)
    with pytest.raises(ValueError, match=words):
        bg.GP(x, np.sin(x), noise=bg.StudentTNoise(), **arguments)
