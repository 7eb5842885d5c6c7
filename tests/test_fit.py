import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import bayesgp as bg
from tests import reference
from tests.helpers import ARVIZ_DEPRECATION, fit, value

PRIORS = [stats.halfnorm(0, 2), stats.lognorm(0.5, 0, np.exp(0.5)), stats.gamma(2, 0, 0.1)]
NAMES = ["amplitude", "lengthscale", "noise"]


@pytest.fixture(scope="module")
def model(base):
    kernel = bg.SE(amplitude=pm.HalfNormal.dist(2), lengthscale=pm.LogNormal.dist(0.5, 0.5))
    return bg.GP(*base, kernel, mean=0, noise=pm.Gamma.dist(2, 10))


@pytest.fixture(scope="module")
def idata(model):
    return fit(model)


def peak(base, jacobian):
    def minus_log_density(point):
        (x, y), theta = base, np.exp(point)
        K = reference.se(x, x, *theta[:2]) + theta[2] ** 2 * np.eye(len(y))
        prior = sum(p.logpdf(v) for p, v in zip(PRIORS, theta, strict=True))
        return -reference.log_marginal(K, y) - prior - jacobian * point.sum()

    return optimize.minimize(minus_log_density, [0, 0.5, -2], jac="3-point").x, minus_log_density


def test_map_maximises_the_density_without_the_jacobian(base, model):
    idata = fit(model, "map", draws=70)
    found = [value(idata, name) for name in NAMES]
    np.testing.assert_allclose(found, np.exp(peak(base, jacobian=False)[0]), rtol=1e-4)
    assert idata.attrs["optimizer_status"] == "converged"
    assert idata.posterior.noise.shape == (1, 1)
    assert idata.posterior_predictive.y.shape == (1, 70, 20)


def test_laplace_draws_from_the_gaussian_at_the_unconstrained_mode(base, model):
    mode, function = peak(base, jacobian=True)
    steps = 1e-3 * np.eye(3)
    hessian = [
        [
            sum(s * t * function(mode + s * a + t * b) for s in (-1, 1) for t in (-1, 1)) / 4e-6
            for a in steps
        ]
        for b in steps
    ]
    posterior = fit(model, "laplace", predictive=False).posterior
    points = np.log([posterior[name].values.ravel() for name in NAMES])
    whitened = np.linalg.cholesky(hessian).T @ (points - mode[:, None])
    assert np.abs(whitened.mean(axis=1)).max() < 4 / np.sqrt(4000)
    assert np.abs(np.cov(whitened) - np.eye(3)).max() < 4 * np.sqrt(2 / 4000)


def test_a_fast_sine_is_found_from_a_long_starting_lengthscale():
    x = np.linspace(0, 10, 150)
    y = np.sin(12 * x) + 0.1 * np.random.default_rng(0).normal(size=150)
    idata = fit(bg.GP(x, y, bg.SE()), "map", initvals={"lengthscale": 20, "noise": 0.7})
    assert value(idata, "lengthscale") < 0.4 and value(idata, "noise") < 0.15


def test_the_trace_holds_what_the_design_says(base, idata):
    assert set(idata.children) == {
        *["posterior", "sample_stats", "log_prior", "prior"],
        *["log_likelihood", "posterior_predictive", "observed_data", "constant_data"],
    }
    assert list(idata.posterior.data_vars) == NAMES
    assert idata.posterior_predictive.attrs["kind"] == "leave-one-out"
    assert (idata.attrs["sampler"], idata.attrs["solver"]) == ("metropolis", "dense")
    np.testing.assert_array_equal(idata.constant_data.X[:, 0], base[0])
    for name, prior in zip(NAMES, PRIORS, strict=True):
        np.testing.assert_allclose(
            idata.log_prior[name], prior.logpdf(idata.posterior[name]), atol=1e-6
        )
        assert stats.kstest(idata.prior[name].values[0], prior.cdf).pvalue > 1e-3


def test_leave_one_out_groups_equal_really_leaving_each_row_out(base, idata):
    (x, y), scores = base, []
    for chain, draw in [(chain, draw) for chain in (0, 3) for draw in range(0, 1000, 50)]:
        a, lengthscale, noise = (idata.posterior[name].values[chain, draw] for name in NAMES)
        for row in range(20):
            order = np.roll(np.arange(20), -row - 1)
            joint = reference.se(x[order], x[order], a, lengthscale)
            [mean], [[variance]] = reference.conditional(joint, noise**2, y[order[:-1]])
            left_out = stats.norm(mean, np.sqrt(variance + noise**2))
            assert idata.log_likelihood.y.values[chain, draw, row] == pytest.approx(
                left_out.logpdf(y[row])
            )
            scores.append(left_out.cdf(idata.posterior_predictive.y.values[chain, draw, row]))
    assert stats.kstest(scores, "uniform").pvalue > 1e-3


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
def test_arviz_works_with_no_arguments(base_fit):
    table = az.summary(base_fit)
    assert list(table.index) == [*NAMES, "mean_weights[intercept]"]
    assert az.loo(base_fit).elpd == bg.loo(base_fit).elpd
    for plot in [az.plot_trace_dist, az.plot_ppc_dist, az.plot_loo_pit]:
        assert plot(base_fit).viz["figure"].item().axes
    assert az.plot_ppc_tstat(bg.replicate(base_fit, draws=50)).viz["figure"].item().axes


def test_loo_of_a_map_fit_is_the_closed_form_and_is_called_optimistic(base, model):
    idata = fit(model, "map")
    with pytest.warns(bg.FitWarning, match="optimistic"):
        score = bg.loo(idata)
    terms = idata.log_likelihood.y.values.ravel()
    assert score.elpd == pytest.approx(terms.sum())
    assert score.se == pytest.approx(len(terms) * stats.sem(terms))
    (x, y), (a, lengthscale, noise) = base, (value(idata, name) for name in NAMES)
    mean, cov = reference.conditional(
        np.tile(reference.se(x, x, a, lengthscale), (2, 2)), noise**2, y
    )
    in_sample = stats.norm.logpdf(y, mean, np.sqrt(np.diag(cov) + noise**2)).sum()
    assert score.p == pytest.approx(in_sample - score.elpd) and "elpd_loo" in str(score)


@pytest.mark.parametrize("method", ["mcmc", "nuts", "map", "laplace"])
def test_a_model_with_everything_fixed_fits(base, method):
    x, y = base
    idata = fit(bg.GP(x, y, bg.SE(amplitude=1, lengthscale=2), mean=0, noise=0.1), method)
    both = np.append(x, 4.2)
    mean, _ = reference.conditional(reference.se(both, both, 1, 2), 0.01, y)
    np.testing.assert_allclose(bg.predict(idata, [4.2]).f_mean, mean)
    assert bg.loo(idata).elpd == pytest.approx(idata.log_likelihood.y[0, 0].sum())


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
@pytest.mark.parametrize("method", ["mcmc", "nuts", "map", "laplace"])
def test_draws_depend_on_the_seed_and_not_on_the_cores(base, method):
    model, options = bg.GP(*base), {"draws": 30, "tune": 30}
    first = fit(model, method, cores=1, **options)
    assert first.identical(fit(model, method, cores=3, **options))
    other = fit(model, method, random_seed=2, **options)
    assert not first.posterior_predictive.equals(other.posterior_predictive)


def test_short_or_divergent_runs_warn(model):
    with pytest.warns(bg.FitWarning) as caught:
        fit(model, "nuts", draws=60, tune=60, target_accept=0.02)
    text = " ".join(str(warning.message) for warning in caught)
    assert "diverged" in text and "R-hat is up to" in text and "effective sample size" in text


def test_the_progress_bar_goes_to_stderr_and_can_be_turned_off(model, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fit(model, "map")
    assert capsys.readouterr() == ("", "")
    fit(model, "map", progressbar=True)
    out, err = capsys.readouterr()
    assert out == "" and "Finding modes" in err and "100%" in err


def test_a_floor_that_shapes_the_fit_warns(base):
    x, y = base
    with pytest.warns(bg.FitWarning, match="raised to its floor"):
        fit(bg.GP(x + 2000, y, bg.Features(bg.Polynomial(2), amplitude=1), noise=0.1))
    with pytest.warns(bg.FitWarning, match="cannot pass through the data"):
        fit(bg.LinearModel(x, y, weight_scale=1, noise=0))


def test_a_kernel_that_is_not_positive_definite_is_refused():
    class Box(bg.Stationary):
        def correlation(self, r):
            return 1 / (1 + r**8)

    x = np.linspace(0, 10, 40)
    with pytest.raises(ValueError, match="Box is not positive semidefinite"):
        bg.GP(x, np.sin(x), Box())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vi"}, "method must be one of"),
        ({"draws": 0}, "draws must be at least 1"),
        ({"chains": 2.0}, "chains must be a whole number"),
        ({"target_accept": 1}, "between 0 and 1"),
        ({"initvals": {"scale": 1}}, "'scale' is not a free hyperparameter"),
        ({"initvals": {"noise": -1}}, "noise must be positive"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(model, **options)


def test_the_solver_that_a_fit_hands_on_keeps_its_short_cut(monkeypatch):
    x = np.linspace(0, 1, 30)
    idata = fit(bg.LinearModel(x, np.sin(3 * x)), "map")
    monkeypatch.delattr("bayesgp.solvers.linear.LinearSolver._rows")  # a pass over the rows
    assert np.isfinite(bg.predict(idata, [0.5]).f_sd).all()
