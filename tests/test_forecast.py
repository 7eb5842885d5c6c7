"""Forecasts step along the calendar, and backtests see nothing after their origins."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.model.base import contents_of
from bayesgp.model.recipe import Recipe
from tests.helpers import fit
from tests.release.test_release import FORMAT_1

FIXED = {"kernel": bg.Matern12(amplitude=2, lengthscale=300), "mean": 0, "noise": 0.5}
QUIET = {"progressbar": False, "random_seed": 0}


def walk(count):
    return np.random.default_rng(0).normal(size=count).cumsum()


def fitted(X, **arguments):
    return fit(bg.GP(X, walk(len(X)), **FIXED | arguments), "map", predictive=False)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("step", ["ME", "MS", "QS", "B", "W", "D", "h"])
def test_a_forecast_goes_on_along_the_calendar_despite_gaps(step, zone):
    dates = pd.date_range("2021-02-01", periods=70, freq=step, tz=zone, name="t")
    idata = fitted(dates[:40].delete([7, 8, 20]))
    expected = bg.predict(idata, dates[40:])
    for found in (bg.forecast(idata, 30), bg.forecast(idata, until=dates[-1])):
        np.testing.assert_array_equal(found.t, expected.t)
        np.testing.assert_allclose(found.y_upper, expected.y_upper)


def test_uneven_times_need_a_step():
    idata = fitted(np.sort(np.random.default_rng(0).uniform(0, 50, 30)))
    with pytest.raises(ValueError, match="uneven: give a step"):
        bg.forecast(idata, 3)
    last = idata.constant_data.X.max().item()
    np.testing.assert_allclose(bg.forecast(idata, 2, step=5).x, [last + 5, last + 10])


def test_other_inputs_come_from_x_and_every_level_is_forecast():
    X = pd.DataFrame({"t": np.repeat(np.arange(15.0), 2), "shop": ["a", "b"] * 15})
    X["price"] = np.random.default_rng(0).uniform(size=30)
    kernel = bg.Matern12(amplitude=1, lengthscale=3) + bg.Group(amplitude=1)
    idata = fitted(X, kernel=kernel)
    with pytest.raises(ValueError, match="future of 'price'"):
        bg.forecast(idata, 2)
    found = bg.forecast(idata, X={"price": [0.1, 0.9]})
    rows = {"t": [15, 16] * 2, "shop": list("aabb"), "price": [0.1, 0.9] * 2}
    np.testing.assert_allclose(found.f_mean, bg.predict(idata, rows).f_mean)


def test_future_inputs_are_matched_by_time_and_series():
    X = pd.DataFrame({"t": [*range(15)] * 2, "shop": [*"a" * 15, *"b" * 15], "price": walk(30)})
    kernel = bg.Matern12(amplitude=1, lengthscale=3, on=["t", "price"]) + bg.Group(amplitude=1)
    idata = fitted(X, kernel=kernel)
    later = pd.DataFrame({"t": [16, 15, 15, 16], "shop": list("aabb"), "price": [1, 2, 3, 4]})
    expected = bg.predict(idata, later).f_mean.values
    np.testing.assert_allclose(bg.forecast(idata, X=later).f_mean, expected)
    np.testing.assert_allclose(bg.forecast(idata, 2, X=pd.concat([X, later])).f_mean, expected)
    in_turn = later.iloc[[1, 2, 0, 3]].drop(columns="t")
    np.testing.assert_allclose(bg.forecast(idata, X=in_turn).f_mean, expected[[1, 2, 0, 3]])
    for rows, words in [
        (later[:3], "0 rows for 'b' where 't' is 16"),
        (pd.concat([later, later[:1]]), "2 rows for 'a' where 't' is 16"),
        (later.assign(t=later.t + 100), "0 rows for 'a' where 't' is 15"),
        (later.assign(shop=["a", None, "b", "b"]), "rows with no 'shop'"),
        (in_turn[:3], "1 rows for 'b', but the forecast has 2 steps"),
    ]:
        with pytest.raises(ValueError, match=words):
            bg.forecast(idata, 2, X=rows)


def test_two_unicode_spellings_of_a_level_are_one_series():
    X = pd.DataFrame({"t": [*range(15)] * 2, "shop": ["Nord"] * 15 + ["S\u00fcd"] * 15})
    idata = fitted(X, kernel=bg.Matern12(amplitude=1, lengthscale=3) + bg.Group(amplitude=1))
    mixed = bg.forecast(idata, X={"t": [15, 16], "shop": ["S\u00fcd", "Su\u0308d"]})
    np.testing.assert_allclose(mixed.f_mean, bg.forecast(idata, 2).f_mean[2:])


def test_months_in_a_zone_keep_their_local_names():
    months = pd.date_range("2022-01-01", periods=30, freq="MS", tz="Europe/Berlin", name="t")
    found = bg.forecast(fitted(months[:26]), 4)
    np.testing.assert_array_equal(found.t_local, months[26:].tz_localize(None))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "either a horizon or until"),
        ({"horizon": 2, "until": 40}, "either a horizon or until"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**9}, "at most 100,000 steps"),
        ({"until": 1e30}, "at most 100,000 steps"),
        ({"until": 3}, "at least a step after the last time, 19"),
        ({"until": "2020-01-01"}, "holds numbers"),
        ({"horizon": 2, "step": -1}, "step"),
    ],
)
def test_bad_requests_are_refused(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        bg.forecast(fitted(np.arange(20)), **arguments)


def test_the_last_date_is_read_only_if_its_day_and_month_are_clear():
    idata = fitted(pd.date_range("2019-12-01", periods=20))
    for text in ["01/06/2020", "1.6.20", "1-6-2020 12:00", "1 6 2020", "Mon, 1/6/2020"]:
        with pytest.raises(ValueError, match=r"until is .* day or its month first"):
            bg.forecast(idata, until=text)
    with pytest.raises(ValueError, match="until is 'midsummer', which is no date"):
        bg.forecast(idata, until="midsummer")
    for text in ["2020-06-01", "2020/6/1", "1 June 2020", "June 1 2020", "06/2020"]:
        assert bg.forecast(idata, until=text).x.values[-1] == np.datetime64("2020-06-01")


def normal_crps(y, mean, sd):
    z = (y - mean) / sd
    return sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)


def test_a_backtests_scores_agree_with_the_textbook():
    dates, y = pd.date_range("2000-01-01", periods=72, freq="MS"), walk(72)
    x = (dates - dates[0]).days.to_numpy()
    K = 4 * np.exp(-np.abs(x[:, None] - x) / 300) + 0.25 * np.eye(72)
    rows = {"model": [], "naive": []}
    for end in (44, 58):
        past, future = slice(end), slice(end, end + 14)
        gain = np.linalg.solve(K[past, past], K[past, future]).T
        changes, ahead = y[12:end] - y[: end - 12], np.arange(14)
        forecasts = {
            "model": (gain @ y[past], np.sqrt(np.diag(K[future, future] - gain @ K[past, future]))),
            "naive": (y[end - 12 + ahead % 12], np.sqrt(np.mean(changes**2) * (1 + ahead // 12))),
        }
        for name, (mean, sd) in forecasts.items():
            errors = np.abs(y[future] - mean)
            scores = [errors, errors / np.abs(changes).mean(), normal_crps(y[future], mean, sd)]
            rows[name].append([*scores, errors < stats.norm.ppf(0.945) * sd])
    table = bg.backtest(bg.GP(dates, y, **FIXED), 14, origins=2, **QUIET)
    expected = pd.DataFrame({k: np.mean(v, axis=(0, 2)) for k, v in rows.items()}, table.columns).T
    np.testing.assert_allclose(table.drop(columns="crps"), expected.drop(columns="crps"), 1e-7)
    np.testing.assert_allclose(table.crps, expected.crps, rtol=0.002)


@pytest.mark.parametrize("build", [bg.GP, bg.LinearModel, bg.auto_gp])
def test_nothing_after_an_origin_reaches_its_model(build):
    x, y = np.arange(40.0), 20 + walk(40)
    y[-5:] *= 1_000  # this would change every default prior, and auto_gp's choice
    table = bg.backtest(build(x, y), 5, origins=1, method="map", **QUIET)
    alone = bg.forecast(fit(build(x[:35], y[:35]), "map"), 5)
    # Another seed stops the optimiser elsewhere, within 0.15 sd of the peak.
    error = 0.15 * alone.y_sd.max().item()
    assert table.mae["model"] == pytest.approx(
        np.abs(y[35:] - alone.y_median.values).mean(), abs=error
    )


def test_a_recipe_builds_the_same_model_from_its_text():
    X = pd.DataFrame({"t": pd.date_range("2020", periods=30), "dose": np.arange(1.0, 31)})
    kernel = bg.Periodic(period=pd.Timedelta("7D"), on="t", amplitude=pm.Gamma.dist(2, 3))
    kernel += bg.SE(on="dose", lengthscale=pm.LogNormal.dist(0, 1)).warped("log").named("dose")
    model = bg.GP(X, walk(30), kernel, mean=bg.Polynomial(1), noise=bg.KnownNoise(0.1, None))
    contents = contents_of(model)
    recipe = Recipe.from_json(contents.recipe.as_json())
    again = bg.GP(contents.problem.likelihood.data, None, **recipe.arguments)
    assert contents_of(again).description == contents.description


def test_a_short_series_and_a_table_are_refused():
    with pytest.raises(ValueError, match="leaves 5 times to learn from"):
        bg.backtest(bg.GP(np.arange(20), walk(20)), 15)
    with pytest.raises(ValueError, match="which of 'x0', 'x1' is the time"):
        bg.backtest(bg.GP(np.random.default_rng(0).uniform(size=(20, 2)), walk(20)), 3)


@pytest.fixture(scope="module")
def growing():
    """A rising, seasonal series, on which the default kernel falls back to the mean."""
    t, rng = np.arange(96), np.random.default_rng(0)
    y = 100 + 2 * t + 30 * np.sin(2 * np.pi * t / 12) + 10 * (t % 12 == 11) + rng.normal(0, 3, 96)
    return pd.date_range("2010-01-01", periods=96, freq="MS"), y


def test_the_finding_is_a_note_until_it_has_a_horizon(growing, tmp_path):
    kernel = bg.SE(lengthscale=90)
    bg.save(fit(bg.GP(*growing, kernel), "map"), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    note = bg.check(idata).findings["forecast"]
    assert note.verdict == "note" and "flatters" in note.evidence and "auto_gp" in note.remedy
    verdict = bg.check(idata, horizon=12).findings["forecast"]
    assert not verdict.ok and "seasonal naive" in verdict.evidence and "auto_gp" in verdict.remedy


def test_the_headline_says_what_a_pass_covers(growing):
    idata = fit(bg.auto_gp(*growing), "map")
    assert bg.check(idata).headline.endswith("within the data's range only.")
    assert bg.check(idata, horizon=12).headline.endswith("forecasts up to the horizon.")


def test_a_trace_without_its_priors_refuses_a_horizon_by_name():
    with pytest.raises(ValueError, match="lacks its priors"):
        bg.check(bg.load(FORMAT_1 / "metropolis.nc"), horizon=2)
    rare = bg.SE(amplitude=pm.Pareto.dist(3, 1))
    with pytest.raises(ValueError, match="lacks its priors"):
        bg.check(fit(bg.GP(np.arange(30), walk(30), rare), "map"), horizon=2)


@pytest.mark.study
def test_the_remedies_lead_to_a_good_forecast_of_airline_passengers(public_data):
    table = pd.read_csv(public_data / "autostat_series.csv").query("series == 'airline'")
    months, y = pd.date_range("1949", periods=120, freq="MS"), table.sort_values("x").y.to_numpy()
    default = bg.check(fit(bg.GP(months, y[:120])))
    assert not default.ok and "auto_gp" in default.findings["forecast"].remedy
    logged = bg.check(fit(bg.GP(months, y[:120], transform="log"))).findings["leftover_structure"]
    assert logged.remedy.startswith("First let bg.auto_gp") and "period=36" in logged.remedy
    found = bg.forecast(fit(bg.auto_gp(months, y[:120])), 24)
    naive_error = np.abs(y[120:] - np.tile(y[108:120], 2)).mean()
    assert np.abs(y[120:] - found.y_median).mean() < naive_error / 2
