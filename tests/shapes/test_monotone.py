"""Constraints on the sign of f's slope, against samplers that reject what turns back."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp.sklearn import BayesGPRegressor
from tests import reference
from tests.helpers import fit, value
from validation import shapes

X, Y = shapes.small_case()
KERNEL = bg.SE(amplitude=1, lengthscale=3)
FIXED = {"kernel": KERNEL, "mean": 0, "noise": 0.25}


def share_that_turns(curves):
    turns = (np.maximum.accumulate(curves, axis=-1) - curves).max(axis=-1)
    return np.mean(turns > 0.02 * np.ptp(curves, axis=-1))


@pytest.mark.parametrize(("argument", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_given_theta_the_posterior_is_the_free_one_less_the_draws_that_turn_back(argument, sign):
    K = reference.se(both := np.append(X, shapes.GRID), both, 1, 3)
    cross = np.linalg.solve(K[:12, :12] + 0.25**2 * np.eye(12), K[:12, 12:]).T
    free = np.random.default_rng(0).multivariate_normal(
        cross @ Y, K[12:, 12:] - cross @ K[:12, 12:], 100_000, method="eigh"
    )
    kept = free[(np.diff(free) > 0).all(axis=1)]
    model = bg.GP(X, sign * Y, **FIXED, **{argument: 0})
    found = bg.predict(idata := fit(model), shapes.GRID)
    np.testing.assert_allclose((sign * found.f_mean - kept.mean(axis=0)) / found.f_sd, 0, atol=0.1)
    np.testing.assert_allclose(found.f_sd, kept.std(axis=0), rtol=0.1)
    drawn = bg.sample_functions(idata, shapes.GRID, random_seed=1).predictions.f.values[0]
    assert share_that_turns(sign * drawn) < 0.05 < 0.5 < share_that_turns(free)


def test_the_hyperparameters_are_those_of_an_exact_sampler():
    rng = np.random.default_rng(0)
    mean, sd, effective = shapes.by_rejection(X, Y, rng, settings=4_000, each=150)
    ours, *_ = shapes.our_moments(X, Y, 40, rng)
    assert (np.abs(ours - mean) / sd)[:3].max() < 4 * np.sqrt(1 / effective + 1 / 2_000) < 0.5


def test_a_sign_on_a_straight_line_truncates_its_coefficient():
    y = np.random.default_rng(0).normal(0, 0.25, 12)
    arguments = {"mean": "linear", "mean_scale": 1, "noise": 0.25}
    models = [bg.GP(X, y, bg.Constant(amplitude=1), **arguments, increasing=k) for k in (None, 0)]
    free, rising = (bg.predict(fit(model), [3.0], derivative=0) for model in models)
    mean, sd = free.f_mean.item(), free.f_sd.item()
    expected = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    assert rising.f_mean.item() == pytest.approx(expected.mean(), abs=0.05 * sd)
    assert rising.f_sd.item() == pytest.approx(expected.std(), rel=0.05)
    [gain] = np.diff([model.log_marginal_likelihood() for model in models])
    assert gain == pytest.approx(stats.norm.logcdf(mean / sd), abs=1e-4)


def test_draws_from_the_prior_rise_too():
    model = bg.GP(X, Y, bg.SE(), increasing=0)
    drawn = bg.sample_prior(model, shapes.GRID, draws=60, random_seed=1).prior
    assert share_that_turns(drawn.f.values[0]) < 0.1
    free = bg.sample_prior(bg.GP(X, Y, bg.SE()), draws=60, random_seed=1).prior
    assert (
        stats.mannwhitneyu(drawn.lengthscale[0], free.lengthscale[0], alternative="greater").pvalue
        < 1e-3
    )


def test_the_default_kernel_can_saturate_where_a_stationary_one_cannot():
    dose = np.repeat([0, 1, 2, 4, 8, 16, 32], 3)
    y = 8 / (1 + (dose / 3) ** 3) + np.random.default_rng(0).normal(0, 0.3, len(dose))
    fits = (fit(bg.GP(dose, y, kernel, decreasing=0), "map") for kernel in (None, bg.Matern52()))
    default, stationary = (value(idata, "noise") for idata in fits)
    assert default < 1.5 * 0.3 < stationary
    assert "Matern52(on='dose').warped()" in str(
        bg.from_formula("y ~ s(dose)", {"dose": dose, "y": y}, decreasing="dose")
    )


DILUTIONS = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300], 4)
RESPONSE = DILUTIONS / (DILUTIONS + 0.5) + np.random.default_rng(0).normal(0, 0.05, 36)


def test_a_dilution_series_rises_between_its_doses_too():
    idata, between = fit(bg.GP(DILUTIONS, RESPONSE, increasing=0)), np.geomspace(0.05, 300, 200)
    curves = bg.sample_functions(idata, between, random_seed=0).predictions.f.values[0]
    assert share_that_turns(curves) < 0.05
    # The curve is no further from the truth than three standard errors of one dose's mean.
    assert abs(curves.mean(axis=0) - between / (between + 0.5)).max() < 3 * 0.05 / np.sqrt(4)


def test_a_curve_that_slips_between_the_points_of_its_constraint_fails():
    model = bg.GP(DILUTIONS, RESPONSE, bg.Matern52(lengthscale=0.5), increasing=0)
    finding = bg.check(fit(model, "map")).findings["monotone"]
    assert finding.verdict == "fail" and "and so does their mean" in finding.remedy


def test_it_holds_at_every_level_and_between_the_rows_of_another_input():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.uniform(0, 10, 40), "age": rng.uniform(0, 10, 40)})
    table["site"] = np.resize(["a", "b"], 40)
    y = special.expit(table.dose - 5) + np.sin(table.age / 3) + rng.normal(0, 0.25, 40)
    kernel = bg.Group(amplitude=1, on="site") * bg.SE(lengthscale=[4, 5], on=["dose", "age"])
    lines = pd.MultiIndex.from_product([["a", "b"], [2.2, 5.1, 7.7], np.linspace(0.3, 9.6, 30)])
    grid, shares = lines.to_frame(index=False, name=["site", "age", "dose"]), []
    for increasing in (None, "dose"):
        idata = fit(bg.GP(table, y, kernel, noise=0.25, increasing=increasing), "map")
        drawn = bg.sample_functions(idata, grid, random_seed=1).predictions.f.values
        shares.append(share_that_turns(drawn.reshape(-1, 30)))
    assert shares[1] < 0.05 < 0.5 < shares[0]


@pytest.mark.parametrize(("argument", "is_ok"), [("increasing", True), ("decreasing", False)])
def test_check_says_when_the_data_contradict_it(argument, is_ok):
    finding = bg.check(fit(bg.GP(X, Y, KERNEL, **{argument: 0}), "map")).findings["monotone"]
    assert finding.ok == is_ok
    assert ("never clearly turns back" if is_ok else "y rises by") in finding.evidence


def test_the_estimator_takes_it():
    regressor = BayesGPRegressor(**FIXED, increasing=0, method="map", random_state=0)
    assert (np.diff(regressor.fit(X[:, None], Y).predict(shapes.GRID[:, None])) > 0).all()


TABLE = {"x": X, "y": Y, "g": ["a", "b"] * 6}


@pytest.mark.parametrize(
    ("formula", "arguments", "words"),
    [
        ("y ~ s(x)", {"increasing": "x", "decreasing": "x"}, "cannot both increase and decrease"),
        ("y ~ s(x) + g", {"increasing": "g"}, "'g' holds levels"),
        ("y ~ s(x, kernel='Matern12')", {"increasing": "x"}, "too rough .* Use a smoother kernel"),
        ("y ~ x", {"increasing": "x"}, "needs a smooth term"),
        ("y ~ s(x)", {"increasing": "x", "solver": "state_space"}, "'state_space' cannot serve"),
    ],
)
def test_what_cannot_work_is_refused_by_name(formula, arguments, words):
    with pytest.raises(ValueError, match=words):
        bg.from_formula(formula, TABLE, **arguments)


def test_a_direction_needs_a_column():
    with pytest.raises(TypeError, match="take the names of columns"):
        bg.from_formula("y ~ s(x)", TABLE, increasing=True)


def test_too_many_rows_for_the_dense_solver_are_refused_at_once():
    with pytest.raises(ValueError, match="at most 20,000 rows"):
        bg.GP(x := np.arange(30_000.0), np.sqrt(x), increasing=0)
