"""Rows that are listed twice are named; honest repeats and ties in rounded data are not."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests.helpers import fit, value


def noisy_sine(x):
    return np.sin(x) + 0.3 * np.random.default_rng(0).standard_normal(len(x))


@pytest.mark.parametrize(
    ("sites", "copied", "method"), [(40, range(40), "map"), (22, [3, 9, 15], "mcmc")]
)
def test_copies_that_pull_the_noise_down_are_named(sites, copied, method):
    x, rows = np.linspace(0, 10, sites), [*range(sites), *copied]
    words = f"{len(copied)} of the {len(rows)} rows are copies .* rows {copied[0]}, {sites};"
    with pytest.warns(bg.FitWarning, match=words):
        idata = fit(bg.GP(x[rows], noisy_sine(x)[rows]), method, predictive=False)
    report = bg.check(idata)
    assert not report.ok and "keep one of each" in report.findings["calibration"].remedy


@pytest.mark.parametrize("export", [np.float32, lambda x: x.round(3)])
def test_copies_are_found_though_their_inputs_were_rounded(export):
    x = np.linspace(0, 10, 40)
    with pytest.warns(bg.FitWarning, match="40 of the 80 rows are copies"):
        fit(bg.GP(np.append(x, export(x)), np.tile(noisy_sine(x), 2)), "map", predictive=False)


def test_copies_are_named_by_label_though_an_unused_column_tells_them_apart():
    x = np.linspace(0, 10, 20)
    X = pd.DataFrame({"x": np.tile(x, 2), "batch": np.repeat([1, 2], 20)}, range(100, 140))
    with pytest.warns(bg.FitWarning, match="rows 100, 120;"):
        fit(bg.GP(X, np.tile(noisy_sine(x), 2), bg.SE(on="x")), "map", predictive=False)


@pytest.mark.parametrize("step", [1e-9, 0.1, 0.5])
def test_repeated_measurements_stay_quiet_however_they_are_rounded(step):
    x = np.tile(np.linspace(0, 10, 30), 3)
    idata = fit(bg.GP(x, step * np.round(noisy_sine(x) / step)), "map", predictive=False)
    # The sd of an sd that is estimated from 80 degrees of freedom is 8%.
    assert value(idata, "noise") == pytest.approx(np.hypot(0.3, step / 12**0.5), rel=0.25)


def test_copies_that_do_no_harm_stay_quiet():
    x = np.linspace(0, 10, 100)
    rows = [*range(100), 7]
    line = fit(bg.LinearModel(x[rows], noisy_sine(x)[rows]), "map")
    fixed = fit(bg.GP(np.tile(x[::5], 2), np.tile(noisy_sine(x)[::5], 2), noise=0.3), "map")
    assert not any("copies" in str(bg.check(idata)) for idata in (line, fixed))


@pytest.mark.study
@pytest.mark.parametrize("name", ["mcycle", "uci_concrete"])
def test_real_tables_with_a_few_ties_stay_quiet(public_data, name):
    table = pd.read_csv(public_data / f"{name}.csv")
    idata = fit(bg.GP(table.iloc[:, :-1], table.iloc[:, -1]), "map", predictive=False)
    assert table.duplicated().any() and "copies" not in str(bg.check(idata))
