"""`auto_gp` finds the structure that was planted, and prints Python that rebuilds its choice."""

import textwrap

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesgp as bg
from bayesgp.data.series import Series
from bayesgp.model.base import contents_of
from bayesgp.runtime.workers import Workers
from bayesgp.selection.cycles import calendar_cycles, found_cycles
from bayesgp.selection.evidence import evidence_of
from tests.helpers import fit, problem


def parts(model):
    section = str(model).split("Its parts:\n")[1].split("\n\n")[0]
    return {line.strip().split("  ")[0] for line in section.splitlines()}


def noise(count, sd=1.0):
    return np.random.default_rng(0).normal(0, sd, count)


@pytest.fixture(scope="module")
def sales():
    t = np.arange(96)
    y = 100 * np.exp(0.02 * t + 0.3 * np.sin(2 * np.pi * t / 12) + noise(96, 0.03))
    return pd.Series(pd.date_range("2010-01-31", periods=96, freq="ME"), name="month"), y


def test_growth_and_a_season_are_found_and_carried_on(sales):
    X, y = sales
    model = bg.auto_gp(X[:72], y[:72])
    assert {"yearly", "log", "trend"} <= parts(model)
    found = bg.forecast(fit(model, "map"), 24)
    assert np.mean(np.abs(np.log(found.y_median / y[72:]))) < 2 * 0.03


@pytest.mark.parametrize(
    ("y", "described"),
    [
        (noise(72), set()),
        (noise(72).cumsum(), {"wander"}),
        (noise(72) + np.arange(72) / 5, {"trend"}),
    ],
)
def test_every_part_is_kept_and_only_those_that_are_there_are_described(y, described):
    model = bg.auto_gp(pd.date_range("2010", periods=72, freq="MS"), y)
    assert list(problem(model).process.terms) == ["yearly", "rough", "smooth", "slope", "line"]
    assert parts(model) & {"yearly", "wander", "trend"} == described


def test_the_printed_python_builds_the_same_model(sales):
    model, names = bg.auto_gp(*sales), {"bg": bg, "pm": pm, "X": sales[0], "y": sales[1]}
    *lines, call = textwrap.dedent(str(model).split("it is:\n")[1].split("\n\n")[0]).splitlines()
    exec("\n".join(lines), names)
    assert contents_of(eval(call, names)).description == contents_of(model).description


def test_units_do_not_change_the_choice():
    t = np.arange(80.0)
    y = np.sin(2 * np.pi * t / 9) + 0.03 * t + noise(80, 0.3)
    plain, scaled = bg.auto_gp(t, y), bg.auto_gp(5e4 + 60 * t, 1e-5 * y - 3)
    assert parts(plain) == parts(scaled)
    assert "period=9)" in str(plain) and "period=540)" in str(scaled)


def test_a_period_that_is_no_whole_number_of_steps_stays_free():
    t = np.sort(np.random.default_rng(1).uniform(0, 100, 120))
    model = bg.auto_gp(t, np.sign(np.sin(2 * np.pi * t / 7.3)) + noise(120, 0.3))
    period = fit(model, "map").posterior["cycle1_periodic_period"].item()
    assert period == pytest.approx(7.3, abs=7.3**2 / 100 / 10)  # a tenth of a turn in all


@pytest.mark.parametrize(
    ("gaps", "scored", "solver"), [([], "all", "dense"), ([9], "600 of", "state_space")]
)
def test_a_long_series_gets_two_cycles_and_a_quick_solver(gaps, scored, solver):
    times = pd.date_range("2024-01-01", periods=24 * 42, freq="h").delete(gaps)
    y = np.sin(2 * np.pi * times.hour / 24) + (times.day_of_week > 4) + noise(len(times), 0.3)
    model = bg.auto_gp(times, y.to_numpy())
    assert {"daily", "weekly"} <= parts(model) and f"on {scored} the rows" in str(model)
    assert problem(model).candidates[0].name == solver


def periods_found_in(y):
    model = bg.GP(pd.date_range("2001-01-01", periods=len(y)), y + noise(len(y), 0.3))
    series = Series.find(problem(model).likelihood.data, ())
    return [cycle.period for cycle in found_cycles(series, calendar_cycles(series))]


def test_a_week_that_changes_with_the_season_is_no_new_cycle():
    days = np.arange(4 * 365)
    week = np.sin(2 * np.pi * days / 7) * (1 + 0.5 * np.sin(2 * np.pi * days / 365.25))
    first, *_ = periods_found_in(week + 0.2 * np.sin(2 * np.pi * days / 29.5))
    assert first == pytest.approx(29.5, abs=29.5**2 / len(days) / 5)  # a fifth of a turn in all


def test_holidays_are_no_new_cycle_but_paydays_are():
    dates = pd.date_range("2001", "2016")
    holidays = -5.0 * dates.strftime("%m-%d").isin(["01-01", "07-04", "12-25"])
    assert periods_found_in(holidays) == []
    first, *_ = periods_found_in(holidays + (dates.day <= 10))
    assert first == pytest.approx(365.25 / 12, abs=30**2 / len(dates) / 5)


def test_the_many_harmonics_of_a_spike_are_one_cycle():
    assert periods_found_in(5.0 * (np.arange(900) % 10 == 0))[0] == 10
    assert periods_found_in(5.0 * (np.arange(900) % 45 == 0))[0] == 45


def test_a_table_gets_logs_curves_and_groups():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"dose": 10 ** rng.uniform(0, 4, 120), "heat": rng.uniform(0, 6, 120)})
    X["lab"] = rng.choice(list("abc"), 120)
    y = np.sin(np.log(X.dose)) + np.cos(2 * X.heat) + (X.lab == "b") + noise(120, 0.1)
    found = parts(bg.auto_gp(X, y))
    assert {"log dose", "along_dose", "along_heat", "levels"} <= found and "joint" not in found


def test_what_the_caller_gives_is_kept(sales):
    assert "log" not in parts(bg.auto_gp(*sales, transform=None))
    in_units = bg.auto_gp(*sales, noise=5.0, mean="constant")
    assert "log" not in parts(in_units) and "'line'" not in str(in_units)
    assert "fixed at 5" in str(in_units)
    assert str(bg.auto_gp(*sales, kernel=bg.RQ())).startswith("GP(RQ()")
    assert "StudentTNoise()" in str(bg.auto_gp(*sales, noise=bg.StudentTNoise()))
    with pytest.raises(TypeError, match="kernal"):
        bg.auto_gp(*sales, kernal=bg.RQ())


def test_the_evidence_agrees_with_quadrature():
    x = np.linspace(0, 10, 40)
    y, K = np.sin(x) + noise(40, 0.3), np.exp(-((x[:, None] - x) ** 2) / 2)
    model = bg.GP(x, y, bg.SE(amplitude=1, lengthscale=1), mean=0, noise=pm.LogNormal.dist(-1, 1))

    def joint(sd):
        density = stats.multivariate_normal(cov=K + sd**2 * np.eye(40)).pdf(y)
        return density * stats.lognorm(1, scale=np.exp(-1)).pdf(sd)

    with Workers(1) as workers:
        found = evidence_of(model, {}, workers).log_value
    # Laplace's error is of the order of one over the number of rows.
    assert found == pytest.approx(np.log(integrate.quad(joint, 0.05, 2, epsabs=0)[0]), abs=1 / 40)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ([f"2001-{month:02}-15" for month in range(1, 11)] * 2, "dates as text"),
        ([f"{day}/03/2001" for day in range(10, 20)] * 2, "dates as text"),
        ([f"{k},5" for k in range(20)], "another text in every row"),
    ],
)
def test_text_that_was_never_converted_is_not_taken_for_levels(text, words):
    with pytest.raises(TypeError, match=f"{words}.*pd.to_datetime"):
        bg.auto_gp(pd.Series(text), noise(20))


def test_a_constant_has_no_model_to_choose():
    with pytest.raises(ValueError, match="y is 3 in every row, so there is no model"):
        bg.auto_gp(np.arange(20), np.full(20, 3))
