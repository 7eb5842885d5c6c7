"""What a fit says about the time that it will take."""

import warnings

import numpy as np
import pytest

import bayesgp as bg
from bayesgp.fitting import fit as fitting
from bayesgp.fitting.duration import DurationNotice
from bayesgp.inference.methods import Options
from bayesgp.runtime import progress
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.dense import DenseSolver
from tests.helpers import fit, problem


class Stopped(Exception):
    pass


def notices(model, monkeypatch, **options):
    """The warnings that come before the first search on all the rows."""

    def stop(*arguments):
        raise Stopped

    monkeypatch.setattr(fitting, "run_method", stop)
    monkeypatch.setattr("bayesgp.planning.pilot._modes_of_few_rows", lambda *a: np.ones((1, 32)))
    with warnings.catch_warnings(record=True, action="always") as caught, pytest.raises(Stopped):
        fit(model, **options)
    return [str(each.message) for each in caught]


def test_a_long_fit_says_so_before_it_starts_and_names_quicker_choices(monkeypatch):
    X = np.random.default_rng(0).uniform(size=(2_500, 30))
    [notice] = notices(bg.GP(X, X[:, 0], solver="dense"), monkeypatch, cores=2)
    assert "hours on 2 cores with the dense solver." in notice
    assert 'method="laplace" (about' in notice and "fewer inputs" in notice
    assert notices(bg.GP(X[:40], X[:40, 0]), monkeypatch, method="map") == []


def test_the_first_notice_allows_for_a_finer_solver_before_any_is_tried(monkeypatch):
    X = np.random.default_rng(0).uniform(size=(60_000, 6))
    model = bg.GP(X, X[:, 0], solver="inducing")
    solver = problem(model).candidates[0].with_settings(points=400)
    marginal = problem(model).unplanned.with_solver(solver)
    monkeypatch.setattr(DurationNotice, "_timed", lambda self, marginal: marginal.solver.cost)
    notice = DurationNotice(problem(model), Options(), True, lambda size: Workers(2))
    with pytest.warns(UserWarning, match="about . minutes .* or about .. minutes if that must be"):
        notice.before_pilot(marginal)
    notice.before_pilot(marginal.with_solver(solver.finer()))  # this much has been said
    with pytest.warns(UserWarning, match="hours on 2 cores") as caught:
        notice.before_fallback(marginal.with_solver(solver.finer()))
    assert '"mcmc"' not in str(caught[0].message) and '"laplace"' in str(caught[0].message)


def test_a_fit_reports_its_fallback_from_a_surrogate(base, monkeypatch):
    heard = []
    monkeypatch.setattr(DenseSolver, "is_slow", True)
    monkeypatch.setattr("bayesgp.inference.methods.sample_surrogate", lambda *arguments: None)
    monkeypatch.setattr(DurationNotice, "before_fallback", lambda self, of: heard.append(of))
    assert fit(bg.GP(*base)).attrs["sampler"] == "metropolis" and len(heard) == 1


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
