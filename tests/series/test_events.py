"""Events, holidays and regressors act through the mean, and what was never negative stays so."""

import textwrap

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.data.series import Series
from bayesgp.model.base import contents_of
from bayesgp.selection.cycles import found_cycles, known_cycles
from tests.helpers import fit, problem

MONTHS = pd.date_range("2018-01-01", periods=60, freq="MS")


def noise(count, sd=1.0):
    return np.random.default_rng(0).normal(0, sd, count)


def weights(idata):
    mean, covariance = bg.weight_posterior(idata)
    return mean.to_series(), pd.Series(np.diag(covariance) ** 0.5, mean.to_series().index)


def test_events_have_the_pooled_prior_that_the_manual_states():
    offer = np.array(["none"] * 15 + ["coupon"] * 3 + ["advert", "none"])
    y, t = 2.0 * (offer != "none") + noise(20), np.arange(20.0)
    kernel = bg.SE(amplitude=1, lengthscale=2, on="t")
    model = bg.GP({"t": t, "offer": offer}, y, kernel, mean=bg.Events("offer"), noise=0.5)
    H = np.column_stack([offer == "advert", offer == "coupon"]).astype(float)
    H -= H.mean(axis=0)
    K = np.exp(-((t[:, None] - t) ** 2) / 8) + 0.25 * np.eye(20)
    K += 9 * y.var() * (1 + H @ (1 + np.eye(2) / 9) @ H.T)
    expected = stats.multivariate_normal(np.full(20, y.mean()), K).logpdf(y)
    assert model.log_marginal_likelihood() == pytest.approx(expected)


@pytest.mark.parametrize("usual", ["none", None])
def test_a_column_of_text_with_one_row_a_date_names_events(usual):
    offer = pd.Series([usual] * 60, dtype="str")
    offer[5::7], offer[3::11] = "promo", "closed"
    y = 100 + 30 * (offer == "promo") - 20 * (offer == "closed") + noise(60)
    idata = fit(bg.auto_gp({"month": MONTHS, "offer": offer}, y, transform=None), "map")
    mean, sd = weights(idata)
    assert idata.observed_data.y.size == 60
    for name, effect in {"offer[promo]": 30, "offer[closed]": -20}.items():
        assert abs(mean[name] - effect) < 3 * sd[name] < 3
    found = bg.forecast(idata, X={"offer": [usual, "promo", "closed"]})
    assert (abs(found.y_median - [100, 130, 80]) < 3 * found.y_sd).all()
    with pytest.raises(ValueError, match="needs the future of 'offer'"):
        bg.forecast(idata, 3)


@pytest.mark.parametrize("times", [MONTHS, np.arange(60.0)], ids=["dates", "numbers"])
@pytest.mark.parametrize(
    ("basis", "usual", "event"),
    [
        (bg.Events, "none", "promo"),
        (bg.Events, None, "promo"),
        (bg.Events, 0, 1),
        (bg.Events, np.nan, 1),
        (bg.Levels, "none", "promo"),
    ],
)
def test_an_effect_in_the_given_mean_is_not_modelled_a_second_time(times, basis, usual, event):
    is_event = np.arange(60) % 7 < 2
    X = pd.DataFrame({"t": times, "offer": [event if each else usual for each in is_event]})
    y = 100 + 30 * is_event + noise(60)
    idata = fit(bg.auto_gp(X, y, mean=basis("offer"), transform=None), "map")
    mean, sd = weights(idata)
    assert idata.observed_data.y.size == 60
    # As for a difference of two means, which is all that white noise leaves to be estimated.
    se = np.sqrt(y[is_event].var() / is_event.sum() + y[~is_event].var() / (~is_event).sum())
    assert sd[name := f"offer[{event}]"] == pytest.approx(se, rel=3 / np.sqrt(2 * is_event.sum()))
    assert abs(mean[name] - 30) < 3 * se


def test_the_week_of_christmas_eve_is_forecast_and_not_the_week_after():
    weeks = pd.date_range("2016-01-04", "2023-01-09", freq="W-MON")
    has_eve = (weeks.month == 12) & (weeks.day >= 18) & (weeks.day <= 24)
    y = 100 + 100 * has_eve + noise(len(weeks))
    found = bg.forecast(fit(bg.auto_gp(weeks[:-6], y[:-6], holidays="US"), "map"), 6)
    assert has_eve[-6:].sum() == 1 and found.y_sd.max() < 5
    assert (abs(found.y_median - 100 - 100 * has_eve[-6:]) < 3 * found.y_sd).all()


def test_a_holiday_lasts_for_its_local_day_and_a_trace_keeps_the_dates(tmp_path):
    hours = pd.date_range("2023-12-20", periods=40, freq="6h", tz="Australia/Sydney")
    y = 5.0 * (hours.day == 25) + noise(40, 0.1)
    model = bg.GP(hours, y, bg.Constant(amplitude=1), mean=bg.Holidays("AU-NSW"), noise=0.1)
    bg.save(fit(model), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    times = pd.to_datetime(["2030-12-24 23:59", "2030-12-25 00:00", "2030-12-25 23:59"])
    found = bg.predict(idata, times.tz_localize("Australia/Sydney"))
    assert (abs(found.f_mean - [0, 5, 5]) < 3 * found.f_sd).all() and found.f_sd.max() < 0.2
    with pytest.raises(ValueError, match=r"knows the holidays from 2022-01-01.* until 2049-01-01"):
        bg.predict(idata, pd.to_datetime(["2060-01-01"]).tz_localize("Australia/Sydney"))


def test_months_get_only_the_holidays_that_move():
    process = problem(bg.GP(MONTHS, noise(60), mean=bg.Holidays("DE"))).process
    assert "Good Friday" in process.weight_names and "Christmas Day" not in process.weight_names


@pytest.mark.parametrize(
    ("X", "place", "words"),
    [
        (MONTHS, "Narnia", "has no place 'Narnia'"),
        (MONTHS, "AU-XX", "its regions are .*'VIC'"),
        (np.arange(60), "US", "need one column of dates"),
        (pd.date_range("1960", periods=60, freq="YS"), "DE", "no holiday of 'DE' moves"),
    ],
)
def test_holidays_that_cannot_work_are_refused(X, place, words):
    with pytest.raises(ValueError, match=words):
        bg.auto_gp(X, noise(60), holidays=place)


def test_a_bent_effect_is_found_and_keeps_the_kalman_filter():
    days, rng = pd.date_range("2020-01-01", periods=700), np.random.default_rng(0)
    X = pd.DataFrame({"day": days, "heat": rng.uniform(0, 40, 700), "flat": 1.0})
    model = bg.auto_gp(
        X, np.abs(X.heat - 20) + noise(700, 0.3), transform=None, solver="state_space"
    )
    assert "The effect of 'heat' bends." in str(model)
    assert [solver.name for solver in problem(model).candidates] == ["state_space"]


def test_the_printed_python_builds_a_model_with_effects_again():
    X = pd.DataFrame({"month": MONTHS, "price": noise(60), "offer": [None] * 55 + ["a"] * 5})
    y = np.abs(X.price) + np.random.default_rng(1).normal(0, 0.1, 60)
    model, names = bg.auto_gp(X, y, holidays="DE"), {"bg": bg, "pm": pm, "X": X, "y": y}
    *lines, call = textwrap.dedent(str(model).split("it is:\n")[1].split("\n\n")[0]).splitlines()
    exec("\n".join(lines), names)
    assert all(name in call for name in ("Events", "Holidays", "Hinges"))
    assert contents_of(eval(call, names)).description == contents_of(model).description


def test_a_future_far_beyond_an_inputs_past_is_warned_of():
    X = pd.DataFrame({"month": MONTHS, "heat": 20 + 5 * noise(60)})
    idata = fit(bg.auto_gp(X, X.heat + np.random.default_rng(1).normal(size=60)), "map")
    with pytest.warns(bg.FitWarning, match="the future of 'heat' reaches 68"):
        bg.forecast(idata, X={"heat": [25, 68]})


def test_a_known_period_is_kept():
    t = np.arange(30.0)
    model = bg.auto_gp(t, np.sin(2 * np.pi * t / 17) + noise(30, 0.1), periods=17)
    found = bg.forecast(fit(model, "map"), 8)
    assert (abs(found.y_median - np.sin(2 * np.pi * found.x / 17)) < 3 * found.y_sd).all()
    assert "period=17)" in str(model) and found.y_sd.max() < 0.4


def test_a_year_that_has_not_quite_come_twice_is_tried():
    months = pd.date_range("2020-02-01", periods=23, freq="MS")
    y = 100 + 100 * (months.month == 12) + noise(23)
    december = bg.forecast(fit(bg.auto_gp(months, y), "map"), 12).isel(row=-1)
    assert abs(december.y_median - 200) < 3 * december.y_sd < 30


def test_an_origin_before_which_y_never_varies_is_left_out():
    y = np.append(np.zeros(14), 50 + 5 * np.arange(10) + noise(10))
    with pytest.warns(bg.FitWarning, match="y is 0 in every row.*leaves that origin out"):
        table = bg.backtest(bg.auto_gp(MONTHS[:24], y), 4, origins=3, method="map", random_seed=1)
    assert table.attrs["origins"] == ["2019-04-01", "2019-08-01"]


def test_small_counts_get_a_count_likelihood_and_ratings_do_not():
    counts = np.random.default_rng(0).poisson(0.4, 60)
    model = bg.auto_gp(MONTHS, counts)
    found = bg.forecast(fit(model, "map"), 3)
    assert "NegativeBinomial" in str(model) and (found.y_lower == 0).all()
    assert abs(found.y_mean - 0.4).max() < 3 * found.mu_sd.max()
    assert "NegativeBinomial" not in str(bg.auto_gp(MONTHS, counts, likelihood=None))
    assert "NegativeBinomial" not in str(bg.auto_gp(MONTHS, 7 + (noise(60) > 0)))


def test_a_falling_line_is_not_forecast_below_zero():
    idata = fit(bg.auto_gp(MONTHS[:48], 500 - 9 * np.arange(48) + noise(48, 10)), "map")
    found = bg.forecast(idata, 24)
    assert found.y_lower.min() == found.y_median[-1] == 0 and found.y_median[0] > 30
    assert bg.total(idata, horizon=24, by="x", random_seed=1).lower.min() == 0


@pytest.mark.parametrize("level", [-9.0, -1.0, 0.0, 0.5, 3.0, 1e6])
def test_the_moments_above_a_floor_agree_with_quadrature(level):
    kernel = bg.SE(amplitude=0.6, lengthscale=1)
    idata = fit(bg.GP([0.0], [1.0], kernel, mean=level, noise=0.8, transform="nonnegative"))
    found, start = bg.predict(idata, [100.0]), max(-level, -12)

    def moment(of):
        return integrate.quad(lambda z: of(z) * stats.norm.pdf(z), start, 15, epsabs=0)[0]

    mean = moment(lambda z: level + z)
    variance = moment(lambda z: (level + z - mean) ** 2) + stats.norm.cdf(-level) * mean**2
    assert found.y_mean.item() == pytest.approx(mean, rel=1e-7)
    assert found.y_sd.item() == pytest.approx(variance**0.5, rel=1e-6, abs=1e-8)


def test_a_second_shift_is_found_and_forecasts_stay_at_it():
    t, days = np.arange(100), pd.date_range("2020", periods=100)
    idata = fit(bg.auto_gp(days, 10.0 * (t >= 30) - 6.0 * (t >= 92) + noise(100, 0.5)), "map")
    mean, sd = weights(idata)
    assert mean.index[1:].tolist() == ["shift at 2020-01-31", "shift at 2020-04-02"]
    assert (np.abs(mean[1:] - [10, -6]) < 3 * sd[1:]).all()
    last = bg.forecast(idata, 30).isel(row=-1)
    assert abs(last.f_mean - 4) < 3 * last.f_sd < 2


@pytest.mark.parametrize("odd", [45, 46, 47])
def test_a_late_blip_is_not_taken_for_a_shift(odd):
    y = 100 + noise(48, 3) - 70 * (np.arange(48) == odd)
    model = bg.auto_gp(MONTHS[:48], y)
    assert "Shifts" not in str(model)
    found = bg.forecast(fit(model), 6, ci_prob=0.95)
    assert (found.y_lower < 100).all() and (found.y_upper > 100).all()


@pytest.mark.parametrize("at", ["2020-03-01", pd.Timestamp("2020-03-01"), pd.Period("2020-03")])
def test_a_shift_is_a_step_from_its_own_row_on(at):
    step = MONTHS >= "2020-03-01"
    y, design = 3 * step + noise(60), np.column_stack([np.ones(60), step])
    basis = bg.Polynomial(0) + bg.Shifts(at)
    model = bg.LinearModel(MONTHS, y, basis, weight_cov=4, intercept=False, noise=1)
    expected = np.linalg.solve(design.T @ design + np.eye(2) / 4, design.T @ y)
    np.testing.assert_allclose(weights(fit(model))[0], expected)


def test_future_inputs_alone_tell_the_command_how_far_to_go(tmp_path):
    offer = np.where(np.arange(60) % 7 == 3, "coupon", "none")
    table = pd.DataFrame({"month": MONTHS, "offer": offer, "y": noise(60) + 9 * (offer != "none")})
    table[:56].to_csv(past := tmp_path / "past.csv", index=False)
    table[56:].drop(columns="y").to_csv(future := tmp_path / "future.csv", index=False)
    words = f"forecast {past} --x month offer --y y --method map --out {tmp_path / 'out'}".split()
    assert main(words) == 2
    assert main([*words, "--future", str(future)]) == 0
    found = pd.read_csv(tmp_path / "out" / "forecast.csv")
    np.testing.assert_allclose(found.y_median, [0, 0, 0, 9], atol=3)


def test_a_day_that_differs_at_weekends_is_no_further_cycle_but_a_tide_is():
    hours, t = pd.date_range("2024-01-01", periods=42 * 24, freq="h"), np.arange(42 * 24)
    y = np.sin(2 * np.pi * (t - 4 * (hours.day_of_week > 4)) / 24) + noise(len(t), 0.1)

    def periods(y):
        series = Series.of(problem(bg.GP(hours, y)).likelihood.data, [], "a test")
        return [24 * cycle.period for cycle in found_cycles(series, known_cycles(series, ()))]

    # Noise may raise a peak anywhere else, which the evidence then declines.
    assert all(abs(168 / period - round(168 / period)) > 0.05 for period in periods(y))
    assert periods(y + 0.3 * np.sin(2 * np.pi * t / 12.42))[0] == pytest.approx(12.42, abs=0.03)


def test_a_blank_is_no_event_beside_several_outputs():
    X = pd.DataFrame({"month": MONTHS, "offer": [None, None, "sale"] * 20})
    y = pd.DataFrame({"a": noise(60, 1), "b": noise(60, 1)[::-1]})
    model = bg.GP(X, y, bg.Matern32(on="month"), mean=bg.Events("offer"))
    assert len(problem(model).likelihood.data.y) == 120
