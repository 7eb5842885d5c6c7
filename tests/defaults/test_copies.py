"""A row that is listed twice counts once; honest repeats and ties in rounded data all count."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests.helpers import fit, problem, value


def noisy_sine(x, seed=0):
    return np.sin(x) + 0.3 * np.random.default_rng(seed).standard_normal(len(x))


def rows_in(*arguments, **options):
    return len(problem(bg.GP(*arguments, **options)).likelihood.data.y)


@pytest.mark.parametrize("copied", [range(30), [3, 9, 15], [7], [4, 4, 4]])
@pytest.mark.parametrize("noise", [None, 0.3, bg.StudentTNoise(df=4)])
def test_the_fit_is_that_of_the_distinct_rows(copied, noise):
    x, rows = np.linspace(0, 10, 30), [*range(30), *copied]
    with pytest.warns(bg.FitWarning, match=f"{len(copied)} of the {len(rows)} rows are copies"):
        found = fit(bg.GP(x[rows], noisy_sine(x)[rows], noise=noise), "map")
    expected = fit(bg.GP(x, noisy_sine(x), noise=noise), "map")
    assert bg.predict(found, [2.2, 11]).equals(bg.predict(expected, [2.2, 11]))


@pytest.mark.parametrize("export", [np.float32, lambda x: x.round(3)])
def test_copies_are_found_though_an_export_rounded_them(export):
    y = noisy_sine(x := np.linspace(0, 10, 40))
    assert rows_in(np.append(x, export(x)), np.append(y, np.float32(y))) == 40


def test_copies_are_found_among_true_repeats_in_counts_and_in_each_output():
    x, rng = np.tile(np.linspace(0, 10, 20), 3), np.random.default_rng(0)
    assert rows_in(np.tile(x, 2), np.tile(noisy_sine(x), 2)) == 60
    counts = rng.poisson(30, 20)
    assert rows_in(x[:40], np.tile(counts, 2), likelihood=bg.Poisson()) == 20
    Y = np.column_stack([1e5 * noisy_sine(x[:20]), 1e-3 * noisy_sine(x[:20], 1)])
    assert rows_in(x[:40], np.vstack([Y, Y])) == 40


def test_copies_are_named_by_label_though_an_unused_column_tells_them_apart():
    x = np.linspace(0, 10, 20)
    X = pd.DataFrame({"x": np.tile(x, 2), "batch": np.repeat([1, 2], 20)}, range(100, 140))
    with pytest.warns(bg.FitWarning, match="rows 120, 121,"):
        fit(bg.GP(X, np.tile(noisy_sine(x), 2), bg.SE(on="x")), "map", predictive=False)


@pytest.mark.parametrize("likelihood", [None, bg.Bernoulli()])
def test_rows_that_are_sent_to_update_again_count_once(likelihood):
    x = np.random.default_rng(0).uniform(0, 10, 30)
    y = noisy_sine(x) > 0 if likelihood else noisy_sine(x)
    first = fit(bg.GP(x, y, likelihood=likelihood), "map")
    with pytest.warns(bg.FitWarning, match="20 of the 50 rows are copies"):
        again = bg.update(first, x[10:], y[10:], random_seed=1, progressbar=False)
    assert value(again, "amplitude") == value(first, "amplitude")


def test_a_second_ladder_of_doses_with_the_same_threshold_counts():
    dose = np.arange(10.0)
    first = fit(bg.GP(dose, dose > 4, likelihood=bg.Bernoulli()), "map")
    assert bg.update(first, dose, dose > 4, progressbar=False).observed_data.y.size == 20


def test_copies_are_found_beside_a_few_true_repeats():
    y = noisy_sine(x := np.append(np.linspace(0, 10, 30), [0, 10]))
    rows = [*range(32), *range(1, 21)]
    assert rows_in(x[rows], y[rows]) == 32


def significant(y, digits):
    return np.array([float(f"{each:.{digits}g}") for each in y])


HONEST = {
    "decimals": lambda x, rng: (np.sin(x) + rng.normal(0, 0.3, len(x))).round(1),
    "coarse": lambda x, rng: (5 * x + rng.normal(0, 0.3, len(x))).round(),
    "ratings": lambda x, rng: (3 + np.sin(x) + rng.normal(0, 0.7, len(x))).round().clip(1, 5),
    "growth": lambda x, rng: (40 + 20 * x + (1 + 9 * x) * rng.normal(size=len(x))).round(),
    "digits": lambda x, rng: significant(np.exp(x + rng.normal(0, 0.2, len(x))), 2),
    "zeros": lambda x, rng: rng.gamma(2, 1, len(x)) * (rng.random(len(x)) < x / 12),
    "ceiling": lambda x, rng: np.minimum(20 * x + rng.normal(0, 9, len(x)), 100),
    "outlier": lambda x, rng: np.append(1e6, rng.normal(size=len(x) - 1)),
    "log ratings": lambda x, rng: np.log((1 + x / 3 + rng.normal(0, 0.5, len(x))).round().clip(1)),
    "steep log counts": lambda x, rng: np.log(rng.poisson(20 * np.exp(x))),
    "revenue": lambda x, rng: (1 + rng.poisson(1, len(x))) * (6 + 3 * np.sin(7 * x)),
    "less a baseline": lambda x, rng: rng.normal(50, 1, len(x)).round() - 7 * np.sin(9 * x),
    "a minimum wage": lambda x, rng: np.maximum(rng.lognormal(2.3, 0.5, len(x)), 7 + x / 9),
    "log counts": lambda x, rng: np.log1p(rng.poisson(np.exp(x / 3))),
}


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize(("sites", "repeats"), [(30, 1), (30, 2), (30, 3), (8, 4), (6, 40)])
def test_honest_ties_all_count(kind, sites, repeats):
    x = np.repeat(np.linspace(0, 10, sites), repeats)
    for rng in np.random.default_rng(0).spawn(10):
        assert rows_in(x, HONEST[kind](x, rng)) == len(x)


def test_months_that_are_mostly_zero_are_no_copies():
    rng, months = np.random.default_rng(0), pd.date_range("2015-01-01", periods=80, freq="MS")
    idata = fit(bg.auto_gp(months, rng.poisson(6, 80) * (rng.random(80) < 0.25)), "map")
    assert idata.observed_data.y.size == 80 and "copies" not in str(bg.check(idata))


@pytest.mark.study
@pytest.mark.parametrize(
    ("name", "x", "y"),
    [("mcycle", "times", "accel"), ("chickweight", "Time", "weight"), ("wage", "age", "logwage")],
)
def test_real_tables_with_ties_keep_their_rows(public_data, name, x, y):
    table = pd.read_csv(public_data / f"{name}.csv")
    assert table.duplicated([x, y]).any() and rows_in(table[x], table[y]) == len(table)
