"""The examples run, and show what they say they show."""

import runpy
import sys

import arviz as az
import numpy as np
import pytest
from scipy import stats

from tests import reference


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        names = runpy.run_module(f"examples.{name}")
        assert list(tmp_path.rglob("*.png"))
        return names

    return run


@pytest.mark.study
def test_weights_to_functions(run):
    names = run("weights_to_functions")
    np.testing.assert_allclose(names["first"], names["second"], atol=1e-6)


@pytest.mark.study
def test_kernels_side_by_side(run, capsys):
    run("kernels_side_by_side")
    assert "RQ, α = 50       0.005" in capsys.readouterr().out  # 2 / (e² α)


def test_map_against_mcmc(run):
    names = run("map_against_mcmc")
    half_width = (names["found"].y_upper - names["found"].y_lower).mean() / 2
    # The textbook interval from 8 rows, with an sd as unlucky as 1 in 1,000.
    widest = stats.t.ppf(0.975, 7) * np.sqrt(9 / 8 * stats.chi2.ppf(0.999, 7) / 7)
    assert names["covered"] > 0.9 and half_width < widest * names["nile"].volume.std()


@pytest.mark.study
def test_the_demo_forecasts_the_years_that_followed(run):
    names = run("co2_forecast")
    may, outcome = names["forecast"].loc["2002-05-15"], names["outcome"]
    assert may.y_lower < 375.55 < may.y_upper  # as measured
    naive_error = outcome.measured - names["table"].co2.iloc[-1]
    assert ((outcome.measured - outcome.y_median).abs() < naive_error).all()


@pytest.mark.study
def test_inside_pymc(run):
    idata = run("inside_pymc")["idata"]
    assert 1897 < idata.posterior["when"].median() < 1900  # Cobb (1978) has 1898
    assert az.loo(idata).n_data_points == 100


@pytest.mark.study
def test_next_run(run):
    names = run("next_run")
    assert set(names["ranking"].index[:2]) == {"x0", "x1"}
    # Under 1% of the square lies below 0.8, so as many runs at random would get there 1 time in 3.
    assert names["y"].min() < 0.8 < names["y"][: names["FIRST_RUNS"]].min()


@pytest.mark.study
def test_calibrate(run):
    names = run("calibrate")
    drags, draws = np.linspace(0.01, 0.2, 1_000), names["idata"].posterior["drag"].values
    grid = np.stack(np.broadcast_arrays(names["times"], drags[:, None]), axis=-1).reshape(-1, 2)
    y = names["simulator"](*names["runs"].T)
    found = reference.emulator(names["fitted"], 20, names["runs"], y, grid, noise=0.01)
    mean, sd = np.reshape(found, (2, len(drags), -1))
    density = stats.norm(mean, np.hypot(sd, names["ERROR"])).pdf(names["measured"]).prod(axis=1)
    centre = np.average(drags, weights=density)
    variance = np.average((drags - centre) ** 2, weights=density)
    assert abs(draws.mean() - centre) < 4 * reference.mcse(draws)
    squares = (draws - centre) ** 2
    assert abs(squares.mean() - variance) < 4 * reference.mcse(squares)
    assert abs(centre - names["TRUE_DRAG"]) < 4 * np.sqrt(variance)
