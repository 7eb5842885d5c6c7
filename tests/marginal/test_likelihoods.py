"""Our likelihoods inside the user's own model, against textbook EP and against quadrature."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.gp import cov
from scipy import special, stats

import bayesgp as bg
from bayesgp.likelihoods.ep import loop
from models.survival import LogLogistic
from tests import reference
from tests.helpers import ARVIZ_DEPRECATION
from tests.likelihoods.common import KINDS, TextbookEP, simulated

QUICK = {"mode": "FAST_COMPILE"}
ROWS, NEW = 12, np.array([1.0, 4.2, 11.0])
GROUP = np.arange(ROWS) % 2
POINT = {"offset": np.array([0.3, -0.4]), "amplitude": 0.8, "lengthscale": 2.0}
X, SIZE, COUNTS = simulated(KINDS["Poisson"], ROWS)


def ours(amplitude, lengthscale):
    return bg.Matern52(amplitude=amplitude, lengthscale=lengthscale)


def theirs(amplitude, lengthscale):
    return amplitude**2 * cov.Matern52(1, lengthscale)


def built(x, y, observing, covariance=ours):
    """Each of two groups has an offset. New rows are of the first."""
    with pm.Model() as model:
        offset = pm.Normal("offset", shape=2)
        kernel = covariance(pm.Normal("amplitude"), pm.Normal("lengthscale"))
        gp = bg.Marginal(
            mean_func=lambda X: offset[GROUP] if X.type.shape[0] == ROWS else offset[0],
            cov_func=kernel,
        )
        gp.marginal_likelihood("y", x, y, **observing(), jitter=0)
    return model, gp


def textbook(x, log_density, offset, amplitude, lengthscale):
    """EP for f less its mean."""
    K = reference.matern52(x, x, amplitude, lengthscale)
    return TextbookEP(K, lambda row, g: log_density(row, g + offset[GROUP[row]]), sweeps=7)


def trace_at(point, y, draws=1):
    repeated = {name: np.array([[value] * draws]) for name, value in point.items()}
    groups = {
        "posterior": az.dict_to_dataset(repeated),
        "observed_data": xr.Dataset({"y": ("n", y)}),
    }
    return xr.DataTree.from_dict(groups)


@pytest.mark.parametrize("name", KINDS)
def test_the_density_predictions_and_left_out_terms_are_those_of_textbook_ep(name):
    x, size, y = simulated(kind := KINDS[name], ROWS)
    model, gp = built(x, y, lambda: {"likelihood": kind.ours(size)})
    ep = textbook(x, lambda row, f: kind.log_density(y[row], f, size[row]), **POINT)
    found = model.compile_logp(model["y"], **QUICK)(POINT)
    assert found == pytest.approx(ep.log_evidence, abs=1e-5)

    both = np.append(x, NEW)
    joint = reference.matern52(both, both, 0.8, 2.0)
    joint[:ROWS, :ROWS] += np.diag(ep.variances)
    mean, covariance = reference.conditional(joint, 0, ep.values)
    found = gp.predict(NEW, POINT, jitter=0, model=model)
    np.testing.assert_allclose(found[0], 0.3 + mean, atol=1e-3)
    np.testing.assert_allclose(found[1], covariance, atol=1e-3)

    idata = gp.add_loo(trace_at(POINT, y))
    np.testing.assert_allclose(idata.log_likelihood.y[0, 0], ep.left_out, atol=1e-3)
    assert idata.posterior_predictive.y.dtype == model["y"].dtype == y.dtype


TIMES, LIMITED = simulated(KINDS["own"], ROWS)[2], np.maximum(np.sin(X), -0.3)
IS_BELOW = LIMITED == -0.3
#: y; the arguments that observe it, given a hyperparameter; and SciPy's log density of a row.
FREE = {
    "dispersion": (
        COUNTS,
        lambda d: {"likelihood": bg.NegativeBinomial(SIZE, dispersion=d)},
        lambda d, i, f: stats.nbinom.logpmf(COUNTS[i], 1 / d, 1 / (1 + d * SIZE[i] * np.exp(f))),
    ),
    "your own": (
        TIMES,
        lambda d: {"likelihood": LogLogistic(shape=1 / d)},
        lambda d, i, f: stats.fisk.logpdf(TIMES[i], 1 / d, scale=np.exp(f)),
    ),
    "censored": (
        LIMITED,
        lambda d: {"sigma": d, "likelihood": bg.Censored(is_below=IS_BELOW)},
        lambda d, i, f: (stats.norm.logcdf if IS_BELOW[i] else stats.norm.logpdf)(LIMITED[i], f, d),
    ),
}


@pytest.mark.parametrize(
    ("name", "covariance"), [*((name, ours) for name in FREE), ("dispersion", theirs)]
)
def test_the_gradient_in_the_mean_the_kernel_and_the_likelihood(name, covariance):
    y, observing, log_density = FREE[name]
    model, gp = built(X[:, None], y, lambda: observing(pm.Normal("own", 0.5)), covariance)

    def expected(values):
        own = values[4]
        return textbook(X, lambda i, f: log_density(own, i, f), values[:2], *values[2:4])

    at, point = np.array([0.3, -0.4, 0.8, 2.0, 0.4]), POINT | {"own": 0.4}
    ends = [[expected(at + k * h).log_evidence for h in 1e-4 * np.eye(5)] for k in (1, -1)]
    slopes = model.compile_dlogp(**QUICK)(point) + at - [0, 0, 0, 0, 0.5]  # less the priors'
    np.testing.assert_allclose(slopes, np.subtract(*ends) / 2e-4, rtol=2e-3, atol=1e-3)
    terms = gp.add_loo(trace_at(point, y)).log_likelihood.y[0, 0]
    np.testing.assert_allclose(terms, expected(at).left_out, atol=1e-3)


def test_prior_and_left_out_draws_follow_the_likelihood():
    with pm.Model():
        gp = bg.Marginal(
            mean_func=pm.gp.mean.Constant(pm.Normal("c", 1, 1e-9)), cov_func=ours(0.5, 1)
        )
        y = gp.marginal_likelihood("y", [0, 99], [3, 0], likelihood=bg.Poisson([2, 0.1]))
    mean = np.array([2, 0.1]) * np.exp(1 + 0.5**2 / 2)
    error = np.sqrt((mean + mean**2 * np.expm1(0.5**2)) / 400)
    left_out = gp.add_loo(trace_at({"c": 1.0}, np.array([3, 0]), 400), random_seed=1)
    for draws in pm.draw(y, 400, random_seed=1, **QUICK), left_out.posterior_predictive.y[0]:
        assert (np.abs(draws.mean(axis=0) - mean) < 4 * error).all()


def test_classes_frames_and_other_data():
    table, words = (
        pd.DataFrame({"t": X, "site": list("ab") * 6}),
        np.where(COUNTS > 3, "up", "down"),
    )
    kernel = bg.SE(amplitude=1, lengthscale=2) + bg.Group(amplitude=0.5)
    with pm.Model():
        gp = bg.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", table, words, likelihood=bg.Bernoulli())
        given = {"X": table[:8], "y": words[:8], "likelihood": bg.Bernoulli()}
        found, _ = gp.predict(table, given=given)
    K = reference.se(X, X, 1, 2) + 0.25 * np.equal.outer(GROUP, GROUP)
    signs = np.where(COUNTS > 3, 1, -1)
    ep = TextbookEP(K[:8, :8], lambda row, f: special.log_expit(signs[row] * f))
    expected = K[:, :8] @ np.linalg.solve(K[:8, :8] + np.diag(ep.variances), ep.values)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_new_data_reach_a_compiled_density():
    def density(exposure):
        with pm.Model() as model:
            gp, data = bg.Marginal(cov_func=ours(1, 2)), (pm.Data("X", X), pm.Data("Y", COUNTS))
            gp.marginal_likelihood("y", *data, likelihood=bg.Poisson(exposure))
            logp = model.compile_logp(**QUICK)
            logp({})
            pm.set_data({"X": X[:5], "Y": COUNTS[5:10]})
        return logp({})

    K = reference.matern52(X[:5], X[:5], 1, 2)
    ep = TextbookEP(K, lambda row, f: stats.poisson.logpmf(COUNTS[5 + row], 2 * np.exp(f)))
    assert density(2) == pytest.approx(ep.log_evidence, abs=1e-5)
    with pytest.raises(ValueError, match="its exposure for 12 rows, and there are 5 now"):
        density(SIZE)


@pytest.mark.parametrize(
    ("observing", "words"),
    [
        (dict, "give sigma for Gaussian noise, or a likelihood"),
        (lambda: {"likelihood": bg.Poisson(), "sigma": 1}, "Poisson already .* no sigma"),
        (lambda: {"likelihood": bg.Censored(is_below=COUNTS < 2)}, "Censored needs sigma"),
        (lambda: {"likelihood": bg.StudentTNoise()}, r"such as bg.Poisson\(\), not StudentT"),
        (lambda: {"likelihood": bg.NegativeBinomial()}, "needs a value for 'dispersion'"),
        (
            lambda: {"likelihood": bg.NegativeBinomial(dispersion=pm.HalfNormal.dist())},
            "needs a value for 'dispersion'",
        ),
        (
            lambda: {"likelihood": bg.NegativeBinomial(dispersion=pm.HalfNormal("d", shape=2))},
            "dispersion takes one value for all the rows",
        ),
        (lambda: {"likelihood": bg.Binomial(2)}, "more successes than trials in rows"),
        (lambda: {"likelihood": bg.Poisson(SIZE[:5])}, "each of the 12 rows"),
        (lambda: {"likelihood": bg.Poisson(np.where(GROUP, 1, np.nan))}, "have missing values"),
    ],
)
def test_what_cannot_be_observed_is_named(observing, words):
    with pytest.raises((TypeError, ValueError), match=words):
        built(X, COUNTS, observing)


def test_only_censored_rows_have_a_noise_to_predict():
    model, gp = built(X, COUNTS, lambda: {"likelihood": bg.Poisson()})
    with pytest.raises(ValueError, match="Poisson has none"):
        gp.predict(NEW, POINT, pred_noise=True, model=model)
    model, gp = built(X, LIMITED, lambda: FREE["censored"][1](0.3))
    f, y = (gp.predict(NEW, POINT, True, noisy, model=model)[1] for noisy in (False, True))
    np.testing.assert_allclose(y - f, 0.3**2)


@pytest.mark.study
@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
def test_pm_sample_agrees_with_sampling_f_itself():
    x, size, y = simulated(KINDS["NegativeBinomial"], 25)

    def priors():
        mean = pm.gp.mean.Constant(pm.Normal("level"))
        return mean, pm.LogNormal("amplitude", -0.5, 0.3), pm.LogNormal("dispersion", -1, 0.5)

    options = {"chains": 4, "target_accept": 0.9, "random_seed": 1, "progressbar": False}
    with pm.Model():
        mean, amplitude, dispersion = priors()
        gp = bg.Marginal(mean_func=mean, cov_func=ours(amplitude, 2))
        gp.marginal_likelihood("y", x, y, likelihood=bg.NegativeBinomial(size, dispersion))
        found = gp.add_loo(pm.sample(500, **options), random_seed=1)
        gp.conditional("f", x)
        drawn = pm.sample_posterior_predictive(found, var_names=["f"], random_seed=1)
    with pm.Model():
        mean, amplitude, dispersion = priors()
        f = pm.gp.Latent(mean_func=mean, cov_func=theirs(amplitude, 2)).prior("f", x[:, None])
        pm.NegativeBinomial("y", mu=size * np.exp(f), alpha=1 / dispersion, observed=y)
        expected = pm.compute_log_likelihood(pm.sample(4_000, **options))
    pairs = [(found.posterior[n], expected.posterior[n]) for n in found.posterior.data_vars]
    pairs += [(drawn.posterior_predictive.f[..., k], expected.posterior.f[..., k]) for k in (0, 12)]
    for a, b in pairs:
        assert abs(a.mean() - b.mean()) < 4 * np.hypot(reference.mcse(a), reference.mcse(b))
    assert az.loo(found).n_data_points == 25


def test_sweeps_that_are_cut_short_rule_a_value_out_and_make_a_prediction_warn(monkeypatch):
    model, gp = built(X, COUNTS, lambda: {"likelihood": bg.Poisson()})
    monkeypatch.setattr(loop, "_MOST_SWEEPS", 1)
    assert model.compile_logp(**QUICK)(POINT) == -np.inf
    with pytest.warns(bg.FitWarning, match="did not converge for the likelihood Poisson"):
        gp.predict(NEW, POINT, model=model)
