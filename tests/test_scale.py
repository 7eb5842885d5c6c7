"""Choosing a solver, its check on itself, and the rest of the package on top of each."""

import json
from collections import Counter
from dataclasses import replace
from functools import partial, partialmethod

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.planning import accuracy, pilot
from bayesgp.planning.pilot import Pilot
from bayesgp.planning.plan import Attempt, Plan, refine
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.memory import Store
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.base import Unsuitable
from bayesgp.solvers.hilbert.solver import HilbertSolver
from bayesgp.solvers.state_space.solver import StateSpaceSolver
from bayesgp.solvers.tolerance import NEGLIGIBLE, Error
from bayesgp.solvers.vecchia.solver import VecchiaSolver
from bayesgp.trace.posterior import Posterior
from models import births
from tests import reference
from tests.helpers import fit, planned, problem, value


def simulated(rows, columns, noise=0.2):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (rows, columns))
    return X, np.sin(X).sum(axis=1) + noise * rng.normal(size=rows)


class Cauchy(bg.SE):
    def correlation(self, r):
        return 1 / (1 + r**2)


FIXED = {"amplitude": 1, "lengthscale": 2}


@pytest.mark.parametrize(
    ("rows", "columns", "kernel", "noise", "expected"),
    [
        (300, 1, bg.Matern32(**FIXED), 0.2, "dense"),
        (1_500, 2, bg.SE(**FIXED), 0.2, "dense"),
        (700, 1, bg.Matern32(**FIXED), 0.2, "state_space"),
        (5_000, 2, bg.SE(**FIXED), 0.2, "weight_space"),
        (5_000, 2, bg.Matern52(amplitude=1, lengthscale=4), 0.2, "weight_space"),
        (5_000, 2, bg.Matern12(**FIXED), 0.1, "vecchia"),
        (2_100, 8, bg.SE(amplitude=1, lengthscale=10), 0.2, "dense"),  # neighbours say too little
        (8_000, 8, bg.SE(amplitude=1, lengthscale=40), 0.2, "inducing"),
    ],
)
def test_auto_takes_the_cheapest_accurate_solver(rows, columns, kernel, noise, expected):
    assert planned(bg.GP(*simulated(rows, columns), kernel, noise=noise)).solver.name == expected


@pytest.mark.parametrize(
    ("solver", "columns", "kernel", "cause"),
    [
        ("state_space", 2, bg.Matern32(), "must measure one input"),
        ("state_space", 1, bg.Matern32() + bg.SE(), "SE has no state-space form"),
        ("state_space", 1, bg.Matern(), "needs ν fixed"),
        ("state_space", 1, bg.Periodic(period=2) * bg.Periodic(period=3), "at most one Periodic"),
        ("weight_space", 4, bg.SE(), "at most 3 inputs"),
        ("weight_space", 1, bg.Matern12(), "Matern12 is too rough"),
        ("weight_space", 1, bg.Periodic(period=2), "Periodic has no known spectral"),
        ("weight_space", 1, Cauchy(), "Cauchy has no known spectral"),
    ],
)
def test_a_solver_refuses_by_name_what_it_cannot_do(solver, columns, kernel, cause):
    with pytest.raises(ValueError, match=f"solver='{solver}'.*{cause}.*Use .*'vecchia'"):
        bg.GP(*simulated(50, columns), kernel, solver=solver)


def test_a_dense_fit_that_is_too_large_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"100,000 rows need 160.0 GB.*Use 'state_space'"):
        bg.GP(*simulated(100_000, 1), solver="dense")


def test_a_basis_that_is_too_large_is_refused_before_sampling():
    model = bg.GP(*simulated(50, 2), bg.SE(lengthscale=0.01), solver="weight_space")
    with pytest.raises(ValueError, match=r"need about [\d,]+ basis functions"):
        fit(model)


@pytest.mark.study
@pytest.mark.parametrize(
    ("solver", "kernel"),
    [
        ("state_space", bg.Matern52),
        ("weight_space", bg.SE),
        ("vecchia", bg.Matern12),
        ("inducing", bg.Matern52),
    ],
)
def test_the_posterior_is_that_of_the_exact_solver(solver, kernel):
    X, y = simulated(150, 1)
    ours, exact = (
        fit(bg.GP(X, y, kernel(), solver=s), predictive=False) for s in (solver, "dense")
    )
    assert ours.attrs["solver"] == solver
    for name in ("amplitude", "lengthscale", "noise"):
        a, b = (np.log(idata.posterior[name].values) for idata in (ours, exact))
        assert abs(a.mean() - b.mean()) < 4 * np.hypot(reference.mcse(a), reference.mcse(b))


def test_the_marginal_likelihood_is_sized_for_the_values_given():
    X, y = simulated(300, 1)
    model = bg.GP(X, y, bg.SE(), mean=0, solver="weight_space")
    for scale in (0.05, 3):
        expected = reference.log_marginal(sk.RBF(scale)(X) + 0.04 * np.eye(300), y)
        found = model.log_marginal_likelihood(amplitude=1, lengthscale=scale, noise=0.2)
        assert found == pytest.approx(expected, abs=0.01)


def test_a_basis_is_right_up_to_and_beyond_its_boundary():
    X, y = simulated(300, 1)
    model = bg.GP(X, y, bg.SE(**FIXED), mean=0, noise=0.2, solver="weight_space")
    idata, new = fit(model, "map"), np.linspace(-40, 50, 181)
    found = bg.predict(idata, new)
    mean, cov = reference.conditional(sk.RBF(2)(np.vstack([X, new[:, None]])), 0.04, y)
    sd = np.sqrt(np.diag(cov))
    assert np.abs((found.f_mean - mean) / sd).max() < 0.1  # what `check` calls negligible
    np.testing.assert_allclose(found.f_sd, sd, rtol=0.02)
    np.testing.assert_allclose(bg.predict(idata, new[:95]).f_mean, found.f_mean[:95], atol=1e-12)


def test_a_lean_basis_is_right_too():
    X, y = simulated(1_000, 2)
    kernel = bg.Matern52(amplitude=1, lengthscale=4)  # the strictest basis has 4,000 functions
    idata = fit(bg.GP(X, y, kernel, mean=0, noise=0.2, solver="weight_space"), "map")
    new = np.column_stack([np.linspace(-30, 40, 71), np.full(71, 5)])
    found = bg.predict(idata, new)
    mean, cov = reference.conditional(sk.Matern(4, nu=2.5)(np.vstack([X, new])), 0.04, y)
    sd = np.sqrt(np.diag(cov))
    assert np.hypot((found.f_mean - mean) / sd, np.sqrt(2) * np.log(found.f_sd / sd)).max() < 0.1


def with_ripples(rows, frequency):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, rows)
    return x, np.sin(x / 10) + 0.3 * np.sin(frequency * x) + 0.1 * rng.normal(size=rows)


def test_detail_that_scattered_rows_take_for_noise_is_found():
    idata = fit(bg.GP(*with_ripples(5_000, 16), bg.SE()), "map", predictive=False)
    # The other mode has noise 0.235. The sd of this estimate is about 1.1%.
    assert value(idata, "noise") == pytest.approx(0.1, rel=0.045)


def test_initial_values_are_climbed_from_with_all_the_rows(monkeypatch):
    monkeypatch.setattr(pilot, "_MISSED_DETAIL_SHARE", 0)
    model = bg.GP(*with_ripples(5_000, 16), bg.SE())
    idata = fit(model, "map", predictive=False, initvals={"lengthscale": 0.15, "noise": 0.1})
    assert value(idata, "noise") == pytest.approx(0.1, rel=0.045)


def test_inducing_points_that_suit_a_smoother_function_are_found_out():
    model = bg.GP(*simulated(4_100, 1), bg.SE(), solver="inducing")
    marginal = Plan.first(problem(model), np.array([[1, 30, 0.2]])).marginal
    rougher = np.array([[1, 0.1, 0.2], [1.1, 0.11, 0.2]])
    assert accuracy.measure(marginal, rougher, partial(Workers, None, False)).misleads


def test_prior_draws_need_no_inducing_points():
    X, y = simulated(2_001, 1)
    model = bg.GP(X, y, bg.SE(**FIXED), mean=0, noise=0.1, solver="inducing")
    f = bg.sample_prior(model, draws=2, random_seed=0).prior["f"].values.reshape(2, -1)
    assert 0 < np.abs(np.diff(f[:, X[:, 0].argsort()])).max() < 0.2


def test_a_hopeless_solver_is_not_refined_for_ever():
    model, thetas, tried = bg.GP(*simulated(500, 2), solver="vecchia"), np.ones((1, 4)), []

    def always_misleads(marginal):
        tried.append(marginal.solver.settings["predictors"])
        return Attempt(None, thetas, Error(2.0, 0.6))

    refine(Plan.first(problem(model), thetas), always_misleads)
    assert tried == sorted(set(tried)) and 1 < len(tried) < 5


@pytest.mark.parametrize(("share", "expected"), [(0.9, "inducing"), (1.1, "dense")])
def test_an_approximation_is_refined_while_an_accurate_one_would_be_the_cheaper(share, expected):
    model = bg.GP(*simulated(4_000, 8), bg.SE(amplitude=1, lengthscale=40), noise=0.2)
    plan = Plan.first(problem(model), thetas := np.empty((1, 0)))
    [dense] = (solver for solver in plan.contenders if solver.name == "dense")
    assert plan.solver.name == "inducing"
    error = Error(0.0, NEGLIGIBLE.predictions * share * dense.cost / (4 * plan.solver.cost))
    others = tuple(solver for solver in plan.problem.candidates if solver.name != "vecchia")
    plan = replace(plan, problem=replace(plan.problem, candidates=others))
    assert plan.knowing(error).refined(thetas, error).solver.name == expected


def start_coarse(monkeypatch, solver_class, **settings):
    """Make these the settings that the solver starts from."""
    monkeypatch.setattr(solver_class, "__init__", partialmethod(solver_class.__init__, **settings))


def test_neighbours_are_not_refined_beyond_the_rows():
    x = np.linspace(1, 9, 30)
    solver = problem(bg.GP(x, np.sin(x), bg.Matern52(), solver="vecchia")).candidates[0]
    with pytest.raises(Unsuitable, match="too many neighbours"):
        solver.refined(Error(hyperparameters=0.0, predictions=9.0))


def test_accuracy_is_not_measured_where_a_warp_is_undefined():
    x = np.geomspace(0.01, 10, 150)
    y = np.sin(np.log(x)) + np.random.default_rng(0).normal(0, 0.1, len(x))
    kernel = bg.Matern52(amplitude=1, lengthscale=1).warped("log")
    ours, exact = (fit(bg.GP(x, y, kernel, noise=0.1, solver=s)) for s in ("vecchia", "dense"))
    assert bg.check(ours).findings["approximation"].verdict == "ok"
    ours, exact = (bg.predict(idata, [0.02, 5.0]) for idata in (ours, exact))
    np.testing.assert_allclose((ours.f_mean - exact.f_mean) / exact.f_sd, 0, atol=0.1)


def test_a_coarse_setting_is_found_out_and_refined(monkeypatch):
    start_coarse(monkeypatch, HilbertSolver, fineness=0.4)
    idata = fit(bg.GP(*simulated(300, 1), bg.SE(), solver="weight_space"), "map")
    assert json.loads(idata.attrs["solver_settings"])["fineness"] > 0.5
    assert bg.check(idata).findings["approximation"].verdict == "ok"


def test_an_error_that_appears_only_in_the_fit_brings_a_refit(monkeypatch):
    model, far_too_smooth = (
        bg.GP(*simulated(300, 1), bg.SE(), solver="weight_space"),
        np.array([[1, 6, 1.0]]),
    )
    misled = Plan.first(problem(model), far_too_smooth)
    monkeypatch.setattr("bayesgp.fitting.fit.pilot_fit", lambda *_: Pilot(misled, far_too_smooth))
    idata = fit(model, "map")
    assert json.loads(idata.attrs["solver_settings"])["fineness"] > 1
    assert bg.check(idata).findings["approximation"].verdict == "ok"


def test_an_error_that_cannot_be_removed_warns_and_fails(monkeypatch):
    monkeypatch.setattr("bayesgp.planning.plan._MISLEADING_ERROR_SECONDS", 0)
    start_coarse(monkeypatch, VecchiaSolver, neighbours=4, predictors=4)
    model = bg.GP(*simulated(600, 2), bg.SE(), solver="vecchia")
    with pytest.warns(bg.FitWarning, match="vecchia solver used 4 neighbours"):
        idata = fit(model, "map")
    assert not bg.check(idata).findings["approximation"].ok


@pytest.mark.study
def test_detail_that_the_basis_cannot_show_is_noted():
    X, y = simulated(3_000, 1)
    model = bg.GP(X, y + 0.2 * np.sin(200 * X[:, 0]), bg.SE(**FIXED), solver="weight_space")
    finding = bg.check(idata := fit(model, "map")).findings["approximation"]
    assert finding.verdict == "note" and "detail finer than the basis" in finding.message
    measured = json.loads(idata.attrs["approximation"]) | {"predictions": 0.15}
    idata.attrs["approximation"] = json.dumps(measured)
    assert "detail finer" in bg.check(idata).findings["approximation"].message


def test_a_sharp_cycle_gets_more_harmonics():
    x = np.arange(700.0)
    kernel = bg.Periodic(period=350, amplitude=1, lengthscale=0.05)
    K = sk.ExpSineSquared(0.05, 350)(x[:, None]) + 0.01 * np.eye(700)
    y = np.random.default_rng(0).multivariate_normal(np.zeros(700), K, method="cholesky")
    idata = fit(bg.GP(x, y, kernel, mean=0, noise=0.1, solver="state_space"), "map")
    assert json.loads(idata.attrs["solver_settings"])["harmonics"] > 48
    assert idata.sample_stats.lp.item() == pytest.approx(reference.log_marginal(K, y), abs=0.25)


@pytest.mark.parametrize("solver", ["state_space", "weight_space", "vecchia", "inducing"])
def test_units_and_saving_do_not_change_the_answer(solver, tmp_path):
    X, y = simulated(200, 1)
    plain, moved = (
        fit(bg.GP(x, y, bg.Matern32(), solver=solver), "map", predictive=False)
        for x, y in [(X, y), (1e9 + 1e6 * X, 5 + 1e-4 * y)]
    )
    # The optimiser stops within 0.15 sd of the peak, and no sd here is above 40%.
    assert value(moved, "lengthscale") == pytest.approx(1e6 * value(plain, "lengthscale"), rel=0.06)
    assert value(moved, "noise") == pytest.approx(1e-4 * value(plain, "noise"), rel=0.06)
    bg.save(plain, tmp_path / "trace.nc")
    assert bg.predict(bg.load(tmp_path / "trace.nc"), [3, 12]).identical(bg.predict(plain, [3, 12]))


def test_pymc_draws_from_a_model_on_a_fast_solver():
    X, y = simulated(100, 1)
    with bg.GP(
        X, y, bg.Matern32(**FIXED), mean=3, noise=0.2, solver="state_space"
    ).pymc_model as model:
        drawn = pm.draw(model["y"], 100, mode="FAST_COMPILE", random_seed=1)
    root = np.linalg.cholesky(sk.Matern(2, nu=1.5)(X) + 0.04 * np.eye(100))
    assert stats.kstest(np.linalg.solve(root, drawn.T - 3).ravel(), "norm").pvalue > 1e-3


@pytest.mark.study
def test_everything_works_above_ten_thousand_rows(tmp_path):
    X, y = simulated(12_000, 1)
    table = pd.DataFrame({"when": pd.Timestamp("2020") + pd.to_timedelta(X[:, 0], "D")})
    smooth, rough = (
        fit(bg.GP(table, y, kernel), "laplace", draws=25) for kernel in (bg.SE(), bg.Matern12())
    )
    assert (smooth.attrs["solver"], rough.attrs["solver"]) == ("weight_space", "state_space")
    assert smooth.log_likelihood.y.shape == (4, 25, 10_000)
    with pytest.warns(bg.FitWarning, match="10,000 of the 12,000 rows"):
        assert bg.compare({"rough": rough, "smooth": smooth}).index[0] == "smooth"
    bg.write_report(rough, tmp_path / "report.html")
    assert "state_space solver is exact" in (tmp_path / "report.html").read_text()


@pytest.mark.study
def test_the_births_model_finds_the_weekend(public_data):
    table = pd.read_csv(public_data / "births_usa_1969_1988.csv", parse_dates=["date"])
    model = births.build(table)
    assert planned(model).solver.name == "state_space"
    theta = np.array([[600, 800, 1000, 4e5, 1000, 4e4, 300]])
    of = quantity_of(problem(model).process, "weekly")
    [weekly], _ = planned(model).condition(theta).moments(problem(model).likelihood.data.X, of)
    found, raw = (
        pd.Series(v).groupby(table.date.dt.day_of_week).mean() for v in (weekly, table.births)
    )
    # Each mean is of a thousand days whose noise is about 300.
    np.testing.assert_allclose(found - found.mean(), raw - raw.mean(), atol=30)


def test_wrong_components_are_found_out_though_their_sum_is_right():
    kernel = bg.SE(**FIXED) + bg.Matern12(amplitude=0.3, lengthscale=0.05)
    model = bg.GP(*simulated(800, 1, noise=0.02), kernel, noise=0.02, solver="vecchia")
    # With the first 100 predictors, f is off by 0.01 of its sd, but a term by 0.2 of its own.
    idata = fit(model, "map")
    assert json.loads(idata.attrs["solver_settings"])["predictors"] > 100
    assert bg.check(idata).findings["approximation"].verdict == "ok"


def test_the_check_looks_into_gaps_and_beyond_the_data():
    x = np.delete(np.linspace(0, 10, 100), range(30, 70))
    [solver] = problem(bg.GP(x, np.sin(x), solver="vecchia")).candidates
    probes = accuracy.probes(solver, solver.probed_margin, np.ones((1, 3)))
    assert all(np.histogram(probes, [-1, -0.1, 4.5, 5.5, 10.1, 11])[0])


def test_a_basis_keeps_the_variance_of_a_rough_derivative():
    X, y = simulated(200, 1)
    ours, exact = (
        bg.predict(fit(model, "map"), [3, 7], derivative=True).f_sd
        for solver in ("weight_space", "dense")
        for model in [bg.GP(X, y, bg.Matern(nu=1.2, **FIXED), noise=0.2, solver=solver)]
    )
    np.testing.assert_allclose(ours, exact, rtol=0.01)


def test_the_filter_is_as_accurate_before_precise_data_as_after():
    t, kernel = np.linspace(0, 10, 1_000), bg.Matern52(amplitude=1, lengthscale=5)
    idata = fit(bg.GP(t, np.sin(t), kernel, mean=0, noise=0, solver="state_space"), "map")
    joint = sk.Matern(5, nu=2.5)(np.append(t, 10.1)[:, None])
    _, [[variance]] = reference.conditional(joint, 1e-10, np.sin(t))
    np.testing.assert_allclose(bg.predict(idata, [-0.1, 10.1]).f_sd, np.sqrt(variance), rtol=1e-3)


def test_a_cycle_too_sharp_for_the_series_goes_to_the_dense_solver():
    x, kernel = np.linspace(0, 7, 650), bg.Periodic(amplitude=1, period=1.013, lengthscale=0.01)
    model = bg.GP(x, np.sin(x), kernel, mean=0, noise=0.1)
    assert fit(model, "map").attrs["solver"] == "dense"
    f = bg.sample_prior(model, draws=1_000, random_seed=1).prior.f[..., 0]
    assert f.std() == pytest.approx(1, abs=4 / np.sqrt(2_000))


@pytest.mark.parametrize("solver", ["state_space", "weight_space", "vecchia", "inducing"])
def test_one_row(solver):
    model = bg.GP([0.0], [1.0], bg.Matern52(**FIXED), mean=0, noise=1, solver=solver)
    assert bg.predict(fit(model, "map"), [0.0]).f_mean.item() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")  # the run is short
def test_a_fit_filters_once_for_each_setting_and_remembering_changes_nothing(monkeypatch):
    model, seen = bg.GP(*simulated(100, 1), solver="state_space"), []
    real = StateSpaceSolver.quadratic_forms

    def watched(solver, instances):
        seen.extend(tuple(instance.theta) for instance in instances)
        return real(solver, instances)

    monkeypatch.setattr(StateSpaceSolver, "quadratic_forms", watched)
    idata = fit(model, draws=100, tune=50)
    draws, times = set(map(tuple, Posterior.of(idata).thetas)), Counter(seen)
    assert {times[theta] for theta in draws} == {1}
    monkeypatch.setattr(Store, "put", lambda *_: None)
    assert fit(model, draws=100, tune=50).identical(idata)
