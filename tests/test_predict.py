import tracemalloc

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.prediction import moments
from bayesgp.runtime import numpy_graph
from tests import reference
from tests.helpers import fit

X = np.array([0.3, 1.1, 1.4, 2.8, 3.1, 4.4, 5.0, 6.6, 7.0, 8.5])
Y = np.array([0.5, 1.1, 0.7, 0.4, -0.3, -0.8, -1.2, 0.6, 0.4, 1.0])
NEW, OBSERVED = np.array([2.0, 5.0, 11.0]), np.array([0.2, -1.0, 2.0])


@pytest.fixture(scope="module")
def idata():
    kernel = bg.Matern52(amplitude=pm.LogNormal.dist(0, 0.5), lengthscale=pm.LogNormal.dist(0, 0.7))
    return fit(bg.GP(X, Y, kernel, mean=0, noise=pm.LogNormal.dist(-1, 0.6)))


@pytest.fixture(scope="module")
def per_draw(idata):
    """The mean and covariance of f at NEW, and the noise variance, for each chain and draw."""
    both = np.concatenate([X, NEW])
    a, scale, noise = (idata.posterior[name].values.ravel() for name in reference.Grid.names)
    means, covs = zip(
        *(
            reference.conditional(reference.matern52(both, both, *t[:2]), t[2] ** 2, Y)
            for t in zip(a, scale, noise, strict=True)
        ),
        strict=True,
    )
    return np.array(means), np.array(covs), noise[:, None] ** 2


def summaries(found, means, f_variances, noise):
    """Functions of theta whose averages the prediction claims to know, with the claims."""
    for name, variances in [("f", f_variances), ("y", f_variances + noise)]:
        centre, normal = found[f"{name}_mean"].values, stats.norm(means, np.sqrt(variances))
        yield means, centre
        yield variances + (means - centre) ** 2, found[f"{name}_sd"].values ** 2
        yield normal.cdf(found[f"{name}_lower"].values), 0.05
        yield normal.cdf(found[f"{name}_upper"].values), 0.95
    yield normal.pdf(OBSERVED), np.exp(found.log_density.values)


def test_predictions_are_exactly_those_of_the_mixture_over_draws(idata, per_draw):
    found, (means, covs, noise) = bg.predict(idata, NEW, y=OBSERVED, ci_prob=0.9), per_draw
    assert found.attrs["draws"] == 4000
    for values, claim in summaries(found, means, np.einsum("sii->si", covs), noise):
        np.testing.assert_allclose(values.mean(axis=0), claim, rtol=1e-8)
    by_batch_means = stats.sem(means.reshape(20, -1, len(NEW)).mean(axis=1))
    assert found.attrs["f_mean_mcse"] == pytest.approx(by_batch_means.max(), rel=1e-6)


def test_predictions_match_grid_quadrature(idata, per_draw):
    priors = [stats.lognorm(0.5), stats.lognorm(0.7), stats.lognorm(0.6, 0, np.exp(-1))]
    weights, *exact = reference.Grid(reference.matern52, X, Y, priors, cells=30).predictive(NEW)
    found, (means, covs, noise) = bg.predict(idata, NEW, y=OBSERVED, ci_prob=0.9), per_draw
    sampled = summaries(found, means, np.einsum("sii->si", covs), noise)
    for (cells, claim), (draws, _) in zip(summaries(found, *exact), sampled, strict=True):
        errors = np.array([reference.mcse(column.reshape(4, -1)) for column in draws.T])
        assert (np.abs(weights @ cells - claim) < 4 * errors).all()


def test_sampled_functions_follow_each_draws_own_gaussian(idata, per_draw):
    means, covs, noise = per_draw
    drawn = bg.sample_functions(idata, NEW, draws=4000, random_seed=0).predictions
    f, y = drawn.f.values[0], drawn.y.values[0]
    white = np.linalg.solve(np.linalg.cholesky(covs), (f - means)[..., None])[..., 0]
    white = np.hstack([white, (y - f) / np.sqrt(noise)])
    assert np.abs(white.mean(axis=0)).max() < 4 / np.sqrt(4000)
    assert np.abs(np.cov(white.T) - np.eye(6)).max() < 4 * np.sqrt(2 / 4000)


def test_joint_draws_at_repeated_and_training_inputs():
    new = np.concatenate([np.linspace(0, 9, 245), X] * 2)[:500]
    idata = fit(bg.GP(X, np.sin(X), bg.SE(amplitude=1, lengthscale=2), noise=0))
    f = bg.sample_functions(idata, new, draws=20, random_seed=0).predictions.f.values[0]
    np.testing.assert_array_equal(f[:, :245], f[:, 255:])
    assert np.abs(f[:, 245:255] - np.sin(X)).max() < 5 * np.sqrt(1e-10)


@pytest.mark.parametrize("given", ["data", "hyperparameters"])
def test_replicates_have_the_stated_distribution(given):
    idata = fit(bg.GP(X, Y, bg.SE(amplitude=1, lengthscale=2), mean_scale=2, noise=0.3))
    replicated = bg.replicate(idata, given, draws=5000, random_seed=0)
    mean, cov = np.zeros(10), reference.se(X, X, 1, 2) + 4
    if given == "data":
        mean, cov = reference.conditional(np.tile(cov, (2, 2)), 0.09, Y)
    root = np.linalg.cholesky(cov + 0.09 * np.eye(10))
    white = np.linalg.solve(root, (replicated.posterior_predictive.y.values[0] - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(5000)
    assert np.abs(np.cov(white) - np.eye(10)).max() < 4 * np.sqrt(2 / 5000)
    assert "log_likelihood" not in replicated.children
    with pytest.raises(ValueError, match="not one derived from it"):
        bg.loo(replicated)


def test_a_fully_given_kernel_serves_as_a_prior():
    f = bg.sample_prior(
        bg.Matern52(amplitude=2, lengthscale=3), NEW, draws=5000, random_seed=0
    ).prior.f
    error = np.cov(f.values[0].T) - reference.matern52(NEW, NEW, 2, 3)
    assert np.abs(error).max() < 4 * 4 * np.sqrt(2 / 5000)
    with pytest.raises(ValueError, match="needs a value for 'lengthscale'"):
        bg.sample_prior(bg.SE(amplitude=1), NEW)


def test_a_quadratic_kernel_with_almost_no_noise_has_no_negative_variance():
    idata = fit(bg.GP(X, X**2, bg.Features(bg.Polynomial(2), amplitude=1), mean=0, noise=1e-9))
    found = bg.predict(idata, np.linspace(0, 9, 200))
    assert (found.f_sd >= 0).all() and (found.f_lower <= found.f_upper).all()
    np.testing.assert_allclose(found.f_mean, found.x**2, atol=1e-5)


def test_repeated_predictions_build_no_new_graphs(idata, monkeypatch):
    expected = bg.predict(idata, NEW, draws=20)
    monkeypatch.setattr(numpy_graph, "FunctionGraph", None)
    for row, x in enumerate(NEW):
        assert bg.predict(idata, x, draws=20).f_sd.item() == pytest.approx(
            expected.f_sd.values[row]
        )


def test_many_predictions_take_bounded_memory_and_ignore_the_chunks(monkeypatch):
    x, new = np.linspace(0, 10, 100), np.linspace(-1, 11, 50_000)
    idata = fit(
        bg.GP(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 100)), predictive=False
    )
    held, real = [], moments._moments
    monkeypatch.setattr(moments, "_HELD_ENTRIES", 2**19)
    monkeypatch.setattr(
        moments, "_moments", lambda *a: held.append(len(a[2]) * len(a[3])) or real(*a)
    )
    tracemalloc.start()
    whole = bg.predict(idata, new, draws=30)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * 100 * 50_000 * 8 / 5 and max(held) <= 2**19

    monkeypatch.setattr(moments, "_HELD_ENTRIES", 200)
    few = bg.predict(idata, new[::1000], draws=30)
    for name in whole.data_vars:
        np.testing.assert_allclose(few[name], whole[name][::1000], atol=1e-8)


def test_a_sliced_trace_predicts_from_the_draws_that_it_keeps(idata, per_draw):
    found = bg.predict(idata.isel(chain=0, draw=slice(100)), NEW)
    np.testing.assert_allclose(found.f_mean, per_draw[0][:100].mean(axis=0))
