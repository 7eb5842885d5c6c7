"""Models with a likelihood, from the user's input to every later step."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import bayesgp as bg
from models.survival import LogLogistic
from tests.helpers import ARVIZ_DEPRECATION, fit
from tests.likelihoods.common import KINDS, simulated

X, SIZE, COUNTS = simulated(KINDS["Poisson"], 30)
KERNEL, NEW = bg.Matern52(amplitude=1, lengthscale=2), np.array([1.0, 4.2, 11.0])
LEVELS = np.exp(np.sin(X) + 0.3 * np.cos(9 * X))
MODELS = {
    "counts": lambda: bg.GP(X, COUNTS, likelihood=bg.NegativeBinomial(SIZE)),
    "classes": lambda: bg.LinearModel(
        X, np.where(LEVELS > 1, "up", "down"), bg.Polynomial(3), likelihood=bg.Bernoulli()
    ),
    "limits": lambda: bg.GP(
        X, np.maximum(LEVELS, 0.7), transform="log", likelihood=bg.Censored(is_below=LEVELS < 0.7)
    ),
    "own": lambda: bg.GP(X, LEVELS, likelihood=LogLogistic(shape=pm.LogNormal.dist(1.5, 0.5))),
}


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION, "ignore:the posterior is far from its Laplace")
@pytest.mark.parametrize("name", MODELS)
def test_the_report_has_a_section_that_suits_the_likelihood(name, tmp_path):
    bg.write_report(fit(MODELS[name](), "laplace", draws=4, chains=2), tmp_path / "report.html")
    section = {
        "counts": "Rootogram",
        "classes": "Reliability",
        "limits": "beyond a limit",
        "own": "Replicated sd",
    }
    assert section[name] in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("y", "likelihood", "words"),
    [
        ([1, -2, 3, -1], bg.Poisson(), "negative, and y is in rows 1, 3"),
        ([1, 2, 3.5, 1], bg.NegativeBinomial(), "whole number, and y is not in rows 2"),
        ([1, 2, 3, 1], bg.Poisson([1, 0, 1, 1]), "exposure must be above 0, and is not in rows 1"),
        ([1, 2, 3, 1], bg.Poisson([1, 1]), "one value for each of the 4 rows"),
        ([1, 2, 6, 1], bg.Binomial(5), "more successes than trials in rows 2"),
        ([0.2, 0, 1, 1], bg.Binomial(5), "not give their share: it is fractional in rows 0"),
        ([1, 2, 0, 1], bg.Binomial([5, 5, 2.5, 5]), "trials must be a count, and is not in rows 2"),
        (["a", "b", "a", "B"], bg.Bernoulli(), "two classes, and it has 3 values"),
        (["a"] * 4, bg.Bernoulli(), "the other class is unknown"),
        (
            [1, 2, 3, 1],
            bg.Censored(is_below=[0, 2, 0, 1]),
            "True or False, and is neither in rows 1",
        ),
        ([1, 2, 3, 1], bg.Censored(is_below=[0, 1, 0, 1], is_above=[1, 1, 0, 0]), "both .* rows 1"),
        (
            [1, None, 3, 1],
            bg.Censored(is_below=[0, 1, 0, 1]),
            "rows 1 are censored, but their y is",
        ),
        ([1, 2, -3, 1], LogLogistic(shape=2), "no finite integral over f in rows 2"),
        ([1, 2, 3, 1], bg.Poisson, r"write Poisson\(...\)"),
        ([1, 2, 3, 1], "poisson", r"such as bg.Poisson\(\)"),
        ([1, 2, 3, 1], bg.StudentTNoise(), "as noise="),
    ],
)
def test_bad_input_is_refused_by_row(y, likelihood, words):
    with pytest.raises((ValueError, TypeError), match=words):
        bg.GP([0, 1, 2, 3], y, likelihood=likelihood)


@pytest.mark.parametrize(
    ("likelihood", "more", "words"),
    [
        (bg.Censored(is_below=COUNTS < 1), {"transform": "log"}, "put each one's limit in y"),
        (bg.Poisson(), {"noise": 0.1}, "takes no noise"),
        (bg.Poisson(), {"transform": "log"}, "takes no transform"),
        (
            bg.Censored(is_below=COUNTS < 1),
            {"noise": bg.StudentTNoise()},
            "cannot take StudentTNoise",
        ),
        (bg.Censored(is_below=COUNTS < 1), {"noise": 0}, "needs some noise"),
    ],
)
def test_what_cannot_combine_is_refused_by_name(likelihood, more, words):
    with pytest.raises(ValueError, match=words):
        bg.GP(X, COUNTS, likelihood=likelihood, **more)


def test_any_two_labels_give_the_same_fit():
    is_up = LEVELS > 1
    words = np.where(is_up, "up", "down")
    ordered = pd.Series(pd.Categorical(np.where(is_up, "high", "low"), ["low", "high"]))
    found = [
        bg.predict(fit(bg.GP(X, y, KERNEL, likelihood=bg.Bernoulli()), draws=5), X[:4], y=y[:4])
        for y in (
            is_up.astype(int),
            is_up,
            2 * is_up - 1,
            is_up + 1.5,
            pd.cut(is_up * 1, 2),
            words,
            ordered,
        )
    ]
    assert all(each.equals(found[0]) for each in found)
    assert found[-1].attrs["mu"] == "probability of y = 'high'"
    idata = fit(bg.GP(X, words, KERNEL, likelihood=bg.Bernoulli()), draws=5)
    with pytest.raises(ValueError, match="y must be 'down' or 'up', and is neither in rows 1"):
        bg.predict(idata, NEW, y=["up", "Up", "down"])


def test_incomplete_rows_are_left_out_with_their_exposures():
    kept = np.isin(np.arange(30), [2, 5], invert=True)
    y, exposure = np.where(X[2] == X, np.nan, COUNTS), np.where(X[5] == X, np.nan, SIZE)
    with pytest.warns(bg.FitWarning, match="left out 2 of 30"):
        model = bg.GP(X, y, KERNEL, likelihood=bg.Poisson(exposure))
    clean = bg.GP(X[kept], COUNTS[kept], KERNEL, likelihood=bg.Poisson(SIZE[kept]))
    assert model.log_marginal_likelihood() == clean.log_marginal_likelihood()


def test_the_exposures_unit_changes_only_that_of_the_rate():
    days, years = (
        bg.predict(fit(bg.GP(X, COUNTS, likelihood=bg.Poisson(SIZE / unit)), "map", draws=5))
        for unit in (1, 365e4)
    )
    np.testing.assert_allclose(years.mu_mean / 365e4, days.mu_mean, rtol=1e-5)
    np.testing.assert_array_equal(years.y_upper, days.y_upper)


def test_new_rows_need_their_row_data_where_a_default_would_mislead():
    idata = fit(bg.GP(X, COUNTS, KERNEL, likelihood=bg.Poisson(SIZE)), draws=5)
    found = bg.predict(idata, NEW)
    assert "y_mean" not in found and "give row_data={'exposure': ...}" in found.attrs["missing"]
    with pytest.raises(ValueError, match="the exposure of this y"):
        bg.predict(idata, NEW, y=[1, 2, 3])
    with pytest.raises(ValueError, match="no row data called 'trials'; it has 'exposure'"):
        bg.predict(idata, NEW, row_data={"trials": 3})
    with pytest.raises(ValueError, match="whole number, and y is not in rows 0"):
        bg.predict(idata, NEW, y=[0.5, 2, 3], row_data={"exposure": 2})
    with pytest.raises(ValueError, match="the exposure of the new rows too"):
        bg.update(idata, NEW, [1, 2, 3])


def test_an_update_is_the_fit_of_all_the_rows():
    def model(rows):
        return bg.GP(X[rows], COUNTS[rows], KERNEL, mean=0, likelihood=bg.Poisson(SIZE[rows]))

    first, later = slice(25), slice(25, None)
    more = {"row_data": {"exposure": SIZE[later]}, "progressbar": False}
    updated = bg.update(fit(model(first), draws=5), X[later], COUNTS[later], **more)
    assert bg.predict(updated, NEW).equals(bg.predict(fit(model(slice(None)), draws=5), NEW))


def test_compare_refuses_to_rank_a_mass_against_a_density():
    def trace(**observing):
        return fit(bg.GP(X, COUNTS, KERNEL, **observing), draws=5)

    poisson, gaussian = trace(likelihood=bg.Poisson(SIZE)), trace(noise=2)
    assert (
        bg.compare({"right": poisson, "wrong": trace(likelihood=bg.Poisson())}).index[0] == "right"
    )
    with pytest.raises(ValueError, match="'b' gives each y a probability, and 'a' a density"):
        bg.compare({"a": gaussian, "b": poisson})
    censored = trace(noise=2, likelihood=bg.Censored(is_above=np.arange(30) == 4))
    with pytest.raises(ValueError, match="whether rows 4 are censored"):
        bg.compare({"a": gaussian, "b": censored})


def findings(x, y, likelihood, kernel=None, **more):
    return bg.check(
        fit(bg.GP(x, y, kernel, likelihood=likelihood, **more), "map", draws=5)
    ).findings


@pytest.fixture
def wave():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 150)
    return x, np.sin(x), rng


def test_overdispersion_is_found_and_its_remedy_works(wave):
    x, f, rng = wave
    y = rng.poisson(6 * np.exp(f) * rng.gamma(2, 0.5, len(x)))
    found = findings(x, y, bg.Poisson())["overdispersion"]
    assert not found.ok and "bg.NegativeBinomial()" in found.remedy
    assert all(each.ok for each in findings(x, y, bg.NegativeBinomial()).values())


def test_overdispersion_is_found_where_f_has_become_white_noise(wave):
    x, rng = wave[0][:50], wave[2]
    y = rng.binomial(100, rng.beta(3, 3, 50))
    assert not findings(x, y, bg.Binomial(100))["overdispersion"].ok
    kernel = bg.Matern52(on="x") + bg.Group(on="run")
    assert findings({"x": x, "run": range(50)}, y, bg.Binomial(100), kernel)["overdispersion"].ok


def test_excess_zeros_are_found_and_only_then(wave):
    x, f, rng = wave
    y = rng.poisson(6 * np.exp(f / 2))
    assert all(each.ok for each in findings(x, y, bg.Poisson()).values())
    assert not findings(x, y * (rng.random(len(x)) > 0.2), bg.Poisson())["excess_zeros"].ok


def test_a_classifier_that_is_too_timid_is_found(wave):
    x, f, rng = wave
    y = rng.random(len(x)) < special.expit(5 * f)
    assert findings(x, y, bg.Bernoulli())["calibration"].ok
    assert not findings(x, y, bg.Bernoulli(), bg.SE(amplitude=0.3))["calibration"].ok
    assert findings(x, np.arange(len(x)) % 2, bg.Bernoulli())["calibration"].ok  # no signal at all


def test_the_checks_know_which_rows_your_own_likelihood_censors(wave):
    x, f, rng = wave
    times = np.exp(rng.logistic(f, 1 / 3))
    likelihood = LogLogistic(shape=3, event=times < 1)
    assert all(each.ok for each in findings(x, np.minimum(times, 1), likelihood, KERNEL).values())
    assert not findings(x, np.minimum(times, 1), LogLogistic(shape=3), KERNEL)["calibration"].ok


def test_a_missed_cycle_shows_through_the_censoring(wave):
    x, f, rng = wave
    y = f + 0.4 * np.sin(2 * np.pi * x / 0.3) + rng.normal(0, 0.1, len(x))
    found = findings(x, np.maximum(y, 0), bg.Censored(is_below=y < 0), KERNEL)["leftover_structure"]
    assert not found.ok and "period of 0.3" in found.evidence.replace("0.299", "0.3")


@pytest.mark.parametrize(
    ("y", "words"),
    [(COUNTS > 3, "Bernoulli"), (COUNTS // 3, "Poisson"), (COUNTS + 100, None), (LEVELS, None)],
)
def test_a_gaussian_fit_advises_the_right_likelihood(y, words):
    found = findings(X, y, None).get("likelihood")
    assert found is None if words is None else f"bg.{words}" in found.remedy


def test_auto_gp_and_backtest_keep_the_likelihood():
    rng, months = np.random.default_rng(0), pd.date_range("2015", periods=60, freq="MS")
    exposure = rng.uniform(1, 9, 60)
    y = rng.poisson(exposure * np.exp(1 + np.sin(np.arange(60) * np.pi / 6)))
    text = str(bg.auto_gp(months, y, likelihood=bg.Poisson(exposure)))
    assert "period=365.243" in text and "likelihood=bg.Poisson(exposure=exposure)" in text
    kernel = bg.Periodic(period=365.25, amplitude=1, lengthscale=1)
    model = bg.GP(months, y, kernel, likelihood=bg.Poisson(exposure))
    table = bg.backtest(model, 6, origins=2, draws=5, progressbar=False)
    assert table.mae["model"] < table.mae["naive"]  # which knows nothing of the exposure


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
def test_arviz_reads_a_trace_of_counts_as_it_is():
    idata = fit(bg.GP(X, COUNTS, KERNEL, likelihood=bg.Poisson(SIZE)), draws=50)
    assert idata.observed_data.y.dtype == idata.posterior_predictive.y.dtype == np.int64
    assert az.plot_ppc_rootogram(idata).viz["figure"].item().axes


class Bare(bg.Likelihood):
    discrete = False

    def log_density(self, y, f):
        return pm.logp(pm.Exponential.dist(scale=pt.exp(f)), y)


def test_whatever_needs_a_missing_method_says_so():
    idata = fit(bg.GP(X, LEVELS, KERNEL, likelihood=Bare()), draws=5)
    found = bg.predict(idata, NEW, y=LEVELS[:3])
    assert list(found) == ["f_mean", "f_sd", "f_lower", "f_upper", "log_density"]
    assert "Bare has no method log_cdf" in found.attrs["missing"]
    assert "no method log_cdf" in bg.check(idata).findings["calibration"].evidence
    assert "no method draw" in bg.sample_functions(idata, NEW).predictions.attrs["missing"]
    with pytest.raises(ValueError, match="Bare has no method draw"):
        bg.replicate(idata)
    assert bg.plot_fit(idata).axes[0].get_ylabel() == "f"


def test_default_priors_follow_your_own_likelihood_into_any_units():
    class Logistic(bg.Likelihood):
        discrete = False

        def log_density(self, y, f, width):
            return pm.logp(pm.Logistic.dist(f, width), y)

    y = np.log(LEVELS)
    small, large = (
        bg.predict(fit(bg.GP(X, unit * (y + 5), likelihood=Logistic(width=unit / 8)), "map"), NEW)
        for unit in (1, 1e4)
    )
    np.testing.assert_allclose((large.f_mean / 1e4 - small.f_mean) / small.f_sd, 0, atol=0.02)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"log_density": lambda self, y, f: (y == 0) * -1.0 - f**2}, "pt.eq"),
        ({"log_density": lambda self, y, f: (y * f - pt.exp(f)).sum()}, "do not sum"),
        (
            {"log_density": lambda self, y, f: y * f - pt.exp(f)},
            "probability, and yet it is above 0",
        ),
        ({"inverse_link": lambda self, f: pt.exp(-f)}, "must rise with f"),
        ({"discrete": None}, "must set discrete"),
        ({"row_data": ("dose",)}, "some of log_density's further arguments"),
        ({"log_density": lambda self, y, f, scale: -((y - f) ** 2) / scale}, "a prior for 'scale'"),
    ],
)
def test_slips_in_your_own_class_are_named(members, words):
    def log_density(self, y, f):
        return pm.logp(pm.Poisson.dist(pt.exp(f)), y)

    members = {"discrete": True, "log_density": log_density} | members
    with pytest.raises((TypeError, ValueError), match=words):
        bg.GP(X, COUNTS, likelihood=type("Slip", (bg.Likelihood,), members)())


def test_a_subclass_with_another_density_inherits_no_distribution_function():
    class Halved(bg.Poisson):
        def log_density(self, y, f, exposure=1):
            return super().log_density(y, f, exposure / 2)

    idata = fit(bg.GP(X, COUNTS, KERNEL, mean=0, likelihood=Halved(2 * SIZE)), draws=5)
    plain = fit(bg.GP(X, COUNTS, KERNEL, mean=0, likelihood=bg.Poisson(SIZE)), draws=5)
    assert "y_upper" not in bg.predict(idata) and "y_mean" not in bg.predict(idata)
    assert bg.loo(idata).elpd == pytest.approx(bg.loo(plain).elpd, abs=0.01)


def test_a_new_link_alone_is_refused_since_it_would_not_change_the_fit():
    with pytest.raises(TypeError, match="write log_density too"):
        type("Cloglog", (bg.Bernoulli,), {"inverse_link": lambda self, f: -pt.expm1(-pt.exp(f))})


def test_a_trace_notices_that_your_class_has_changed():
    def define(power):
        class Changing(bg.Likelihood):
            discrete = False

            def log_density(self, y, f):
                return -((y - f) ** power)

        return Changing

    idata = fit(bg.GP(X, LEVELS, KERNEL, likelihood=define(2)()), draws=5)
    define(4)
    with pytest.raises(ValueError, match="your class Changing gives other values now"):
        bg.predict(idata)
