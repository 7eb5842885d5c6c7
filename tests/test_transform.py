"""A model of log y or logit y, against one that is given the transformed values by hand."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.likelihoods.predictive import Mixture, Normal, NormalPlusT, Transformed
from bayesgp.likelihoods.transforms import LogitTransform, LogTransform
from tests.helpers import fit

NEW = np.array([2.5, 12.0])
#: For each transform: itself, its inverse, and its slope.
MAPS = {
    "log": (np.log, np.exp, lambda y: 1 / y),
    "logit": (special.logit, special.expit, lambda y: 1 / (y * (1 - y))),
}


@pytest.fixture(scope="module", params=MAPS)
def pair(request, base):
    """The transform's name, a fit that uses it, and a plain fit of the transformed values."""
    (x, z), name = base, request.param
    forward, inverse, _ = MAPS[name]
    ours = fit(bg.GP(x, inverse(z), transform=name), "laplace", draws=100)
    return name, ours, fit(bg.GP(x, forward(inverse(z))), "laplace", draws=100)


def at_draws_of(source, idata):
    """`idata` with the very draws of `source`, so that both simulate the same data."""
    idata = idata.copy()
    idata["posterior"] = source["posterior"]
    return idata


def test_f_is_on_the_models_scale_and_quantiles_are_in_the_units_of_y(pair):
    name, ours, plain = pair
    _, inverse, slope = MAPS[name]
    z = np.array([0.3, -0.4])
    found, expected = bg.predict(ours, NEW, y=inverse(z)), bg.predict(plain, NEW, y=z)
    np.testing.assert_allclose(found.f_mean, expected.f_mean, rtol=1e-4)
    for mine, theirs in [("y_lower",) * 2, ("y_median",) * 2, ("mu_upper", "f_upper")]:
        np.testing.assert_allclose(found[mine], inverse(expected[theirs]), rtol=1e-4)
    jacobian = np.log(slope(inverse(z)))
    np.testing.assert_allclose(found.log_density, expected.log_density + jacobian, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*optimistic")
def test_scores_include_the_jacobian_and_checks_do_not_depend_on_it(pair, base):
    name, ours, plain = pair
    _, inverse, slope = MAPS[name]
    jacobian = np.log(slope(inverse(base[1])))
    np.testing.assert_allclose(bg.loo(ours).elpd_i, bg.loo(plain).elpd_i + jacobian, atol=1e-3)
    found, expected = (bg.check(at_draws_of(ours, idata)).findings for idata in (ours, plain))
    for check in ("calibration", "outliers", "changing_noise", "leftover_structure"):
        assert found[check].p_value == expected[check].p_value


def test_a_finding_says_when_its_fitted_values_are_logs():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(400, 4))
    z = X.sum(axis=1)
    y = np.exp(z + 0.002 * np.exp(1.5 * z) * rng.standard_normal(400))
    idata = fit(bg.LinearModel(X, y, transform="log"), "map")
    assert "where the fitted log value is" in bg.check(idata).findings["changing_noise"].evidence


def test_draws_of_y_are_in_its_units_and_survive_a_file(pair, tmp_path):
    name, ours, plain = pair
    bg.save(ours, tmp_path / "trace.nc")
    found, expected = (
        bg.sample_functions(idata, NEW, draws=5, random_seed=1).predictions
        for idata in (bg.load(tmp_path / "trace.nc"), at_draws_of(ours, plain))
    )
    np.testing.assert_allclose(found.y, MAPS[name][1](expected.y), rtol=1e-3)
    replicated = ours.posterior_predictive.y, MAPS[name][1](plain.posterior_predictive.y)
    np.testing.assert_allclose(*replicated, rtol=1e-3)


def test_plots_show_the_median_among_the_data(pair):
    _, ours, _ = pair
    [ax] = bg.plot_fit(ours).axes
    x, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, bg.predict(ours, x).mu_median)
    assert ax.get_ylabel() == "y"
    assert min(line.get_ydata().min() for line in bg.plot_functions(ours).axes[0].lines) > 0
    assert bg.plot_components(ours).axes[0].get_ylabel() == f"{pair[0]} y, centred"


def test_the_pymc_model_has_the_lognormal_density(base):
    x, z = base
    kernel = bg.SE(amplitude=1.5, lengthscale=2)
    model = bg.GP(x, np.exp(z), kernel, mean=0, noise=0.3, transform="log").pymc_model
    covariance = 1.5**2 * np.exp(-((x[:, None] - x) ** 2) / 8) + 0.09 * np.eye(len(x))
    expected = stats.multivariate_normal(cov=covariance).logpdf(z) - z.sum()
    assert model.compile_logp()({}) == pytest.approx(expected)
    assert pm.draw(model["y"], random_seed=1).min() > 0


def test_a_linear_model_of_log_y_finds_the_growth_rate():
    x = np.arange(30.0)
    y = 5 * np.exp(0.1 * x + 0.05 * np.random.default_rng(0).normal(size=30))
    mean, _ = bg.weight_posterior(fit(bg.LinearModel(x, y, transform="log"), "map"))
    np.testing.assert_allclose(mean, np.polyfit(x, np.log(y), 1)[::-1], rtol=2e-3)


@pytest.mark.parametrize(("mean", "sd"), [(0.3, 0.01), (-2.0, 1.0), (4.0, 6.0), (-12.0, 0.5)])
def test_moments_agree_with_quadrature(mean, sd):
    inner = Normal(np.array([[mean]]), np.array([[sd]]))
    logs = Transformed(inner, LogTransform())
    expected = stats.lognorm(sd, scale=np.exp(mean)).stats()
    np.testing.assert_allclose([logs.mean.item(), logs.variance.item()], expected)

    def expectation(function):
        def integrand(u):
            return function(special.expit(mean + sd * u)) * stats.norm.pdf(u)

        return integrate.quad(integrand, -10, 10, epsabs=0, epsrel=1e-10)[0]

    shares, centre = Transformed(inner, LogitTransform()), expectation(lambda y: y)
    assert shares.mean.item() == pytest.approx(centre, rel=1e-6)
    assert shares.variance.item() == pytest.approx(expectation(lambda y: (y - centre) ** 2), 1e-5)


def test_student_errors_give_a_share_moments_and_a_log_none():
    inner = NormalPlusT(*np.reshape([0.5, 0.3, 0.4, 3.0], (4, 1, 1)))
    rng, count = np.random.default_rng(0), 10**6
    drawn = special.expit(rng.normal(0.5, 0.3, count) + 0.4 * rng.standard_t(3, count))
    shares = Mixture(np.ones(1), Transformed(inner, LogitTransform()))
    error = 4 * drawn.std() / np.sqrt(count)
    assert shares.mean().item() == pytest.approx(drawn.mean(), abs=error)
    assert shares.sd().item() == pytest.approx(drawn.std(), abs=error)
    logs = Mixture(np.ones(1), Transformed(inner, LogTransform()))
    assert logs.mean() == logs.sd() == np.inf


def test_a_mean_that_a_few_draws_dominate_is_missing_with_its_reason(base):
    x, z = base
    idata = fit(bg.GP(x, np.exp(3 * z), transform="log"), "laplace")
    with pytest.warns(bg.FitWarning, match=r"mu_mean is NaN in 1 row"):
        found = bg.predict(idata, [x[10], 100.0])
    assert np.isfinite(found.y_mean).values.tolist() == [True, False]
    assert np.isfinite(found.y_median).all()
    assert "y_mean" in found.attrs["missing"]


@pytest.mark.parametrize(("name", "bad"), [("log", 0), ("log", -3), ("logit", 1), ("logit", 45)])
@pytest.mark.parametrize("model", [bg.GP, bg.LinearModel])
def test_values_out_of_range_are_refused_by_row(model, name, bad):
    y = pd.Series([0.2, 0.5, bad, 0.4], index=list("abcd"))
    with pytest.raises(ValueError, match=f"transform=\"{name}\".* rows 'c'"):
        model(pd.Series([1.0, 2, 3, 4], y.index), y, transform=name)


@pytest.mark.parametrize("argument", [{"mean": 100}, {"noise": 20}])
def test_a_number_that_seems_to_be_in_the_units_of_y_draws_a_warning(base, argument):
    x, z = base
    with pytest.warns(bg.FitWarning, match="is on the scale of log y"):
        bg.GP(x, 100 * np.exp(z), transform="log", **argument)
    bg.GP(x, 100 * np.exp(z), transform="log", mean=np.log(100), noise=0.2)


def test_a_y_that_spans_decades_is_drawn_on_a_log_axis(base):
    idata = fit(bg.GP(base[0], 10 ** (4 * base[1]), transform="log"), "map")
    assert {plot(idata).axes[0].get_yscale() for plot in (bg.plot_fit, bg.plot_functions)} == {
        "log"
    }


def test_other_refusals(pair):
    with pytest.raises(ValueError, match=r"y must be above 0.* rows 1"):
        bg.predict(pair[1], NEW, y=[0.5, -1])
    with pytest.raises(ValueError, match="error bars sd / y"):
        bg.GP([1, 2], [3, 4], noise=[0.1, 0.1], transform="log")
    with pytest.raises(ValueError, match="transform"):
        bg.GP([1, 2], [3, 4], transform="sqrt")


def test_the_command_takes_a_transform_and_a_mean(tmp_path, capsys):
    x = np.arange(20.0)
    y = np.exp(0.2 * x + 0.1 * np.random.default_rng(0).normal(size=20))
    pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "data.csv", index=False)
    flags = "--x x --y y --transform log --mean linear --method map --out"
    assert main(["fit", str(tmp_path / "data.csv"), *flags.split(), str(tmp_path / "run")]) == 0
    assert "mean='linear', transform='log'" in capsys.readouterr().out
    expected = bg.predict(fit(bg.GP(x, y, mean="linear", transform="log"), "map")).y_median
    found = pd.read_csv(tmp_path / "run" / "fitted.csv").y_median
    np.testing.assert_allclose(found, expected, rtol=1e-3)
