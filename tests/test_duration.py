"""What a fit says about the time that it will take."""

import warnings

import numpy as np
import pytest

import bayesgp as bg
from bayesgp.fitting import fit as fitting
from bayesgp.fitting.duration import DurationNotice
from bayesgp.inference.budget import Budget
from bayesgp.inference.strategy import Options, Strategy
from bayesgp.runtime import progress
from bayesgp.runtime.workers import Workers
from tests.helpers import fit, pretend_slow, problem


class Stopped(Exception):
    pass


def notices(model, monkeypatch, **options):
    """The warnings that come before the first search on all the rows."""

    def stop(*arguments):
        raise Stopped

    monkeypatch.setattr(fitting, "run_method", stop)
    monkeypatch.setattr("bayesgp.planning.pilot._modes_of_few_rows", lambda *a: np.ones((1, 72)))
    with warnings.catch_warnings(record=True, action="always") as caught, pytest.raises(Stopped):
        fit(model, **options)
    return [str(each.message) for each in caught]


def test_a_long_fit_says_so_before_it_starts_and_names_quicker_choices(monkeypatch):
    X = np.random.default_rng(0).uniform(size=(2_500, 70))
    [notice] = notices(bg.GP(X, X[:, 0], solver="dense"), monkeypatch, cores=2)
    assert "hours on 2 cores with the dense solver." in notice
    assert 'method="laplace" (about' in notice and "fewer inputs" in notice
    assert notices(bg.GP(X[:40], X[:40, 0]), monkeypatch, method="map") == []


def test_the_first_notice_allows_for_a_finer_solver_before_any_is_tried():
    X = np.random.default_rng(0).uniform(size=(60_000, 6))
    solver = problem(bg.GP(X, X[:, 0], solver="inducing")).candidates[0].with_settings(points=400)
    notice = DurationNotice(True, lambda size: Workers(2))

    def announce(solver, method="mcmc"):
        notice(solver, Strategy.choose(Options(method), 8, Budget(solver.seconds)))

    with pytest.warns(UserWarning, match="about . minutes .* or about .. minutes if that must be"):
        announce(solver)
    announce(solver.finer())  # this much has been said
    with pytest.warns(UserWarning, match='hours on 2 cores.*"mcmc".*"laplace"'):
        announce(solver.finer(), "metropolis")


def test_a_fit_reports_its_fallback_from_a_surrogate(base, monkeypatch):
    heard = []
    pretend_slow(monkeypatch)
    monkeypatch.setattr("bayesgp.inference.mcmc.has_rival_teeth", lambda mode: True)
    monkeypatch.setattr(DurationNotice, "__call__", lambda _, __, of: heard.append(of))
    assert fit(bg.GP(*base)).attrs["sampler"] == "metropolis"
    assert [strategy.has_surrogate for strategy in heard] == [True, False]


@pytest.mark.parametrize("size", [3, 8, 25, 26, 40])
def test_the_planned_work_has_no_step_as_an_evaluation_gets_dearer(size):
    """From 400 dense rows to 10,000, in steps of a fifth in cost."""
    seconds = []
    for each in 1e-3 * 1.2 ** np.arange(52):
        strategy = Strategy.choose(Options(), size, Budget(each))
        seconds.append(each * (strategy.evaluations + 2 * strategy.factorised_draws))
    growth = np.divide(seconds[1:], seconds[:-1])
    assert np.sort(growth)[1] > 1 and growth.max() < 1.21


def test_progress_names_the_solver_and_the_time_left(monkeypatch, capsys, base):
    now = [0.0]
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    stages = progress.Stages()
    stages.begin("Sampling", 10)(completed=10)
    now[0] = 100.0
    report = stages.begin("Sampling", 40)
    now[0] = 110.0
    report(completed=10)  # only this round's pace counts
    stages._write("{}")
    assert capsys.readouterr().err == "Sampling: 40% after 110 s, about 30 s left"

    titles = []
    monkeypatch.setattr(progress.Stages, "begin", lambda _, t, n: titles.append(t) or dict)
    fit(bg.GP(*base), progressbar=True)
    assert {"Finding modes (dense)", "Sampling (dense)"} <= set(titles)
