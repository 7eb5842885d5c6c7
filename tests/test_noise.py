"""The noise models. The solvers' own tests cover their likelihoods and gradients."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesgp as bg
from tests import reference
from tests.helpers import fit

KERNEL = bg.SE(amplitude=1, lengthscale=2)
NEW = np.array([1.0, 4.2, 11.0])


def test_error_bars_give_the_textbook_posterior_and_survive_a_file(base, tmp_path):
    (x, y), sd = base, np.linspace(0.05, 0.5, 20)
    bg.save(fit(bg.GP(x, y, KERNEL, mean=0, noise=sd)), tmp_path / "trace.nc")
    idata, both = bg.load(tmp_path / "trace.nc"), np.append(x, NEW)
    mean, cov = reference.conditional(reference.se(both, both, 1, 2), sd**2, y)
    found = bg.predict(idata, NEW, y=[0, 1, 2], noise_sd=[0.1, 0.2, 0.3])
    expected = stats.norm(mean, np.hypot(np.diag(cov) ** 0.5, [0.1, 0.2, 0.3]))
    np.testing.assert_allclose([found.y_mean, found.y_sd], [mean, expected.std()])
    np.testing.assert_allclose(found.log_density, expected.logpdf([0, 1, 2]))

    assert list(bg.predict(idata, NEW)) == ["f_mean", "f_sd", "f_lower", "f_upper"]
    assert list(bg.sample_functions(idata, NEW).predictions) == ["f", "mu"]
    own = bg.predict(idata)
    np.testing.assert_allclose(own.y_sd, np.hypot(own.f_sd, sd))
    with pytest.raises(ValueError, match="give noise_sd"):
        bg.predict(idata, NEW, y=[0, 1, 2])


def test_error_bars_stay_with_their_rows_when_some_are_left_out(base):
    (x, y), sd = base, np.linspace(0.05, 0.5, 20)
    kept = np.isin(np.arange(20), [2, 5], invert=True)
    with pytest.warns(bg.FitWarning, match="left out 2 of 20"):
        model = bg.GP(
            np.where(x == x[2], np.nan, x), y, KERNEL, mean=0, noise=np.where(x == x[5], np.nan, sd)
        )
    covariance = reference.se(x[kept], x[kept], 1, 2) + np.diag(sd[kept] ** 2)
    expected = reference.log_marginal(covariance, y[kept])
    assert model.log_marginal_likelihood() == pytest.approx(expected)


def test_error_bars_that_are_too_small_are_found_and_extra_mends_them(base):
    small = bg.check(fit(bg.GP(*base, KERNEL, noise=bg.KnownNoise(0.02)))).findings["calibration"]
    assert not small.ok and "extra=None" in small.message
    assert bg.check(fit(bg.GP(*base, KERNEL, noise=bg.KnownNoise(0.02, extra=None)))).ok


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        (lambda: np.ones(19), "one value for each of the 20 rows"),
        (lambda: np.linspace(-0.01, 1, 20), "negative in rows 0"),
        (lambda: bg.KnownNoise(None), "an error bar for each row"),
        (lambda: bg.StudentTNoise(df=0), "df must be positive"),
        (lambda: bg.VaryingNoise(on="t"), "no column 't'"),
    ],
)
def test_bad_noise_is_refused_by_name(base, noise, words):
    with pytest.raises((ValueError, TypeError), match=words):
        bg.GP(*base, noise=noise())


def convolved(y, mean, variance, error, kind="pdf"):
    """The density or distribution function of a Gaussian plus an error."""
    normal = stats.norm(mean, np.sqrt(variance))
    f = np.linspace(*normal.ppf([1e-14, 1 - 1e-14]), 4001)
    return integrate.simpson(normal.pdf(f) * getattr(error, kind)(y - f), x=f)


@pytest.mark.parametrize("df", [0.8, 3, 40])
def test_student_t_terms_integrate_over_the_rows_own_scale(base, df):
    x, y = base[0], base[1] + 5 * (np.arange(20) == 7)
    idata = fit(bg.GP(x, y, KERNEL, mean=0, noise=bg.StudentTNoise(0.1, df)), "map")
    variances, error = 0.01 / idata.posterior.noise_weights.values.ravel(), stats.t(df, scale=0.1)
    for row in (0, 7, 8):
        order = np.append(np.delete(np.arange(20), row), row)
        joint = reference.se(x[order], x[order], 1, 2)
        [mean], [[variance]] = reference.conditional(joint, variances[order[:-1]], y[order[:-1]])
        expected = np.log(convolved(y[row], mean, variance, error))
        assert idata.log_likelihood.y.values[0, 0, row] == pytest.approx(expected, abs=1e-5)

    found = bg.predict(idata, NEW, ci_prob=0.9)
    for mean, sd, upper in zip(found.f_mean, found.f_sd, found.y_upper.values, strict=True):
        assert convolved(upper, mean, sd**2, error, "cdf") == pytest.approx(0.95, abs=1e-5)
    extra = error.var() if df > 2 else np.inf
    np.testing.assert_allclose(found.y_sd**2, found.f_sd**2 + extra)


def test_student_t_noise_matches_quadrature_over_a_weight():
    """With one weight, its posterior and that of df need no scale mixture."""
    x, y = np.arange(1.0, 7.0), np.array([1.1, 1.9, 3.2, 9.0, 5.1, 5.8])
    noise = bg.StudentTNoise(0.3, df=pm.Gamma.dist(4, 1))
    idata = fit(bg.LinearModel(x, y, weight_cov=[1], intercept=False, noise=noise))
    w, df = np.meshgrid(np.linspace(0, 2, 801), np.linspace(0.02, 20, 500))
    mass = stats.norm.pdf(w) * stats.gamma(4).pdf(df)
    mass *= stats.t.pdf(y - w[..., None] * x, df[..., None], scale=0.3).prod(axis=-1)
    for name, grid in [("weights", w), ("noise_df", df)]:
        draws = idata.posterior[name].values.squeeze()
        for power in (1, 2):
            expected = np.average(grid**power, weights=mass)
            assert abs(np.mean(draws**power) - expected) < 4 * reference.mcse(draws**power)


def test_varying_noise_matches_importance_sampling_from_its_prior():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 10)
    y = rng.normal(0, 0.3 + x)
    noise = bg.VaryingNoise(scale=pm.LogNormal.dist(-0.5, 0.5))
    idata = fit(bg.GP(x, y, bg.Constant(amplitude=1e-4), mean=0, noise=noise))

    count, k = 400_000, np.arange(1, 13)
    scale, variation = rng.lognormal([[-0.5], [np.log(0.5)]], [[0.5], [0.7]], (2, count))
    weights = variation[:, None] * rng.normal(size=(count, 12)) / k / np.linalg.norm(1 / k)
    sd = scale[:, None] * np.exp(np.sqrt(2) * weights @ np.cos(np.pi * np.outer(k, x)))
    mass = stats.norm.pdf(y, scale=sd).prod(axis=1)
    mass /= mass.sum()
    posterior = idata.posterior
    for draws, values in [
        (np.log(posterior.noise), np.log(scale)),
        (np.log(posterior.noise_variation), np.log(variation)),
        (posterior.noise_weights[..., 0], weights[:, 0]),
    ]:
        expected = mass @ values
        error = np.hypot(reference.mcse(draws), np.linalg.norm(mass * (values - expected)))
        assert abs(draws.mean() - expected) < 4 * error


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:.*transitions diverged")
def test_student_t_noise_matches_a_latent_pymc_model(base):
    x, y = base[0][::2], base[1][::2] + 2 * (np.arange(10) == 4)
    root = np.linalg.cholesky(reference.matern52(x, x, 1, 3))
    with pm.Model():
        amplitude, scale = pm.LogNormal("amplitude", 0, 0.5), pm.LogNormal("noise", -1.2, 0.3)
        f = pm.Deterministic("f", amplitude * root @ pm.Normal("z", shape=10))
        pm.StudentT("y", nu=pm.Gamma("noise_df", 2, 0.1), mu=f, sigma=scale, observed=y)
        theirs = pm.sample(4000, target_accept=0.95, random_seed=1, progressbar=False).posterior
    kernel = bg.Matern52(amplitude=pm.LogNormal.dist(0, 0.5), lengthscale=3)
    idata = fit(bg.GP(x, y, kernel, mean=0, noise=bg.StudentTNoise(pm.LogNormal.dist(-1.2, 0.3))))
    f = bg.sample_functions(idata, x, draws=4000, random_seed=1).predictions.f.values[0]
    pairs = [(idata.posterior[name], theirs[name]) for name in ("amplitude", "noise", "noise_df")]
    for a, b in [*pairs, (f[:, 4].reshape(4, -1), theirs.f[..., 4])]:
        assert abs(a.mean() - b.mean()) < 4 * np.hypot(reference.mcse(a), reference.mcse(b))


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:.*transitions diverged")
def test_varying_noise_mends_the_motorcycle_fit(public_data):
    table = pd.read_csv(public_data / "mcycle.csv")
    plain, varying = (
        fit(bg.GP(table.times, table.accel, noise=n)) for n in (None, bg.VaryingNoise())
    )
    assert bg.check(varying).findings["changing_noise"].ok
    assert az.loo(varying).elpd - az.loo(plain).elpd == pytest.approx(49.5, abs=10)  # its se


def test_a_row_with_a_huge_error_bar_hardly_moves_the_default_priors(base):
    x, y, sd = base[0], base[1].copy(), np.full(20, 0.1)
    y[10] = sd[10] = 1e6
    kept = np.arange(20) != 10
    whole, without = (fit(bg.GP(x[k], y[k], noise=sd[k]), "map") for k in (slice(None), kept))
    # The row counts as one three spreads out would: among 20, that widens y's sd by under half.
    assert 1 / 1.5 < whole.posterior.amplitude.item() / without.posterior.amplitude.item() < 1.5


def test_a_new_row_without_its_error_bar_still_gets_f(base):
    idata = fit(bg.GP(*base, noise=np.full(20, 0.1)), "laplace", draws=20)
    found, whole = (bg.predict(idata, [1, 2], noise_sd=[0.1, sd]) for sd in (np.nan, 0.1))
    np.testing.assert_array_equal(found.f_mean, whole.f_mean)
    np.testing.assert_allclose(found.y_upper, [whole.y_upper[0], np.nan])
