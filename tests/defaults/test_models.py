"""Models whose defaults must give the right answer, or else refuse."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from sklearn.exceptions import NotFittedError

import bayesgp as bg
from bayesgp.sklearn import BayesGPRegressor
from models.survival import LogLogistic
from tests.helpers import fit, value

x = np.linspace(0, 10, 30)
y = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 30)


@pytest.mark.filterwarnings("ignore:the fit has not seen")
@pytest.mark.parametrize("amplitude", [None, pm.LogNormal.dist(0, 1)])
@pytest.mark.parametrize("basis", [None, bg.Polynomial(1)])
def test_random_slopes_fan_out_from_zero_under_any_prior(amplitude, basis):
    rng, t = np.random.default_rng(0), np.tile(np.arange(10.0), 20)
    slopes = rng.normal(size=20)
    table = {"t": t, "s": np.repeat(np.arange(20), 10)}
    kernel = bg.Group(on="s") + bg.Group(on="s") * bg.Features(basis, on="t", amplitude=amplitude)
    idata = fit(bg.GP(table, slopes.repeat(10) * t + rng.normal(0, 0.5, 200), kernel), "map")
    first, last = bg.predict(idata, {"t": [0, 9], "s": [99, 99]}).y_sd.values
    # An sd from 20 subjects has an error of 16%. A polynomial's offsets share the slopes' size.
    assert first < (4 if basis else 0.7) and last == pytest.approx(9 * slopes.std(), rel=0.32)


@pytest.mark.parametrize("amplitude", [None, 1.0])
def test_a_line_beside_an_intercept_does_not_depend_on_the_origin(amplitude):
    kernel = bg.Features(amplitude=amplitude)
    near, far = (fit(bg.GP(x + origin, x + y, kernel), "map") for origin in (0, 2000))
    np.testing.assert_allclose(bg.predict(far).f_mean, bg.predict(near).f_mean, atol=1e-4)


@pytest.mark.parametrize("convert", [lambda c: 1.8 * c + 32, lambda c: (1.8 * c + 32).round(1)])
def test_one_measurement_in_two_units_is_refused(convert):
    with pytest.raises(ValueError, match="outputs 'C', 'F' follow exactly from each other"):
        bg.GP(x, pd.DataFrame({"C": y, "F": convert(y)}))


@pytest.mark.parametrize("digits", [15, 3])
def test_a_total_beside_its_parts_is_refused(digits):
    parts = pd.DataFrame({"a": y, "other": y**2, "b": y[::-1]})
    with pytest.raises(ValueError, match="outputs 'a', 'b', 'total' follow exactly"):
        bg.GP(x, parts.assign(total=(parts.a + parts.b).round(digits)))


def test_a_constant_output_is_refused_and_close_ones_are_not():
    with pytest.raises(ValueError, match="the output 'flat' is 5 in every row"):
        bg.GP(x, pd.DataFrame({"y": y, "flat": 5.0}))
    errors = np.random.default_rng(1).normal(0, 0.01, (30, 2))
    assert "60 rows" in str(bg.GP(x, x[:, None] * [1, 2] + errors))


def test_outputs_of_different_speeds_fail_the_check_which_gives_a_kernel_that_serves():
    t, rng = np.linspace(0, 10, 60), np.random.default_rng(0)
    truth, gap = pd.DataFrame({"fast": np.sin(5 * t), "slow": np.sin(t / 3)}), (t > 4) & (t < 7)
    Y = truth + rng.normal(0, 0.1, truth.shape)
    Y.loc[gap, "slow"] = np.nan
    finding = bg.check(fit(bg.GP(t, Y), "map")).findings["outputs"]
    assert finding.verdict == "fail"
    kernel = eval(finding.remedy.split("kernel ")[1].split(", or")[0])
    mended = fit(bg.GP(t, Y, kernel), "map")
    found = bg.predict(mended, {"x": t[gap], "output": ["slow"] * gap.sum()})
    alone = bg.predict(fit(bg.GP(t[~gap], Y.slow.dropna().values), "map"), t[gap])
    assert (np.abs(found.f_mean.values - alone.f_mean) < alone.f_sd).all()
    assert bg.check(mended).findings["outputs"].ok
    alike = np.sin(t)[:, None] * [1, -30] + rng.normal(0, [0.1, 9], (60, 2))
    assert bg.check(fit(bg.GP(t, alike), "map")).findings["outputs"].ok


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            {"kernel": bg.SE(lengthscale=pm.Uniform.dist(0.1, 0.5))},
            "upper bound of lengthscale's prior",
        ),
        ({"kernel": bg.SE(amplitude=pm.Uniform.dist(5, 9))}, "lower bound of amplitude's prior"),
        ({"kernel": bg.Matern12(), "noise": pm.Gamma.dist(0.5, 1)}, "lower bound of noise's prior"),
    ],
)
def test_a_peak_on_a_bound_fails_the_check(arguments, words):
    with pytest.warns(bg.FitWarning, match=words):
        idata = fit(bg.GP(x, y, **arguments), "map")
    assert bg.check(idata).findings["convergence"].verdict == "fail"


def test_a_peak_with_a_rival_location_fails_the_check():
    t = np.arange(60.0)
    kernel = bg.ChangePoint(bg.Constant(), bg.Constant(), width=0.1)
    steps = t // 20 + 0.1 * np.tile([1, -1], 30)  # either step fits as well as the other
    with pytest.warns(bg.FitWarning, match="other values of .*location fit too"):
        idata = fit(bg.GP(t, steps, kernel), "map")
    assert bg.check(idata).findings["convergence"].verdict == "fail"


def test_a_peak_is_not_ranked_against_draws(base, base_fit):
    with pytest.raises(ValueError, match=r"'peak' has one setting .* beside 'draws'"):
        bg.compare({"draws": base_fit, "peak": fit(bg.GP(*base), "map")})


def globe(west):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lon": rng.uniform(160, 200, 60), "lat": rng.uniform(-20, 20, 60)})
    values = np.sin(table.lon / 8) + rng.normal(0, 0.05, 60)
    return table.assign(lon=(table.lon - west) % 360 + west), values


@pytest.mark.parametrize("west", [0, -180])
def test_a_place_has_one_answer_however_its_longitude_is_written(west):
    idata, places = fit(bg.GP(*globe(west)), "map"), {"lon": [190, -170], "lat": [3, 3]}
    found = bg.predict(idata, places)
    for mean in found.f_mean, bg.Predictor(idata).moments(places).mean:
        assert mean[0] == pytest.approx(float(mean[1]))
        assert abs(mean[1] - np.sin(190 / 8)) < 4 * found.f_sd[1] < 0.2
    assert ("sphere=True" in idata.attrs["priors"]) == (west < 0)


@pytest.mark.parametrize("code", [-999, 9999, -99.99, np.float32(-999.9), 9.97e36])
def test_a_code_for_a_missing_value_is_refused_until_it_is_declared(code):
    coded = np.where(np.arange(30) == 7, code, y)
    for build in bg.GP, bg.LinearModel, bg.auto_gp:
        with pytest.raises(ValueError, match=r"y is \S+ in rows 7, .* give real_values"):
            build(x, coded)
    with pytest.raises(ValueError, match=r"'cold' is \S+ in rows 'cold\[7\]'"):
        bg.GP(x, pd.DataFrame({"cold": coded, "pressure": 1e5 + 300 * y[::-1]}))
    with pytest.raises(ValueError, match=r"column 'x' is \S+ in rows 7"):
        bg.GP(coded, x)
    with pytest.raises(ValueError, match="in rows 30"):
        bg.update(fit(bg.GP(x, y), "map"), [11.0], [code])
    assert "30 rows" in str(bg.GP(x, coded, real_values=[code]))


@pytest.mark.parametrize("real", [1_000, 10_000, np.float32(1e6)])
def test_a_power_of_ten_is_no_code(real):
    assert "31 rows" in str(bg.GP(np.append(x, 11), np.append(y, real)))


class WrongCdf(LogLogistic):
    def log_cdf(self, y, f, shape):
        return -pt.softplus((f - pt.log(y)) / shape)


class WrongDraws(LogLogistic):
    def draw(self, f, rng, shape):
        return np.exp(rng.logistic(f, shape))


class WrongCounts(bg.Poisson):
    def log_cdf(self, y, f, exposure=1):
        return pt.log(pt.gammaincc(y + 2, exposure * pt.exp(f)))


@pytest.mark.parametrize("likelihood", [WrongCdf(shape=7), WrongDraws(shape=7), WrongCounts()])
def test_methods_of_a_likelihood_that_disagree_are_refused(likelihood):
    with pytest.raises(ValueError, match="describe different distributions"):
        bg.GP(x, np.ceil(4 * np.exp(y)), likelihood=likelihood)


@pytest.mark.parametrize("rows", [300, 5_000])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_rare_flag_has_its_whole_relevance(rows, as_text):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=rows), "flag": np.arange(rows) < rows // 1000 + 1})
    outcome = table.a + 50 * table.flag + rng.normal(0, 0.1, rows)
    expected = 50 * np.sqrt(table.flag.mean())
    table["flag"] = table.flag.astype(str if as_text else float)
    found = bg.relevance(fit(bg.LinearModel(table, outcome), "map")).relevance
    assert found.index[0] == "flag" and found.flag == pytest.approx(expected, rel=0.02)


def test_messages_speak_of_the_users_own_values():
    with pytest.raises(ValueError, match="y is 5 in every row"):
        bg.GP(x, np.full(30, 5), transform="log")
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        bg.GP(x, list("abc") * 10, likelihood=bg.Bernoulli())


def test_a_failed_refit_leaves_an_estimator_unfitted():
    regressor = BayesGPRegressor(method="map").fit(x[:, None], y)
    assert value(regressor.idata_, "noise") > 0
    with pytest.raises(ValueError, match="NaN"):
        regressor.fit(np.column_stack([x, x**2]), y * np.nan)
    with pytest.raises(NotFittedError):
        regressor.predict(np.ones((1, 2)))


def test_requests_beyond_any_machine_are_refused_at_once(base, base_fit):
    table = {"t": np.tile([1.0, 2.0], 500), "s": np.repeat(np.arange(500), 2)}
    kernel = bg.Matern32(on="t", amplitude=1, lengthscale=1) + bg.Group(on="s", amplitude=1)
    levels = fit(bg.GP(table, np.arange(1000.0), kernel, noise=1), draws=1, chains=1)
    dated = fit(bg.GP(pd.date_range("2020-01-01", periods=20), base[1]), "map")
    for words, call in {
        "this horizon, for 500 series": lambda: bg.forecast(levels, 100_000),
        "draws must be at most": lambda: bg.fit(bg.GP(*base), draws=10**9),
        "draws must be at": lambda: bg.sample_functions(base_fit, x, draws=10**10),
        "origins must be at most": lambda: bg.backtest(bg.GP(*base), 2, origins=10**9),
        "step counts in days": lambda: bg.forecast(dated, 2, step=1e300),
        "horizon times the step": lambda: bg.forecast(dated, 99_999, step="YS"),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
