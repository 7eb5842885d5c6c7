"""The path of a small budget, forced on problems that are small enough to solve exactly."""

import json
from collections import Counter

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.inference.budget import Budget
from bayesgp.inference.methods import infer
from bayesgp.inference.model_density import ModelDensity
from bayesgp.inference.newton import newton
from bayesgp.inference.search import Hints, find_modes
from bayesgp.inference.strategy import Options, Strategy
from bayesgp.inference.surrogate import density, learning
from bayesgp.inference.surrogate.interpolant import Interpolant, Knots
from bayesgp.planning import pilot
from bayesgp.pymc_bridge.log_density import log_posterior
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.dense import DenseSolver
from bayesgp.solvers.inducing.solver import InducingSolver
from bayesgp.solvers.information import average_information
from tests import reference
from tests.helpers import fit, pretend_slow, problem, sized
from tests.inference.test_metropolis import model_and_grid, ridge, sample, two_modes


@pytest.fixture
def slow(monkeypatch):
    pretend_slow(monkeypatch)


@pytest.fixture
def work(monkeypatch):
    """Counts the dense solver's factorisations, and how many of them were for gradients."""
    counts, factorise, differentiate = Counter(), DenseSolver.factorise, DenseSolver.differentiate

    def counted(real, name, size):
        return lambda self, of, *rest: (counts.update({name: size(of)}), real(self, of, *rest))[1]

    monkeypatch.setattr(DenseSolver, "factorise", counted(factorise, "all", len))
    monkeypatch.setattr(DenseSolver, "differentiate", counted(differentiate, "gradients", bool))
    return counts


def table(rows, seed=0):
    """The last of four inputs does not matter."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 4))
    return X, X[:, 1] * np.sin(6 * X[:, 0]) + X[:, 2] + 0.1 * rng.normal(size=rows)


def wave():
    x = np.random.default_rng(0).uniform(0, 10, 80)
    return x, np.sin(x) + 0.2 * np.random.default_rng(1).normal(size=80)


def assert_close_to(draws, mean, sd):
    """Within a tenth of an sd and a tenth of the spread, beyond 4 Monte Carlo errors."""
    assert abs(draws.mean() - mean) < 0.1 * sd + 4 * reference.mcse(draws)
    assert abs(draws.std() - sd) < 0.1 * sd + 4 * reference.mcse((draws - mean) ** 2) / (2 * sd)


@pytest.mark.parametrize("data", [wave, ridge, two_modes])
def test_matches_grid_quadrature(slow, data):
    model, grid = model_and_grid(*data())
    idata = fit(model, predictive=False)
    assert idata.attrs["surrogate_error"] < 0.2 and idata.attrs["evaluations"] < 200
    for k, name in enumerate(grid.names):
        mass, logs = grid.mass.sum(axis=tuple({0, 1, 2} - {k})), np.log(grid.axes[k])
        sd = np.sqrt(mass @ (logs - mass @ logs) ** 2)
        assert_close_to(np.log(idata.posterior[name].values), mass @ logs, sd)


def test_a_table_matches_the_exact_run_for_a_few_hundred_values(work, monkeypatch):
    model = bg.GP(*table(150), mean="linear")
    exact, exact_work = fit(model, "metropolis"), work.copy()
    work.clear()
    monkeypatch.setattr(Budget, "evaluations", 300)
    idata = fit(model)
    sampling_work, exact_sampling = (w["all"] - w["gradients"] for w in (work, exact_work))
    # The search's draws from the prior come on top of the budget.
    assert sampling_work < 150 + Budget.evaluations < exact_sampling / 10
    for name, draws in idata.posterior.items():
        scale = (lambda v: v) if name == "mean_weights" else np.log
        ours, theirs = (
            scale(v.values).reshape(4, 1000, -1) for v in (draws, exact.posterior[name])
        )
        for k in range(ours.shape[-1]):
            assert_close_to(ours[..., k], theirs[..., k].mean(), theirs[..., k].std())
    assert idata.log_likelihood.y.shape == (4, 25, 150)
    found, expected = bg.loo(idata), bg.loo(exact)
    # The score's Monte Carlo variance is about p_loo over the number of draws.
    assert abs(found.elpd - expected.elpd) < 4 * np.sqrt(2 * expected.p / 100)
    finding = bg.check(idata).findings["approximation"]
    assert finding.ok and "surrogate" in finding.message


def test_a_plateau_many_sds_from_a_narrow_peak_is_not_cut_off():
    """As for an input that barely matters: the likelihood falls on one side, and then is flat."""

    def log_likelihood(u):
        return -12 * (np.exp(-u) - 0.55) ** 2

    with pm.Model() as model:
        pm.Normal("other", shape=2)
        pm.Potential("seen", log_likelihood(pm.Normal("u", 2, 3)))
    draws, values = sample(model, seconds=0.01)
    grid = np.linspace(-3, 20, 10_000)
    mass = special.softmax(log_likelihood(grid) + stats.norm.logpdf(grid, 2, 3))
    assert draws.diagnostics.surrogate_error < 0.2
    assert_close_to(values[..., 2], mass @ grid, np.sqrt(mass @ (grid - mass @ grid) ** 2))


def test_a_wrong_surrogate_is_replaced_or_else_reported(slow, monkeypatch, tmp_path):
    def tilted(knots, centre, root):
        right = Interpolant(knots, centre, root)
        right._linear = right._linear + 2 * np.eye(len(centre))[0]
        return right

    monkeypatch.setattr(density, "Interpolant", tilted)
    monkeypatch.setattr(learning, "_MOST_KNOTS", 30)
    model = bg.GP(*wave())
    assert "surrogate_error" not in fit(model).attrs

    monkeypatch.setattr(Budget, "is_worth", lambda *arguments: False)
    with pytest.warns(bg.FitWarning) as caught:
        bg.save(fit(model), tmp_path / "trace.nc")
    assert any('method="metropolis" samples the' in str(each.message) for each in caught)
    idata = bg.load(tmp_path / "trace.nc")
    assert idata.attrs["surrogate_error"] > 1
    assert not bg.check(idata).findings["approximation"].ok


@pytest.mark.parametrize("method", ["map", "laplace", "metropolis"])
def test_other_methods_use_the_likelihood_itself(slow, method):
    idata = fit(bg.GP(*wave()), method)
    assert "surrogate_error" not in idata.attrs
    assert np.isfinite(idata.posterior.mean_weights).all()


def test_priors_of_any_family_are_kept_exact(monkeypatch):
    model = bg.GP(*wave(), bg.SE(lengthscale=pm.Gamma.dist(40, 30)), noise=pm.Uniform.dist(0, 0.2))
    exact = fit(model, predictive=False).posterior
    monkeypatch.setattr(Budget, "evaluations", 300)
    idata = fit(model, predictive=False)
    assert "surrogate_error" in idata.attrs
    for name in ("lengthscale", "noise"):
        assert_close_to(idata.posterior[name].values, exact[name].values.mean(), exact[name].std())


def test_gradients_at_a_few_knots_give_a_skewed_likelihood():
    """Poisson counts, in the logs of their rates."""
    counts, rng = np.array([4.0, 10, 30]), np.random.default_rng(0)
    points, fresh = np.log(rng.gamma(counts, size=(2, 200, 3)))
    values = stats.poisson.logpmf(counts, np.exp([points, fresh])).sum(axis=-1)
    knots = Knots(points, values[0], values.max() - values[0], counts - np.exp(points))
    few = Knots(*(each[:12] for each in knots))
    found = Interpolant(few, np.log(counts), np.diag(counts**-0.5))(fresh)[:, 0]
    quadratic = -(counts * (fresh - np.log(counts)) ** 2).sum(axis=1) / 2
    assert np.std(found - values[1]) < 0.1 < np.std(quadratic - values[1])


def test_the_interpolants_gradient_is_that_of_its_values_near_and_far():
    counts, rng = np.array([2.0, 10, 30]), np.random.default_rng(0)
    points = np.log(rng.gamma(counts, size=(30, 3)))
    values = stats.poisson.logpmf(counts, np.exp(points)).sum(axis=1) + np.prod(points, axis=1)
    gradients = counts - np.exp(points) + np.prod(points, axis=1, keepdims=True) / points
    gradients[20:] = np.nan
    knots = Knots(points, values, values.max() - values, gradients)
    interpolant = Interpolant(knots, np.log(counts), np.diag(counts**-0.5))
    places = np.log(counts) + np.geomspace(0.05, 4, 40)[:, None] * rng.normal(size=(40, 3))
    expected = [interpolant(places + h) - interpolant(places - h) for h in 1e-5 * np.eye(3)]
    found = interpolant(places, with_gradients=True)[:, 1:]
    np.testing.assert_allclose(found, np.hstack(expected) / 2e-5, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_tilted", [False, True])
def test_many_parameters_follow_the_surrogates_gradient_and_stay_right(is_tilted, monkeypatch):
    """Poisson counts give Gamma posteriors. A tilt of a third of an sd must be found and undone."""

    def tilted(knots, centre, root):
        right = Interpolant(knots, centre, root)
        right._linear = right._linear + 0.35 * (np.arange(len(centre)) < 3)
        return right

    if is_tilted:
        monkeypatch.setattr(density, "Interpolant", tilted)
        monkeypatch.setattr(learning, "_MOST_KNOTS", 45)
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 2, 1, shape=27), observed=np.arange(27))
    draws, values = sample(model, seconds=0.001)
    assert draws.sampler == "hmc" and (draws.diagnostics.surrogate_error is None) == is_tilted
    assert draws.diagnostics.evaluations < 20_000  # NUTS takes 100,000 gradients
    for count, rates in enumerate(np.moveaxis(values, -1, 0)):
        exact = stats.gamma(2 + count, scale=0.5)
        assert_close_to(rates, exact.mean(), exact.std())


def test_a_peak_that_the_search_missed_is_climbed_once_the_surrogate_meets_it():
    with pm.Model() as model:
        u = pm.Normal("u", 0, 10, shape=2)
        low, high = (-((u - at) ** 2).sum() / 2 for at in (0, np.array([7.0, 0])))
        pm.Potential("peaks", pm.math.logaddexp(low, high + 12))
    exact, strategy = ModelDensity(model, batch=500), Strategy.choose(Options(), 2, Budget(0.01))
    with Workers() as workers:
        hints, rng = Hints(known=[np.zeros(2)]), np.random.default_rng(0)
        assert abs(find_modes(exact, hints, rng, workers)[0].point[0]) < 0.1
        draws, modes, _ = infer(exact, strategy, hints, rng, workers)
    assert modes[0].point[0] == pytest.approx(7 / 1.01, abs=0.1)
    assert_close_to(draws.points[..., 0], 7 / 1.01, 1.01**-0.5)


@pytest.mark.parametrize("solver", ["dense", "inducing"])
def test_the_average_information_is_that_of_its_formula(solver):
    (X, y), theta = table(40), np.array([1.3, 0.5, 0.9, 1.1, 3.0, 0.2])
    marginal = sized(bg.GP(X, y, mean_scale=1, solver=solver), theta[None])

    def covariance(t):
        return t[0] ** 2 * sk.Matern(t[1:5], nu=2.5)(X) + 1 + t[5] ** 2 * np.eye(40)

    thetas, inverse = np.vstack([theta, theta + 1e-5 * np.eye(6)]), np.linalg.inv(covariance(theta))
    changes = np.array([(covariance(t) - covariance(theta)) @ inverse @ y for t in thetas[1:]])
    found = average_information(marginal.solver, thetas, marginal.sites(thetas))
    np.testing.assert_allclose(found, changes @ inverse @ changes.T / 2, rtol=1e-3, atol=1e-14)


@pytest.mark.parametrize("has_information", [True, False])
def test_newton_carries_a_mode_to_more_rows_in_few_gradients(work, monkeypatch, has_information):
    monkeypatch.setattr(DenseSolver, "multiplies_cheaply", has_information)
    (X, y), rng = table(400), np.random.default_rng(0)
    few, many = (problem(bg.GP(X[:rows], y[:rows])) for rows in (80, 400))
    few, many = (log_posterior(each.declarations, each.unplanned) for each in (few, many))
    with Workers() as workers:
        start, expected = (find_modes(each, Hints(), rng, workers)[0] for each in (few, many))
        work.clear()
        mode = newton(many, start.point, np.ones(6), [], workers)
        assert work["gradients"] <= (12 if has_information else 50)
        assert newton(many, start.point, np.ones(6), [mode], workers) is None
    assert mode.converged and expected.distance(mode.point) < 0.3


def test_a_dense_fit_to_many_rows_starts_from_its_pilot(monkeypatch):
    sizes, real = Counter(), DenseSolver.differentiate
    monkeypatch.setattr(
        DenseSolver, "differentiate", lambda s, *c: (sizes.update([len(s.X)]), real(s, *c))[1]
    )
    idata = fit(bg.GP(*table(1_250)), "map", predictive=False)
    assert idata.attrs["optimizer_status"] == "converged" and sizes[1_250] <= 12
    [mode] = json.loads(idata.attrs["modes"])
    assert abs(mode["values"]["noise"] - 0.1) < 4 * 0.1 / np.sqrt(2 * 1_250)


@pytest.mark.parametrize(("inputs", "in_logs"), [(1, False), (2, False), (1, True)])
def test_detail_that_a_pilot_takes_for_noise_is_still_found(monkeypatch, inputs, in_logs):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(700, inputs))
    y = np.sin(4 * X[:, -1]) + 0.35 * np.sin(100 * X[:, -1]) + 0.35 * rng.normal(size=700)
    # Such a pilot sees only the slow wave, and so has a noise of 0.43.
    monkeypatch.setattr(
        pilot, "_modes_of_few_rows", lambda *_: np.r_[1, [0.5] * inputs, 0.43][None]
    )
    model = bg.GP(1e3 * np.exp(X), y, bg.Matern52().warped("log")) if in_logs else bg.GP(X, y)
    found = fit(model, "map", predictive=False).posterior
    assert abs(found.noise.item() - 0.35) < 4 * 0.35 / np.sqrt(2 * 700)


def test_no_costly_gradient_is_taken_twice_between_the_pilot_and_the_surrogate(slow, monkeypatch):
    seen, real = Counter(), InducingSolver.pullback

    def counted(solver, instance, *rest):
        seen[solver.settings["points"], instance.theta.tobytes()] += 1
        return real(solver, instance, *rest)

    monkeypatch.setattr(InducingSolver, "pullback", counted)
    idata = fit(bg.GP(*wave(), bg.SE(), solver="inducing"), predictive=False)
    assert idata.attrs["surrogate_error"] < 0.2 and max(seen.values()) == 1


def test_the_leave_one_out_terms_belong_to_their_own_draws():
    x, y = wave()
    idata = fit(bg.GP(x, y, bg.SE(), mean_scale=1))
    for draw in (0, 500, 999):
        own = idata.posterior.isel(chain=2, draw=draw)
        K = reference.se(x, x, float(own.amplitude), float(own.lengthscale)) + 1
        order = np.roll(np.arange(80), -1)  # row 0 comes last
        noise = float(own.noise) ** 2
        [mean], [[variance]] = reference.conditional(K[order][:, order], noise, y[1:])
        expected = stats.norm.logpdf(y[0], mean, np.sqrt(variance + noise))
        assert float(idata.log_likelihood.y[2, draw, 0]) == pytest.approx(expected, rel=1e-6)
