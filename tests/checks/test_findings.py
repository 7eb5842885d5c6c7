"""One case of each verdict. `make validate` measures how often they are right."""

import json
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import signal, special, stats

import bayesgp as bg
from bayesgp.trace import groups
from bayesgp.trace.groups import pointwise_rows
from tests.helpers import fit
from tests.inference.test_metropolis import model_and_grid, two_modes
from validation.faults import FAULTS

OF_RESIDUALS = ["calibration", "outliers", "changing_noise", "leftover_structure"]


def findings(model, method="map", **options):
    return bg.check(fit(model, method, **options)).findings


def test_a_sound_fit_passes_and_prints_every_finding(base_fit):
    report = bg.check(base_fit)
    names = ["convergence", "approximation", "loo_reliability", *OF_RESIDUALS, "prior_sensitivity"]
    assert report.ok and list(report.findings) == [*names, "forecast"]
    assert all(name in str(report) and name in report._repr_html_() for name in names)
    assert report.findings == bg.check(base_fit).findings


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_raises_its_finding(fault):
    plant, name = FAULTS[fault]
    report = bg.check(fit(plant(np.random.default_rng(0)), "map"))
    assert not report.ok and not report.findings[name].ok
    assert name in report.headline and report.findings[name].remedy


def test_p_values_are_uniform_when_residuals_are_correlated():
    x = np.linspace(0, 10, 30)
    root = np.linalg.cholesky(np.exp(-np.abs(x[:, None] - x) / 3) + 1e-4 * np.eye(30))
    template = fit(
        bg.GP(x, x, bg.Matern12(amplitude=1, lengthscale=3), mean=0, noise=0.01), draws=1
    )
    p_values = []
    for y in np.random.default_rng(0).normal(size=(60, 30)) @ root.T:
        template["observed_data"]["y"].values[:] = y
        found = bg.check(template).findings
        p_values.append([found[name].p_value for name in OF_RESIDUALS])
    *single, combined = np.transpose(p_values)
    assert min(stats.kstest(p, "uniform").pvalue for p in single) > 0.001
    # Three tests under Bonferroni's bound: never too small, but often too large.
    assert stats.kstest(combined, "uniform", alternative="greater").pvalue > 0.001


def test_outliers_are_named_by_the_users_labels():
    rng = np.random.default_rng(0)
    x = pd.Series(np.linspace(0, 10, 80), [f"day {k}" for k in range(80)])
    y = np.sin(x) + 0.1 * rng.normal(size=80)
    y[["day 11", "day 50"]] += [2, -1.5]
    assert "rows 'day 11', 'day 50'," in findings(bg.GP(x, y))["outliers"].message


def test_outliers_in_a_series_are_named_by_their_dates():
    days = pd.date_range("2024-01-01", periods=60)
    y = np.sin(np.arange(60) / 8) + 0.1 * np.random.default_rng(0).normal(size=60)
    y[31] += 2
    assert "row 31 ('2024-02-01')," in findings(bg.GP(days, y))["outliers"].message


def test_an_outlier_beyond_the_subset_is_found(monkeypatch):
    monkeypatch.setattr(groups, "MOST_POINTWISE_ROWS", 100)
    x = np.linspace(0, 10, 400)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=400)
    clean = findings(bg.GP(x, y))
    assert clean["outliers"].ok and "subset of 100 out of 400" in clean["calibration"].message
    y[row := np.setdiff1d(range(200, 400), pointwise_rows(400))[0]] += 1
    finding = findings(bg.GP(x, y))["outliers"]
    assert not finding.ok and f"Of all 400 rows, the worst is row {row}," in finding.message


@pytest.mark.parametrize("rows", [20_000, 20_001])
def test_student_t_noise_is_advised_only_where_it_would_be_accepted(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=rows)
    remedy = findings(bg.LinearModel(x, x + rng.standard_t(2, rows)))["outliers"].remedy
    assert ("StudentTNoise" in remedy, "KnownNoise" in remedy) == (rows == 20_000, rows > 20_000)


@pytest.mark.parametrize("kind", [bg.Matern12, bg.Matern32])
def test_a_rougher_kernel_is_advised_only_if_there_is_one(kind):
    rng = np.random.default_rng(0)
    y = np.convolve(rng.normal(size=304), np.ones(5), "valid")
    kernel = kind(amplitude=0.1, lengthscale=500)
    finding = findings(bg.GP(np.arange(300), y, kernel))["leftover_structure"]
    assert "short lengthscale" in finding.remedy
    assert ("Matern12" in finding.remedy) == (kind is bg.Matern32)


def test_correlated_noise_is_not_called_a_cycle():
    for y in signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(3, 1_000))):
        finding = findings(bg.LinearModel(np.arange(1_000), y))["leftover_structure"]
        assert not finding.ok and "period" not in finding.message


def test_a_missed_cycle_is_named_in_days_and_the_remedy_works():
    rng, days = np.random.default_rng(0), np.arange(150)
    dates = pd.date_range("2024-01-01", periods=150, name="date")
    y = days / 50 + 0.5 * np.sin(2 * np.pi * days / 7) + 0.3 * rng.normal(size=150)
    message = findings(bg.LinearModel(dates, y))["leftover_structure"].message
    period = float(re.search(r"period of ([\d.]+) days", message)[1])
    assert period == pytest.approx(7, rel=0.01)
    mended = bg.LinearModel(dates, y, bg.Polynomial(1) + bg.Fourier(period, 2))
    assert findings(mended)["leftover_structure"].ok


@pytest.mark.parametrize(("noise", "word"), [(0.02, "too narrow"), (1.0, "too wide")])
def test_a_wrong_fixed_noise_fails_calibration(noise, word):
    x = np.linspace(0, 1, 60)
    y = x + 0.1 * np.random.default_rng(0).normal(size=60)
    found = findings(bg.LinearModel(x, y, noise=noise))["calibration"]
    assert not found.ok and word in found.message


def test_real_data(public_data):
    motorcycle = pd.read_csv(public_data / "mcycle.csv")
    assert not findings(bg.GP(motorcycle.times, motorcycle.accel), "mcmc")["changing_noise"].ok
    neal = pd.read_csv(public_data / "neal_outliers.csv").query("split == 'train'")
    assert not findings(bg.GP(neal.x, neal.y), "mcmc")["outliers"].ok


def test_short_chains_fail_and_competing_modes_are_a_note(base):
    with pytest.warns(bg.FitWarning):
        short = findings(bg.GP(*base), "nuts", draws=30, tune=30, chains=2)["convergence"]
    assert (
        not short.ok
        and "effective sample size is down" in short.message
        and "raise draws" in short.message
    )
    modes = findings(model_and_grid(*two_modes())[0], "mcmc")["convergence"]
    assert modes.verdict == "note" and "2 modes, which differ in lengthscale" in modes.message


def test_one_unreliable_row_is_a_note():
    x = np.linspace(0, 1, 25)
    y = x + 0.1 * np.random.default_rng(0).normal(size=25) + 5 * (np.arange(25) == 9)
    found = findings(bg.LinearModel(x, y), "mcmc")["loo_reliability"]
    assert found.ok and found.verdict == "note" and "row 9 " in found.message


@pytest.mark.parametrize(("rows", "verdict"), [(60, "fail"), (20, "note")])
def test_many_unreliable_rows_fail_unless_rows_are_few(rows, verdict):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, rows)
    idata = fit(bg.LinearModel(x, x + 0.1 * rng.normal(size=rows)))
    terms = idata["log_likelihood"]["y"].values
    terms[..., 5:9] = -1.5 * rng.exponential(size=(4, 1000, 4))  # weights with Pareto k = 1.5
    found = bg.check(idata).findings["loo_reliability"]
    assert found.verdict == verdict
    assert {*re.search(r"for rows ([\d, ]+) \(", found.message)[1].split(", ")} >= {*"5678"}


@pytest.mark.parametrize(
    ("kernel", "noise", "words"),
    [
        (bg.SE(lengthscale=2), pm.LogNormal.dist(-4, 0.3), "press 'noise' against the upper end"),
        (bg.SE(), pm.Uniform.dist(0.3, 1), "press 'noise' against the lower end"),
        (bg.RQ(alpha=pm.LogNormal.dist(6, 0.5)), None, "do not pin down 'alpha'"),
    ],
)
def test_priors_that_matter_get_advice_only(base, kernel, noise, words):
    found = findings(bg.GP(*base, kernel, noise=noise), "mcmc")["prior_sensitivity"]
    assert found.ok and words in found.message


def test_checks_that_do_not_apply_say_so(base):
    def skipped(*arguments, **options):
        found = findings(*arguments, **options)
        names = [name for name in found if found[name].ok and "not apply" in found[name].message]
        names.remove("approximation")  # every solver here is exact
        return names

    fixed = bg.GP(*base, bg.SE(amplitude=1, lengthscale=2), noise=0.1)
    assert skipped(fixed, "mcmc") == ["convergence", "loo_reliability", "prior_sensitivity"]
    assert skipped(bg.GP(*base)) == ["loo_reliability", "prior_sensitivity"]
    assert skipped(bg.GP(*base), "laplace") == []
    assert skipped(bg.GP(*base), "mcmc", predictive=False) == ["loo_reliability"]
    assert skipped(bg.LinearModel(base[0][:5], base[1][:5]), "mcmc") == [*OF_RESIDUALS, "forecast"]


@pytest.mark.study
def test_a_subset_of_many_rows_still_shows_a_fault():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=12_000)
    found = findings(bg.LinearModel(x, x + (1 + x / 4) * rng.normal(size=12_000)), "laplace")
    assert not found["changing_noise"].ok and found["loo_reliability"].verdict == "ok"


@pytest.mark.parametrize(("count", "verdict"), [(0, "ok"), (3, "note"), (40, "fail")])
def test_rare_divergences_are_a_note_and_common_ones_fail(base_fit, count, verdict):
    idata = base_fit.copy(deep=True)
    idata.attrs["sampler"] = "nuts"
    idata.sample_stats["diverging"] = idata.sample_stats.lp.copy(
        data=np.arange(4000).reshape(4, -1) < count
    )
    found = bg.check(idata).findings["convergence"]
    assert found.verdict == verdict and f" {count} divergences" in found.message


@pytest.mark.filterwarnings("ignore:the posterior has several modes")
@pytest.mark.parametrize("method", ["map", "laplace"])
def test_a_point_fit_gives_its_rival_mode_about_its_true_mass(method):
    model, grid = model_and_grid(*two_modes())
    modes = json.loads(fit(model, method).attrs["modes"])
    # The two explanations lie on either side of this noise, where the posterior is all but empty.
    found = sum(mode["mass"] for mode in modes if mode["values"]["noise"] < 0.17)
    exact = grid.mass[..., grid.axes[2] < 0.17].sum()
    # Laplace's method errs by O(1/n) in each mode's log mass, for each of the three parameters.
    assert abs(special.logit(found) - special.logit(exact)) < 2 * 3 / len(grid.y)


def test_data_without_noise_are_not_condemned_for_their_rounding():
    x = np.linspace(0, 10, 40)
    for model in (bg.GP(x, np.sin(x), bg.SE()), bg.LinearModel(x, 2 * x + 1)):
        found = findings(model, "mcmc", predictive=False)
        assert [found[name].verdict for name in OF_RESIDUALS] == ["n/a"] * 4
