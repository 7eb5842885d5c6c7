"""The sampler against exact answers, on the posteriors that are apt to fool it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.inference.budget import Budget
from bayesgp.inference.density import Density
from bayesgp.inference.methods import infer
from bayesgp.inference.metropolis import chains
from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from bayesgp.inference.metropolis.proposal import Sample
from bayesgp.inference.model_density import ModelDensity
from bayesgp.inference.optimiser import precision_along
from bayesgp.inference.result import LEAST_ESS, Draws, Mixing
from bayesgp.inference.search import Hints, find_modes
from bayesgp.inference.strategy import Options, Strategy
from bayesgp.inference.surrogate import density as surrogates
from bayesgp.inference.surrogate.interpolant import Interpolant
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.dense import DenseSolver
from tests import reference
from tests.helpers import fit

LOG_NORMALS = [(0, 1), (0, 1.5), (-1.5, 1.2)]
TAILS = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99]


def two_modes():
    """A wiggle on a slow wave: either signal with little noise, or noise (R&W figure 5.5)."""
    rng = np.random.default_rng(3)
    x = np.sort(rng.uniform(-7, 7, 26))
    return x, np.sin(x / 2.5) + 0.37 * np.sin(3.2 * x) + 0.06 * rng.normal(size=26)


def ridge():
    """Nearly a line: only the ratio of amplitude to lengthscale is known."""
    x = np.linspace(-1, 1, 25)
    return x, 0.8 * x + 0.03 * np.random.default_rng(0).normal(size=25)


def skewed():
    """Noise below the data's resolution: its posterior has a wall and a long tail."""
    x = np.linspace(0, 8, 9)
    return x, np.sin(x)


def few_rows(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, rng.integers(10, 16)))
    return x, np.sin(x * rng.uniform(0.4, 2)) + rng.uniform(0.05, 0.5) * rng.normal(size=len(x))


def model_and_grid(x, y):
    a, scale, noise = (pm.LogNormal.dist(*prior) for prior in LOG_NORMALS)
    model = bg.GP(x, y, bg.SE(amplitude=a, lengthscale=scale), mean=0, noise=noise)
    priors = [stats.lognorm(sd, 0, np.exp(mu)) for mu, sd in LOG_NORMALS]
    return model, reference.Grid(reference.se, x, y, priors, cells=200)


def errors_against(grid, idata):
    """In Monte Carlo errors, of the mass below each of several cuts through each parameter."""
    for name in grid.names:
        draws = idata.posterior[name].values
        for cut, mass in zip(*grid.cuts(name, TAILS), strict=True):
            yield reference.share_error(draws < cut, mass, draws)


@pytest.mark.parametrize(
    "data",
    [two_modes(), ridge(), skewed(), *map(few_rows, range(5))],
    ids=["two modes", "ridge", "skewed", *(f"few rows {k}" for k in range(5))],
)
def test_matches_grid_quadrature_into_the_tails(data):
    model, grid = model_and_grid(*data)
    for seed in range(3):
        idata = fit(model, random_seed=seed, predictive=False)
        assert idata.attrs["sampler"] == "metropolis"
        assert max(errors_against(grid, idata)) < 4.5  # 500 comparisons: a 0.3% chance in all


@pytest.mark.study
def test_matches_grid_quadrature_on_fifty_small_data_sets():
    errors = []
    for seed in range(100, 150):
        model, grid = model_and_grid(*few_rows(seed))
        errors += errors_against(grid, fit(model, random_seed=seed, predictive=False))
    print(f"{len(errors)} errors: rms {np.sqrt(np.mean(np.square(errors))):.2f}, {max(errors) = }")
    assert max(errors) < 4.5 and np.mean(np.square(errors)) < 1 + 4 * np.sqrt(2 / 150)


def test_each_mode_gets_its_mass_and_other_methods_say_that_they_cannot():
    model, grid = model_and_grid(*two_modes())
    idata = fit(model, predictive=False)
    modes = json.loads(idata.attrs["modes"])[:2]
    short, long = sorted(modes, key=lambda mode: mode["values"]["lengthscale"])
    assert long["values"]["noise"] > 2 * short["values"]["noise"]

    between = np.sqrt(short["values"]["lengthscale"] * long["values"]["lengthscale"])
    cut = np.searchsorted(grid.edges[1], between)
    mass, draws = grid.mass[:, :cut].sum(), idata.posterior.lengthscale.values
    assert 0.2 < mass < 0.8
    assert reference.share_error(draws < grid.edges[1][cut], mass, draws) < 4
    with pytest.warns(bg.FitWarning, match="several modes"):
        fit(model, "laplace", predictive=False)


def test_two_identical_terms_share_their_roles_equally():
    rng, x = np.random.default_rng(0), np.linspace(0, 50, 80)
    y = 10 * np.sin(x / 8) + np.sin(1.5 * x) + 0.1 * rng.normal(size=80)
    posterior = fit(bg.GP(x, y, bg.SE() + bg.SE()), predictive=False).posterior
    first_is_longer = (posterior.se1_lengthscale > posterior.se2_lengthscale).values
    assert abs(first_is_longer.mean() - 0.5) < 4 * reference.mcse(first_is_longer)


def sample(model, seconds=0.0, **options):
    """As if an evaluation took so many seconds."""
    density = ModelDensity(model, batch=500, is_costly=seconds > 0)
    strategy = Strategy.choose(Options(**options), density.size, Budget(seconds))
    with Workers() as workers:
        draws, _, _ = infer(density, strategy, Hints(), np.random.default_rng(0), workers)
    return draws, density.constrain(draws.points.reshape(-1, density.size)).reshape(
        draws.points.shape
    )


def test_any_pymc_model_is_sampled_rightly():
    with pm.Model() as model:
        centre = pm.Normal("centre", 0, 2)
        level = pm.Normal("level", centre, 1)
        pm.Normal("seen", level, 1, observed=pm.Data("data", 3.0))
        pm.Binomial("heads", 10, pm.Beta("chance", 1, 1), observed=0)
    _, values = sample(model)
    for draws, mean in zip(np.moveaxis(values, -1, 0), [2, 2.5, 1 / 12], strict=True):
        assert abs(draws.mean() - mean) < 4 * reference.mcse(draws)


def test_the_proposal_covers_the_thin_ridge_on_which_one_term_stands_in_for_another():
    """Only a²/ℓ + noise² is known, as when a rough term can pass for noise."""
    centres, sds = np.array([-1.0, 0, -1]), np.array([1.0, 1.5, 1.5])
    with pm.Model() as model:
        a, length, noise = (pm.LogNormal(f"v{k}", centres[k], sds[k]) for k in range(3))
        pm.Normal("seen", pm.math.log(a**2 / length + noise**2), 0.1, observed=0.0)
    density, rng = ModelDensity(model, batch=500), np.random.default_rng(0)
    with Workers() as workers:
        modes = find_modes(density, Hints(), rng, workers)
        adaptation = ProposalAdaptation(density, modes[:1], workers)
        # Exact draws, by rejection from the prior. The share that is kept gives the evidence.
        points = rng.normal(centres, sds, (200_000, 3))
        misses = np.logaddexp(2 * points[:, 0] - points[:, 1], 2 * points[:, 2]) / 0.1
        is_kept = rng.random(len(points)) < np.exp(-(misses**2) / 2)
        exact = Sample(points[is_kept], *density.evaluate(points[is_kept], workers))
    log_evidence = np.log(is_kept.mean() / (0.1 * np.sqrt(2 * np.pi)))
    weights = np.exp(adaptation.log_weights(exact) - log_evidence)
    # The mode has much noise. Even before adaptation, chains move freely where there is little.
    assert modes[0].point[2] > -0.5
    assert np.median(weights[exact.points[:, 2] < -2]) < 10


def test_a_wall_of_the_support_is_not_taken_for_curvature():
    with pm.Model() as model:
        x = pm.Normal("x", 0, [0.5, 0.25])
        pm.Potential("wall", pm.math.switch(x[0] > 1, -np.inf, 0))
    precision = precision_along(ModelDensity(model), np.array([1.0, 0.3]), np.eye(2))
    np.testing.assert_allclose(precision, np.diag([1, 16]))


def test_the_proposals_density_is_that_of_its_draws(base):
    density, rng = ModelDensity(bg.GP(*base).pymc_model, batch=500), np.random.default_rng(0)
    with Workers() as workers:
        modes = find_modes(density, Hints(), rng, workers)
        adaptation = ProposalAdaptation(density, modes, workers)
        adaptation.propose(500, rng, None)
        adaptation.refit(2, rng)
        drawn, _ = adaptation.propose(40_000, rng, None)
    # Any normalised density with lighter tails, over the proposal's, averages 1.
    proposal = adaptation.mixture
    largest = proposal.shares.argmax()
    centre, scale = proposal.centres[largest], proposal.scale_matrices[largest]
    stretched = [scale + 5 * np.outer(row, row) / row[k] for k, row in enumerate(scale)]
    for covariance in [scale / 4, scale, *stretched]:
        normal = stats.multivariate_normal(centre, covariance)
        ratio = np.exp(normal.logpdf(drawn.points) - proposal.log_density(*drawn[:2]))
        assert abs(ratio.mean() - 1) < 4 * ratio.std() / np.sqrt(40_000) < 0.2


@pytest.mark.parametrize("misleading", [False, True])
def test_a_filtered_proposal_is_exact_even_if_its_surrogate_is_wrong(misleading, monkeypatch):
    """Poisson counts of 0 to 5 give Gamma posteriors, skewed on the log scale."""
    built = []

    def interpolant(knots, *place):
        built.append(len(knots.points))
        tilt = misleading * 2 * knots.points[:, 0]
        return Interpolant(knots._replace(values=knots.values + tilt), *place)

    monkeypatch.setattr(surrogates, "Interpolant", interpolant)
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 2, 1, shape=6), observed=np.arange(6))
    draws, values = sample(model, seconds=0.01, method="metropolis", draws=4_000)
    assert built and (misleading or draws.stats["acceptance_rate"].mean() > 0.75)
    for count, rates in enumerate(np.moveaxis(values, -1, 0)):
        for mass, cut in zip(TAILS, stats.gamma(2 + count, scale=0.5).ppf(TAILS), strict=True):
            assert reference.share_error(rates < cut, mass, rates) < 4


def test_a_draw_is_never_expected_to_take_under_one_step():
    """From a handful of points, chance often puts the estimated acceptance far above 1."""
    with pm.Model() as model:
        pm.Normal("z")
    density, rng, estimates = ModelDensity(model, batch=8), np.random.default_rng(0), []
    with Workers() as workers:
        modes = find_modes(density, Hints(), rng, workers)
        for _ in range(100):
            adaptation = ProposalAdaptation(density, modes, workers)
            adaptation.propose(4, rng, "")
            for _ in range(2):
                adaptation.refit(0, rng)
                estimates.append(adaptation.steps_per_draw)
    assert 1 - 1e-9 < min(estimates) < 1.1


def test_many_parameters_go_to_hamiltonian_paths():
    with pm.Model() as model:
        pm.Normal("z", np.arange(30.0), 1)
    draws, values = sample(model, draws=200, tune=200)
    assert (draws.sampler, draws.diagnostics.handover) == ("hmc", "many parameters")
    assert (
        max(abs(values[..., k].mean() - k) / reference.mcse(values[..., k]) for k in range(30))
        < 4.5
    )


def test_an_error_inside_nuts_reaches_the_caller(base, monkeypatch):
    real = Density.value_and_gradient

    def failing(density, point):
        if threading.current_thread().name.startswith(("Main", "bayesgp")):
            return real(density, point)
        raise MemoryError("no room")

    monkeypatch.setattr(Density, "value_and_gradient", failing)
    with pytest.raises(MemoryError, match="no room"):
        fit(bg.GP(*base), "nuts", draws=20, tune=20)


@pytest.mark.study
def test_a_posterior_that_no_proposal_fits_goes_to_nuts():
    with pm.Model() as model:  # a thin shell: no small mixture of ellipsoids covers it
        z = pm.Normal("z", 1, 3, shape=12)  # off centre, so that the shell has just one mode
        pm.Normal("radius", pm.math.sqrt((z**2).sum()), 0.05, observed=10)
    draws, values = sample(model, draws=150, tune=150)
    assert draws.sampler == "nuts" and draws.diagnostics.handover != "many parameters"
    radius = np.linalg.norm(values, axis=-1)
    assert abs(radius.mean() - 10) < 4 * reference.mcse(radius)


def report_ess(monkeypatch, *sizes):
    """Make the sampler measure these effective sample sizes in turn. Asking for more fails."""
    reports = iter(Mixing(rhat=np.ones(1), ess=np.array([size])) for size in sizes)
    scripted = cached_property(lambda draws: next(reports))
    scripted.__set_name__(Draws, "_mixing")
    monkeypatch.setattr(Draws, "_mixing", scripted)


def test_a_run_that_is_a_little_short_goes_on_and_wastes_nothing(base, monkeypatch):
    tune = 300
    report_ess(monkeypatch, 2 * LEAST_ESS)
    enough = fit(bg.GP(*base), tune=tune, predictive=False)
    report_ess(monkeypatch, LEAST_ESS / 1.2, 2 * LEAST_ESS)
    longer = fit(bg.GP(*base), tune=tune, predictive=False)

    (count, draws), thin = longer.posterior.noise.shape, longer.attrs["thin"]
    assert longer.attrs["sampler"] == "metropolis"
    assert thin == 2 * enough.attrs["thin"]  # the least whole factor that makes up for 1.2
    assert longer.attrs["evaluations"] == count * (tune + thin * draws)
    np.testing.assert_array_equal(
        longer.posterior.noise[:, : draws // 2], enough.posterior.noise[:, 1::2]
    )


def test_the_last_run_goes_on_while_that_is_cheaper_than_nuts(base, monkeypatch):
    report_ess(monkeypatch, *[LEAST_ESS / 3] * 3, 2 * LEAST_ESS)
    idata = fit(bg.GP(*base), predictive=False)
    assert (idata.attrs["sampler"], idata.attrs["thin"]) == ("metropolis", 4)


def test_a_run_that_meets_one_heavy_point_adapts_again_before_it_gives_up(base, monkeypatch):
    """Such a point makes the next estimate hopeless, though the new proposal covers it."""
    report_ess(monkeypatch, LEAST_ESS / 3, 2 * LEAST_ESS)
    refit = ProposalAdaptation.refit

    def misled(adaptation, most_patches, rng):
        refit(adaptation, most_patches, rng)
        adaptation.steps_per_draw *= 100 if most_patches == chains._PATCHES_AFTER_RUN else 1

    monkeypatch.setattr(ProposalAdaptation, "refit", misled)
    assert fit(bg.GP(*base), predictive=False).attrs["sampler"] == "metropolis"


def test_three_runs_that_are_far_too_short_hand_over_to_paths_and_then_nuts(base, monkeypatch):
    report_ess(monkeypatch, 1, 1, 1, 1)
    monkeypatch.setattr("bayesgp.inference.result.LEAST_ESS", 10 * LEAST_ESS)
    with pytest.warns(bg.FitWarning):
        idata = fit(bg.GP(*base), draws=30, tune=30, predictive=False)
    assert (idata.attrs["sampler"], idata.attrs["handover"]) == ("nuts", "slow mixing")


def test_repeated_draws_are_conditioned_on_once(base, monkeypatch):
    model, sizes = bg.GP(*base), []
    idata = fit(model, predictive=False)
    real = DenseSolver.condition
    monkeypatch.setattr(
        DenseSolver, "condition", lambda s, t, *a: (sizes.append(len(t)), real(s, t, *a))[1]
    )
    bg.predict(idata, [1.0], draws="all")
    assert sum(sizes) == len(np.unique(idata.posterior.noise)) < 4000


def test_a_fit_compiles_nothing_and_threads_do_not_change_the_draws(tmp_path):
    script = """
import numpy as np, bayesgp as bg
x = np.random.default_rng(0).normal(size=(400, 2))
model = bg.GP(x, np.sin(x).sum(axis=1) + np.cos(50 * x[:, 0]) / 5)
one, two = (bg.fit(model, draws=50, tune=50, random_seed=1, cores=cores) for cores in (1, 2))
assert one.identical(two)
bg.predict(one, x[:3])
"""
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | flags, check=True, capture_output=True
    )
    assert [path for path in tmp_path.rglob("*") if path.suffix in (".so", ".nbc", ".nbi")] == []


@pytest.mark.parametrize(("method", "stage"), [("mcmc", "Sampling"), ("nuts", "Sampling (NUTS)")])
def test_ctrl_c_raises_and_leaves_nothing_running(method, stage):
    script = f"""
import os, signal, threading, numpy as np, bayesgp as bg
from bayesgp.runtime.workers import Workers
signal.signal(signal.SIGINT, signal.default_int_handler)
real = Workers.stage
Workers.stage = lambda self, title, total: (print(title, flush=True), real(self, title, total))[1]
x = np.random.default_rng(0).normal(size=200)
try:
    bg.fit(bg.GP(x, np.sin(x) + np.cos(500 * x)), "{method}", draws=200_000, progressbar=False)
except KeyboardInterrupt:
    print("interrupted with", threading.active_count())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as run:
        assert f"{stage}\n" in iter(run.stdout.readline, "")
        time.sleep(0.5)
        run.send_signal(signal.SIGINT)
        assert run.stdout.read().endswith("interrupted with 1\n")


def summaries(draws, guide):
    """Values whose means are the centre, the spread of the bulk, and the mass beyond the bulk.

    A plain variance will not do. Mauna Loa's noise has a thin tail, ten sds long, and a run that
    has not been there cannot know that variance's Monte Carlo error.
    """
    bulk = np.clip(draws, *np.quantile(guide, [0.02, 0.98]))
    return draws, (bulk - guide.mean()) ** 2, 1.0 * (bulk != draws)


@pytest.mark.parametrize(
    "name",
    [
        "motorcycle",
        *(pytest.param(n, marks=pytest.mark.study) for n in ["meuse", "concrete", "co2"]),
    ],
)
def test_agrees_with_nuts_on_real_data(public_data, name):
    if name == "co2":
        from models.mauna_loa import build

        model = build(pd.read_csv(public_data / "co2_monthly_1958_2003.csv", parse_dates=["date"]))
    elif name == "concrete":
        table = pd.read_csv(public_data / "uci_concrete.csv")
        table = table[np.random.default_rng(0).permutation(1030) < 515]
        model = bg.GP(table.iloc[:, :8], table.strength)
    elif name == "meuse":
        table = pd.read_csv(public_data / "meuse.csv")
        model = bg.GP(table[["x", "y"]], np.log(table.zinc), bg.Matern32(isotropic=True))
    else:
        model = bg.GP(*pd.read_csv(public_data / "mcycle.csv").to_numpy().T)
    ours = fit(model, predictive=False)
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):  # its errors count below
        theirs = fit(model, "nuts", draws=400, tune=200, chains=2, predictive=False)
    assert ours.attrs["sampler"] == "metropolis"
    for variable in ours.prior.data_vars:
        a, b = (
            np.log(trace.posterior[variable].values).reshape(*trace.posterior.noise.shape, -1)
            for trace in (ours, theirs)
        )
        for k in range(a.shape[-1]):
            for u, v in zip(*(summaries(d[..., k], a[..., k]) for d in (a, b)), strict=True):
                # Under agreement the two share a variance, which the longer run estimates better.
                error = np.hypot(reference.mcse(u), reference.mcse(v) * u.std() / v.std())
                assert abs(u.mean() - v.mean()) < 4 * error
