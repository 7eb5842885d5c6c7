"""Gamma, Tweedie, Beta and Ordinal, against SciPy, mpmath and textbook EP."""

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp.checks.examination import Examination
from bayesgp.likelihoods.entries import Entries
from bayesgp.report.figures import diagnostics
from tests import reference
from tests.helpers import ARVIZ_DEPRECATION, fit, problem, uncorrected, value, value_and_gradient
from tests.likelihoods.common import TextbookEP, on_grid

CUTS = np.array([-1.3, -0.4, 1.7])
GAPS = dict(zip(["gap_1", "gap_2"], np.diff(CUTS), strict=True))


def tweedie_terms(f, power, dispersion, most=300):
    """Each count's chance, and the distribution of y given that count."""
    counts = np.arange(1, most).reshape(-1, *[1] * np.ndim(f))
    rate, shape = np.exp(f * (2 - power)) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    amounts = stats.gamma(counts * shape, scale=np.exp(f) / rate / shape)
    return np.exp(-rate), stats.poisson.pmf(counts, rate), amounts


def tweedie_log_density(y, f):
    zero, chances, amounts = tweedie_terms(f, 1.4, 2.0, most=40)
    return np.log((chances * amounts.pdf(y)).sum(axis=0) if y else zero)


def ordinal_log_density(errors):
    ends = np.array([-np.inf, *CUTS, np.inf])
    return lambda y, f: np.log(errors.cdf(ends[int(y)] - f) - errors.cdf(ends[int(y) - 1] - f))


#: Ours, its hyperparameters, the log density of one y at many f, and a draw of y.
KINDS = {
    "Gamma": (
        bg.Gamma,
        {"shape": 2.5},
        lambda y, f: stats.gamma.logpdf(y, 2.5, scale=np.exp(f) / 2.5),
        lambda f, rng: rng.gamma(2.5, np.exp(f) / 2.5),
    ),
    "Tweedie": (
        bg.Tweedie,
        {"power": 1.4, "dispersion": 2.0},
        tweedie_log_density,
        lambda f, rng: rng.gamma(1.5 * rng.poisson(np.exp(0.6 * f) / 1.2), 0.8 * np.exp(0.4 * f)),
    ),
    "Beta": (
        bg.Beta,
        {"precision": 12.0},
        lambda y, f: stats.beta.logpdf(y, 12 * special.expit(f), 12 * special.expit(-f)),
        lambda f, rng: rng.beta(12 * special.expit(f), 12 * special.expit(-f)),
    ),
    "logit": (
        bg.Ordinal,
        GAPS,
        ordinal_log_density(stats.logistic),
        lambda f, rng: 1 + np.digitize(rng.logistic(f), CUTS),
    ),
    "probit": (
        lambda **gaps: bg.Ordinal("probit", **gaps),
        GAPS,
        ordinal_log_density(stats.norm),
        lambda f, rng: 1 + np.digitize(rng.normal(f), CUTS),
    ),
}
KERNEL = bg.SE(amplitude=1, lengthscale=2)


def rows(name, count=16):
    x = np.linspace(0, 10, count)
    return x, KINDS[name][3](1.5 * np.sin(x), np.random.default_rng(0))


def ours(likelihood, method, y, f, **arguments):
    y, f = np.broadcast_arrays(np.atleast_1d(y).astype(float), np.atleast_1d(f).astype(float))
    return Entries.of(likelihood, arguments, y.shape).evaluate(method, y, f[None])[0]


@pytest.mark.parametrize("shape", [0.05, 1, 30, 1e6])
def test_gamma_is_scipys_in_its_tails_too(shape):
    y = 7 * stats.gamma(shape, scale=1 / shape).ppf([1e-12, 0.01, 0.5, 1 - 1e-12])
    theirs = stats.gamma(shape, scale=7 / shape)
    for method, expected in [("log_density", theirs.logpdf(y)), ("log_cdf", theirs.logcdf(y))]:
        found = ours(bg.Gamma(), method, y, np.log(7), shape=shape)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("f", "precision"), [(0, 0.5), (-8, 40), (6, 1e5), (30, 10)])
def test_beta_is_scipys_in_its_tails_too(f, precision):
    y = np.array([1e-200, 1e-9, 0.3, 0.9975, 1 - 1e-15])
    theirs = stats.beta(precision * special.expit(f), precision * special.expit(-f))
    found = ours(bg.Beta(), "log_density", y, f, precision=precision)
    np.testing.assert_allclose(found, theirs.logpdf(y), rtol=1e-8)
    found = ours(bg.Beta(), "log_cdf", y, f, precision=precision)
    np.testing.assert_allclose(np.exp(found), theirs.cdf(y), rtol=1e-8)


@pytest.mark.parametrize(
    ("power", "dispersion"), [(1.02, 3), (1.3, 0.05), (1.58, 12.7), (1.9, 0.3), (1.99, 1)]
)
def test_tweedie_is_its_whole_series_in_its_tails_too(power, dispersion):
    y, mean, p = [0, 1e-12, 0.2, 3, 25, 900], mpmath.mpf(3), mpmath.mpf(power)
    with mpmath.workdps(30):
        rate, shape = mean ** (2 - p) / (dispersion * (2 - p)), (2 - p) / (p - 1)
        scale = mean / rate / shape

        def term(y, k):
            log_size = k * mpmath.log(rate * (y / scale) ** shape) - mpmath.loggamma(k + 1)
            return mpmath.exp(log_size - mpmath.loggamma(k * shape) - rate - y / scale) / y

        def series(y):
            likeliest = y ** (2 - power) / (dispersion * (2 - power))
            reach = 12 * likeliest**0.5 + 30
            return sum(
                term(y, k) for k in range(int(max(likeliest - reach, 1)), int(likeliest + reach))
            )

        expected = [float(mpmath.log(series(each)) if each else -rate) for each in y]
    given = {"power": power, "dispersion": dispersion}
    np.testing.assert_allclose(
        ours(bg.Tweedie(), "log_density", y, np.log(3), **given), expected, 1e-9
    )
    zero, chances, amounts = tweedie_terms(np.full(len(y), np.log(3)), power, dispersion)
    found = np.exp(ours(bg.Tweedie(), "log_cdf", y, np.log(3), **given))
    np.testing.assert_allclose(found, zero + (chances * amounts.cdf(y)).sum(axis=0), atol=1e-8)


@pytest.mark.parametrize("name", ["logit", "probit"])
def test_a_class_keeps_its_digits_in_both_tails(name):
    model = bg.GP(*rows(name), KERNEL, likelihood=KINDS[name][0](**GAPS))
    formula = problem(model).likelihood.observation_model.formula
    cdf = mpmath.ncdf if name == "probit" else lambda z: 1 / (1 + mpmath.exp(-z))
    ends = [-mpmath.inf, *map(mpmath.mpf, CUTS), mpmath.inf]
    for f in (-35, 0.3, 35):
        with mpmath.workdps(400):
            chances = [cdf(ends[k + 1] - f) - cdf(ends[k] - f) for k in range(4)]
            expected = [float(mpmath.log(each)) for each in chances]
        found = ours(formula, "log_density", [1, 2, 3, 4], f, **GAPS)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("name", KINDS)
def test_the_evidence_is_the_textbooks_and_its_gradient_follows_it(name):
    (kind, given, log_density, _), (x, y) = KINDS[name], rows(name)
    with np.errstate(divide="ignore"):
        textbook = TextbookEP(reference.se(x, x, 1, 2), lambda row, f: log_density(y[row], f), 5)
    priors = {key: pm.LogNormal.dist(0.3, 0.3) for key in given}
    model = bg.GP(x, y, KERNEL, mean=0, likelihood=kind(**priors))
    assert model.log_marginal_likelihood(**given) == pytest.approx(textbook.log_evidence, abs=1e-3)
    marginal, theta = problem(model).unplanned, np.array(list(given.values()))
    steps = 1e-3 * np.eye(len(theta))
    ends = (marginal.gradients(theta + sign * steps)[0] for sign in (1, -1))
    np.testing.assert_allclose(
        value_and_gradient(marginal, theta)[1], np.subtract(*ends) / 2e-3, atol=2e-3
    )


@pytest.mark.parametrize("name", KINDS)
def test_predictions_are_those_of_scipys_draws(name):
    (kind, given, _, draw), rng = KINDS[name], np.random.default_rng(1)
    idata = fit(bg.GP(*rows(name), KERNEL, mean=0, likelihood=kind(**given)), "map")
    found = bg.predict(uncorrected(idata), [1.7, 4.6], ci_prob=0.8)
    y = draw(rng.normal(found.f_mean, found.f_sd, (count := 200_000, 2)), rng)
    for values, expected in [(y, found.y_mean), ((y - y.mean(axis=0)) ** 2, found.y_sd**2)]:
        assert (abs(values.mean(axis=0) - expected) < 4 * stats.sem(values)).all()
    for end, share in [(found.y_lower, 0.1), (found.y_median, 0.5), (found.y_upper, 0.9)]:
        error = 4 * np.sqrt(share * (1 - share) / count)
        assert ((y < end.values).mean(axis=0) < share + error).all()
        assert ((y <= end.values).mean(axis=0) > share - error).all()


@pytest.mark.parametrize("name", ["Gamma", "Tweedie"])
def test_another_unit_of_y_changes_only_the_answers_unit(name):
    (x, y), kind = rows(name, 30), KINDS[name][0]
    models = (bg.GP(x, unit * y, likelihood=kind()) for unit in (1, 1e3))
    kilos, grams = (uncorrected(fit(model, "map")) for model in models)
    np.testing.assert_allclose(
        bg.predict(grams).y_upper, 1e3 * bg.predict(kilos).y_upper, rtol=1e-3
    )
    if name == "Tweedie":
        ratio = value(grams, "dispersion") / value(kilos, "dispersion")
        assert ratio == pytest.approx(1e3 ** (2 - value(kilos, "power")), rel=1e-3)


def test_an_ordered_category_needs_no_argument_and_keeps_a_class_that_no_row_has():
    (x, y), words = rows("logit"), ["awful", "poor", "fair", "good", "superb"]
    rating = pd.Series(pd.Categorical.from_codes(y - 1, words, ordered=True), name="taste")
    idata = fit(bg.GP(x, rating, KERNEL), "map")
    cutpoints, found = (
        idata.posterior.cutpoints[0, 0],
        bg.predict(uncorrected(idata), [3.0], y=["good"]),
    )
    assert cutpoints.cutpoint.values.tolist() == [
        "awful|poor",
        "poor|fair",
        "fair|good",
        "good|superb",
    ]
    f, mass = on_grid(found.f_mean.item(), found.f_sd.item() ** 2)
    below = special.expit(cutpoints.values[:, None] - f) @ mass
    chances = [found[f"p_class_{word}"].item() for word in words]
    np.testing.assert_allclose(chances, np.diff([0, *below, 1]), atol=1e-6)
    assert np.exp(found.log_density.item()) == pytest.approx(chances[3])
    assert "'awful', 'poor'" in found.attrs["classes"]


@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
def test_the_rootogram_of_ratings_names_their_classes():
    (x, y), words = rows("logit"), ["awful", "poor", "fair", "good"]
    rating = pd.Categorical.from_codes(y - 1, words, ordered=True)
    exhibits = diagnostics(Examination(fit(bg.GP(x, rating, KERNEL), "map")))
    [ax] = next(each for each in exhibits if each.title == "Rootogram").figure.axes
    assert ax.get_xticks().tolist() == [0, 1, 2, 3]
    assert [label.get_text() for label in ax.get_xticklabels()] == words


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")  # the run is short
def test_a_plots_band_of_y_holds_its_share_of_the_predicted_draws():
    idata = fit(bg.GP(*rows("Tweedie"), likelihood=bg.Tweedie()), draws=100, chains=2)
    [ax] = bg.plot_fit(idata, ci_prob=0.8).axes
    [band] = [each for each in ax.collections if each.get_label().startswith("new observation")]
    x, top = max(band.get_paths()[0].vertices, key=lambda corner: corner[1])
    y = bg.sample_functions(idata, [x], draws=4_000, random_seed=1).predictions.y
    # The band has 32 parts, and a part's own share beyond it has an sd of under 0.1.
    assert (y > top).mean() == pytest.approx(0.1, abs=3 * np.hypot(0.1 / 32**0.5, 0.3 / 4_000**0.5))


def test_whole_numbers_stand_for_themselves():
    x, y = rows("logit")
    plain, tens = (
        bg.predict(fit(bg.GP(x, v, KERNEL, likelihood=bg.Ordinal()), "map")) for v in (y, 10 * y)
    )
    np.testing.assert_allclose(tens.y_mean, 10 * plain.y_mean, rtol=1e-6)
    np.testing.assert_array_equal(tens.y_lower, 10 * plain.y_lower)
    np.testing.assert_allclose(tens.p_class_30, plain.p_class_3, rtol=1e-6)


def test_ratings_show_their_order_and_are_drawn_for_a_typical_rater():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": ["u", "v"] * 32, "b": [*"ppqq"] * 16, "rater": np.arange(64) // 8})
    latent = rng.logistic(2 * (table.a == "v") + 4 * (table.rater == 0))
    table["y"] = pd.Categorical.from_codes(np.digitize(latent, [0, 2]), [*"zam"], ordered=True)
    model = bg.from_formula("y ~ a + b + (1 | rater)", table)
    assert "y (z < a < m) against" in str(model)
    idata = fit(model, "map")
    [panel] = [ax for ax in bg.plot_fit(idata).axes if ax.get_xlabel() == "a"]
    [centres] = [line.get_ydata() for line in panel.lines if line.get_label() == "mean"]
    typical = bg.predict(idata, {"a": ["u", "v"], "b": ["p", "p"]}, component="mean")
    np.testing.assert_allclose(centres, typical.f_mean, atol=1e-6)
    with pytest.raises(ValueError, match="add up p_class"):
        bg.predict(idata, table[:1], above=1)


@pytest.mark.parametrize(("link", "cdf"), [("logit", special.expit), ("probit", special.ndtr)])
def test_an_effect_on_the_chance_of_a_rating_is_that_of_the_coefficients(link, cdf):
    table = pd.DataFrame({"treated": [0, 1] * 100})
    codes = np.digitize(np.random.default_rng(0).logistic(table.treated), [-1, 1])
    table["y"] = pd.Categorical.from_codes(codes, ["poor", "fair", "good"], ordered=True)
    idata = fit(bg.from_formula("y ~ treated", table, likelihood=bg.Ordinal(link)))
    weights, cuts = (idata.posterior[name].values for name in ("weights", "cutpoints"))
    for k, label in enumerate(["fair", "good"]):
        without, treated = cdf(weights.cumsum(axis=-1) - cuts[..., [k]]).reshape(-1, 2).T
        for is_ratio, draws in [(False, treated - without), (True, treated / without)]:
            [found] = bg.effects(idata, at_least=label, ratio=is_ratio, random_seed=0).itertuples()
            error = 4 * np.sqrt(2 / len(draws))
            assert found.mean == pytest.approx(draws.mean(), abs=error * draws.std())
            assert found.sd == pytest.approx(draws.std(), rel=error)
    with pytest.raises(ValueError, match="no zero, and so no ratios: give a class as at_least"):
        bg.effects(idata, ratio=True)
    with pytest.raises(ValueError, match="a class above the lowest: 'fair', 'good'"):
        bg.effects(idata, at_least="poor")


@pytest.mark.parametrize(
    ("y", "arguments", "words"),
    [
        ([1, 0, 2.5], {"likelihood": bg.Gamma()}, r"is 0 in rows 1: use likelihood=bg.Tweedie\(\)"),
        ([1, 0, -2], {"likelihood": bg.Tweedie()}, "negative, and y is in rows 2: use Gaussian"),
        ([0, 0, 0], {"likelihood": bg.Tweedie()}, "0 in every row"),
        ([0.2, 1, 0.5], {"likelihood": bg.Beta()}, r"rows 1, .*bg.Binomial"),
        ([20, 0.1, 0.5], {"likelihood": bg.Beta()}, "rows 0, .*divide percentages by 100"),
        ([1, 2.5, 3], {"likelihood": bg.Ordinal()}, "rows 1: double any half points"),
        (["lo", "hi", "mid"], {"likelihood": bg.Ordinal()}, "the order of .* is unknown"),
        ([2, 2, 2], {"likelihood": bg.Ordinal()}, "two classes or more"),
        ([1, 2, 3], {"likelihood": bg.Ordinal(gap_2=1)}, "3 classes have no 'gap_2'"),
        ([1, 2.5, 3], {"likelihood": bg.Poisson()}, r"rows 1: for amounts use likelihood=bg.Gamma"),
        ([1, 0, 2.5], {"transform": "log"}, r"rows 1: .*likelihood=bg.Tweedie\(\)"),
        (["lo", "hi", "mid"], {}, r"for ratings likelihood=bg.Ordinal\(\)"),
        ([1, 0, 2], {"likelihood": bg.Tweedie(pm.Uniform.dist(2, 3))}, "lies between 1 and 2"),
    ],
)
def test_a_value_outside_the_support_is_refused_with_the_likelihood_that_takes_it(
    y, arguments, words
):
    with pytest.raises((TypeError, ValueError), match=words):
        bg.GP([1, 2, 3], y, **arguments)


@pytest.mark.parametrize("name", ["Gamma", "Tweedie", "Beta", "logit"])
def test_check_points_to_the_likelihood_that_suits_y(name):
    finding = bg.check(fit(bg.GP(*rows(name, 60)), "map")).findings["likelihood"]
    assert f"likelihood=bg.{KINDS[name][0].__name__}()" in finding.remedy


def test_a_zero_has_a_probability_in_residuals_checks_and_comparisons():
    x, y = rows("Tweedie", 60)
    idata = fit(bg.GP(x, y, KERNEL, likelihood=bg.Tweedie(1.4, 2)), "map")
    expected = np.minimum(2 * np.exp(bg.loo(idata).elpd_i[y == 0]), 1)
    np.testing.assert_allclose(bg.residuals(idata).p_tail[y == 0], expected, atol=1e-5)
    assert bg.check(idata).ok
    too_few = fit(bg.GP(x, y, KERNEL, likelihood=bg.Tweedie(1.9, 0.9)), "map")
    assert not bg.check(too_few).findings["excess_zeros"].ok
    with pytest.raises(ValueError, match="gives a y of 0 a probability"):
        bg.compare({"zeros": idata, "plain": fit(bg.GP(x, y), "map")})


def test_a_printed_formula_tells_a_likelihood_from_a_prior():
    table = dict(zip("xy", rows("Gamma"), strict=True))
    model = bg.from_formula("y ~ x", table, likelihood=bg.Gamma(pm.Gamma.dist(2, 1)))
    assert "likelihood=bg.Gamma(shape=pm.Gamma.dist(2, 1))" in str(model)


@pytest.mark.parametrize("name", ["Tweedie", "logit"])
def test_inside_a_users_model_the_evidence_is_the_same(name):
    (kind, given, *_), (x, y) = KINDS[name], rows(name)
    with pm.Model() as model:
        variables = {key: pm.Normal(key, at, 1) for key, at in given.items()}
        bg.Marginal(cov_func=KERNEL).marginal_likelihood("y", x, y, likelihood=kind(**variables))
    found = model.compile_logp([model["y"]], mode="FAST_COMPILE")(given)
    expected = bg.GP(x, y, KERNEL, mean=0, likelihood=kind(**given)).log_marginal_likelihood()
    assert found == pytest.approx(expected, abs=1e-3)
