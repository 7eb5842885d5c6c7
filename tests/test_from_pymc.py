"""Draws of a changed `pymc_model` come back as a trace, and those of another model do not."""

import copy
import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesgp as bg
from bayesgp.trace.summary import summary
from tests import reference
from tests.helpers import ARVIZ_DEPRECATION, fit

QUIET = {"random_seed": 1, "progressbar": False}
UNCOMPILED = {"nuts_sampler": "pymc", "compile_kwargs": {"mode": "FAST_COMPILE"}, "quiet": True}
SHORT_RUNS = "ignore:(R-hat|the effective sample size|.* diverged):bayesgp.FitWarning"
pytestmark = pytest.mark.filterwarnings(ARVIZ_DEPRECATION, SHORT_RUNS)


def plain(base, kernel=bg.SE, lengthscale=pm.LogNormal.dist(), scale=(1, 1)):  # noqa: B008
    x, y = np.multiply(base, np.reshape(scale, (2, 1)))
    return bg.GP(x, y, kernel(amplitude=1, lengthscale=lengthscale), mean=0, noise=0.1)


def changed(model):
    """An expert thinks that the lengthscale is near 1.2, and wants to know its inverse."""
    with model.pymc_model as own:
        pm.Potential("expert", pm.logp(pm.Normal.dist(1.2, 0.2), own["lengthscale"]))
        pm.Deterministic("pace", 1 / own["lengthscale"])
    return model


@pytest.fixture(scope="module")
def model(base):
    return changed(plain(base))


@pytest.fixture(scope="module")
def trace(model):
    return pm.sample(300, tune=100, chains=2, model=model.pymc_model, **UNCOMPILED, **QUIET)


@pytest.fixture(scope="module")
def idata(model, trace):
    return bg.from_pymc(model, trace, **QUIET)


def test_predictions_and_scores_are_those_of_the_changed_posterior(base, idata):
    (x, y), scales = base, np.linspace(0.4, 2.6, 200)
    both = np.append(x, 11.0)
    joint = [reference.se(both, both, 1, scale) for scale in scales]
    prior = stats.lognorm(1).pdf(scales) * stats.norm(1.2, 0.2).pdf(scales)

    def posterior(rows):
        covariances = (K[np.ix_(rows, rows)] + 0.01 * np.eye(len(rows)) for K in joint)
        return prior * np.exp([reference.log_marginal(K, y[rows]) for K in covariances])

    whole, draws = posterior(np.arange(20)), idata.posterior.lengthscale.values
    assert abs(draws.mean() - np.average(scales, weights=whole)) < 4 * reference.mcse(draws)
    np.testing.assert_allclose(idata.posterior.pace, 1 / draws)

    means = [reference.conditional(K, 0.01, y)[0].item() for K in joint]
    found = bg.predict(idata, [11.0], draws="all")
    assert abs(found.f_mean - np.average(means, weights=whole)) < 4 * found.attrs["f_mean_mcse"]

    left_out = whole.sum() / posterior(np.delete(np.arange(20), 9)).sum()
    error = reference.mcse(np.exp(-idata.log_likelihood.y[..., 9])) * left_out
    assert (
        abs(az.loo(idata.isel(row=[8, 9]), pointwise=True).elpd_i[1] - np.log(left_out)) < 4 * error
    )


def test_the_additions_are_on_record_in_the_file_the_check_and_the_report(idata, trace, tmp_path):
    bg.save(idata, tmp_path / "trace.nc")
    loaded = bg.load(tmp_path / "trace.nc")
    assert loaded.identical(idata)
    assert loaded.attrs["priors"].endswith("Added in PyMC: 'expert', 'pace'.")
    assert "the pull of 'expert'" in bg.check(loaded).findings["prior_sensitivity"].evidence
    bg.write_report(loaded, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Sampled in PyMC: 2 chains of 300 draws" in page and "<th>pace</th>" in page
    assert set(trace.children) == {"posterior", "sample_stats", "observed_data", "constant_data"}


def test_whatever_would_lose_the_additions_refuses(model, idata):
    for lose in [
        lambda: bg.fit(model),
        lambda: bg.fit(pickle.loads(pickle.dumps(model))),
        lambda: bg.fit(copy.deepcopy(model), "map"),
        lambda: bg.backtest(model, 2),
        lambda: bg.sample_prior(model),
        lambda: bg.update(idata, [10.5], [-0.9]),
        lambda: bg.check(idata, horizon=2),
    ]:
        with pytest.raises(ValueError, match=r"would ignore 'expert'.*pm\.sample.*bg\.from_pymc"):
            lose()


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (plain, "they have 'pace', which this one lacks"),
        (lambda base: bg.GP(*base), "they lack 'amplitude', 'noise'"),
        (lambda base: changed(plain(base, scale=(1, 2))), "its y has other values"),
        (lambda base: changed(plain(base, scale=(1.1, 1))), "the inputs, the kernel, a prior"),
        (lambda base: changed(plain(base, bg.Matern52)), "the inputs, the kernel, a prior"),
        (lambda base: changed(plain(base, bg.SE, pm.Gamma.dist(2, 1))), "the kernel, a prior"),
    ],
    ids=["quantity", "names", "y", "X", "kernel", "prior"],
)
def test_draws_of_another_model_are_refused(base, trace, other, words):
    with pytest.raises(ValueError, match=f"of another model: .*{words}"):
        bg.from_pymc(other(base), trace.drop_nodes("sample_stats"))  # as from a sampler without lp


def test_a_potential_that_only_one_side_has_is_noticed(base, trace):
    without = trace.copy()
    without["posterior"] = trace.posterior.to_dataset().drop_vars("pace")
    with pytest.raises(ValueError, match="so a potential or some other part differs"):
        bg.from_pymc(plain(base), without)


def test_a_thinned_or_transposed_trace_and_an_equal_model_serve(base, trace, idata):
    thinned = trace.sel(chain=[0], draw=slice(5, None, 10)).map_over_datasets(xr.Dataset.transpose)
    found = bg.from_pymc(changed(plain(base)), thinned, **QUIET)
    expected = idata.sel(chain=[0], draw=slice(5, None, 10))
    np.testing.assert_array_equal(found.posterior.pace, expected.posterior.pace)
    np.testing.assert_allclose(found.log_likelihood.y, expected.log_likelihood.y)


def test_further_variables_and_other_steps_serve(base):
    model = plain(base)
    with model.pymc_model as own:
        is_long = pm.Bernoulli("is_long", 0.5)
        pm.Normal("opinion", own["lengthscale"] - is_long, 1, observed=1.0)
        pm.Deterministic("is_short", own["lengthscale"] < 2)
        trace = pm.sample(20, tune=20, chains=1, **UNCOMPILED, **QUIET)
    idata = bg.from_pymc(model, trace, **QUIET)
    np.testing.assert_array_equal(idata.posterior.is_long, trace.posterior.is_long)
    assert list(idata.pymc_data.data_vars) == ["opinion"] and idata.pymc_data.opinion == 1
    assert idata.attrs["priors"].endswith("'is_long', 'opinion', 'is_short'.")
    share = float(summary(idata).loc["is_short", "mean"])
    assert share == pytest.approx(trace.posterior.is_short.mean().item(), abs=0.005)


def test_an_unchanged_model_can_be_updated_and_chains_that_miss_a_mode_fail_the_check():
    x = np.arange(20.0)  # at whole steps, a period of 4/3 looks just like one of 4
    kernel = bg.Periodic(period=pm.Uniform.dist(1.2, 4.4), amplitude=1, lengthscale=2)
    model = bg.GP(x[:19], np.sin(np.pi * x[:19] / 2), kernel, mean=0, noise=0.5)
    start = {"initvals": {"period": 4.0}, "init": "adapt_diag"}
    step = {"step": pm.Metropolis(model=model.pymc_model, scaling=0.01, mode="FAST_COMPILE")}
    trace = pm.sample(50, tune=0, chains=1, model=model.pymc_model, **step, **start, **UNCOMPILED)
    with pytest.warns(bg.FitWarning, match="do not move between them: use bg.fit"):
        idata = bg.from_pymc(model, trace, **QUIET)
    assert "In pm.sample" in bg.check(idata).findings["convergence"].remedy
    later = bg.update(idata, x[19:], [-1.0], draws=500, **QUIET)
    assert 0.05 < (later.posterior.period < 2).mean() < 0.95


def test_what_is_no_model_or_no_trace_is_named(model, trace, idata):
    with pytest.raises(ValueError, match="needs no from_pymc"):
        bg.from_pymc(model, idata)
    with pytest.raises(TypeError, match=r"takes a bg\.GP or a bg\.LinearModel, not Model"):
        bg.from_pymc(model.pymc_model, trace)
    with pytest.raises(TypeError, match=r"the trace of pm\.sample, not Dataset"):
        bg.from_pymc(model, trace.posterior.to_dataset())


@pytest.mark.study
def test_the_readmes_model_with_two_inputs_goes_through_pymc_and_arviz():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (45, 2))
    model = bg.GP(X, np.sin(X[:, 0]) + X[:, 1] / 5 + rng.normal(0, 0.2, 45), bg.Matern52())
    idata = bg.from_pymc(model, pm.sample(model=model.pymc_model, chains=4, **QUIET), **QUIET)
    assert bg.check(idata).ok and az.loo(idata).n_data_points == 45
    ours = fit(model)
    for name in ("amplitude", "noise", "mean_weights"):
        a, b = (trace.posterior[name].values.reshape(4, -1) for trace in (idata, ours))
        assert abs(a.mean() - b.mean()) < 4 * np.hypot(reference.mcse(a), reference.mcse(b))
    for plot in (az.plot_trace_dist, az.plot_loo_pit, az.plot_ppc_dist, az.plot_energy):
        assert plot(idata).viz["figure"].item().axes
