"""Effective samples per second, against pm.gp.Marginal under nutpie with the same priors."""

import tempfile

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from threadpoolctl import threadpool_limits

import bayesgp as bg
from bayesgp.parameters import default_priors
from bayesgp.parameters.default_priors import MEAN_WIDTH
from bayesgp.runtime.machine import available_cores
from benchmarks import common
from benchmarks.common import in_new_process, timed, verdict

#: A run that has mixed this well gives its ESS to within about a third.
LEAST_PEER_ESS, MOST_PEER_RHAT = 50, 1.05


def matern(columns, p):
    return p["amplitude"] ** 2 * pm.gp.cov.Matern52(columns, p["lengthscale"])


def book_kernel(columns, p):
    def se(name):
        return pm.gp.cov.ExpQuad(1, p[f"{name}_lengthscale"])

    cycle = pm.gp.cov.Periodic(1, period=1, ls=p["season_periodic_lengthscale"] / 2)
    irregular = pm.gp.cov.RatQuad(1, p["irregular_alpha"], p["irregular_lengthscale"])
    return (
        p["trend_amplitude"] ** 2 * se("trend")
        + p["season_amplitude"] ** 2 * se("season_se") * cycle
        + p["irregular_amplitude"] ** 2 * irregular
        + p["weather_amplitude"] ** 2 * se("weather")
    )


def copy_priors(model, twin):
    return {
        rv.name: twin.register_rv(change_dist_size(rv, rv.shape.eval(mode="FAST_COMPILE")), rv.name)
        for rv in model.pymc_model.free_RVs
    }


def in_pm_gp(model, X, y, covariance):
    """Our model, with its priors and its constant mean, written with pm.gp."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    with pm.Model() as twin:
        p = copy_priors(model, twin)
        level = pm.gp.cov.Constant((MEAN_WIDTH * y.std()) ** 2)
        gp = pm.gp.Marginal(cov_func=covariance(X.shape[1], p) + level)
        # pm.gp's distances cancel far from the origin, so it gets centred inputs.
        gp.marginal_likelihood("y", X - X.mean(axis=0), y - y.mean(), sigma=p["noise"])
    return twin


def least_ess(idata, names):
    table = az.summary(idata, var_names=names, round_to="none")
    return table[["ess_bulk", "ess_tail"]].min().min(), table.r_hat.max()


def race(build, X, y, covariance, point_estimate, target, *, chains, tune, draws):
    """Three default fits of ours against one run of theirs; the median of ours counts."""
    rates, names = [], [rv.name for rv in build().pymc_model.free_RVs]
    bg.fit(build(), "map", progressbar=False)  # so that ours are not the first in the process
    for seed in (1, 2, 3):
        model = build()
        seconds, ours = timed(bg.fit, model, random_seed=seed, progressbar=False, predictive=False)
        ess, rhat = least_ess(ours, names)
        rates.append(ess / seconds)
        yield (
            f"seed {seed}: {seconds:.1f} s, least ESS {ess:.0f}, R-hat {rhat:.3f}, "
            f"{ours.attrs['sampler']}, {ours.attrs.get('evaluations')} evaluations"
        )
    yield f"scikit-learn's point estimate: {timed(point_estimate.fit, X, y)[0]:.1f} s"

    # From its own starts, a short run can leave each chain at a different mode.
    start = {name: ours.posterior[name].median(["chain", "draw"]).values for name in names}
    twin, starting = (
        in_pm_gp(model, X, y, covariance),
        {"initial_points": start, "jitter_rvs": set()},
    )
    compiling, compiled = timed(nutpie.compile_pymc_model, twin, **starting)
    with threadpool_limits(1):
        options = {"chains": chains, "tune": tune, "draws": draws, "cores": available_cores()}
        running, theirs = timed(nutpie.sample, compiled, seed=1, progress_bar=False, **options)
    ess, rhat = least_ess(theirs, names)
    kept, warm_up = (int(theirs[g].n_steps.sum()) for g in ("sample_stats", "warmup_sample_stats"))
    yield (
        f"pm.gp, {chains} × ({tune} + {draws}): {compiling:.0f} s compiling and {running:.0f} s "
        f"sampling, least ESS {ess:.0f}, R-hat {rhat:.3f}"
    )
    if ess < LEAST_PEER_ESS or rhat > MOST_PEER_RHAT:
        yield "MISSED: that run is too short for its ESS to be known, so there is no ratio"
        return
    ratio = np.median(rates) * running / ess
    yield "ESS per second, leaving out their compiling: " + verdict(ratio, least=target)
    whole, steady = ratio * (1 + compiling / running), ratio * kept / (kept + warm_up)
    yield f"with their compiling, {whole:.0f} ×; without their tuning either, {steady:.0f} ×"

    a, b = (az.summary(trace, var_names=names, round_to="none") for trace in (ours, theirs))
    gaps = np.abs(a["mean"].values - b["mean"].values) / np.hypot(
        a.mcse_mean.values, b.mcse_mean.values
    )
    yield f"posterior means differ by at most {gaps.max():.1f} Monte Carlo errors"


def motorcycle():
    table = pd.read_csv(common.data_file("mcycle.csv"))
    X, y, peer = table[["times"]], table.accel, common.sklearn_matern(1)
    return race(lambda: bg.GP(X, y), X, y, matern, peer, 50, chains=4, tune=400, draws=1000)


def concrete():
    (X, y), _ = common.concrete_halves()
    peer = common.sklearn_matern(8)
    return race(lambda: bg.GP(X, y), X, y, matern, peer, 150, chains=2, tune=250, draws=900)


def mauna_loa():
    from models.mauna_loa import kernel

    table = pd.read_csv(common.data_file("co2_monthly_1958_2003.csv"))
    X, y, peer = table[["t"]], table.co2, common.sklearn_co2(table.co2)
    return race(
        lambda: bg.GP(X, y, kernel(year=1)),
        X,
        y,
        book_kernel,
        peer,
        400,
        chains=2,
        tune=150,
        draws=200,
    )


OURS = """
import bayesgp as bg
idata = bg.fit(bg.GP(x, y), random_seed=1, progressbar=False)
bg.predict(idata, new)
"""
THEIRS = """
import pymc as pm
with pm.Model():
    amplitude = pm.LogNormal("amplitude", np.log(y.std()), 1)
    lengthscale = pm.LogNormal("lengthscale", {}, {})
    covariance = amplitude**2 * pm.gp.cov.Matern52(1, lengthscale) + pm.gp.cov.Constant(9 * y.var())
    gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(y.mean()), cov_func=covariance)
    gp.marginal_likelihood("y", x, y, sigma=pm.HalfNormal("noise", y.std()))
    with threadpool_limits(1):
        idata = pm.sample(chains=4, cores=os.cpu_count(), random_seed=1, progressbar=False)
        gp.conditional("f", new)
        some = idata.isel(draw=slice(None, None, 7))  # about as many draws as our predict uses
        pm.sample_posterior_predictive(some, var_names=["f"], progressbar=False)
"""
SETUP = """
import os, sys, numpy as np
from threadpoolctl import threadpool_limits
table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
x, y, new = table[:, :1], table[:, 1], np.linspace(0, 60, 200)[:, None]
"""


def cold_start():
    file = common.data_file("mcycle.csv")
    reach = default_priors.Reach.along(pd.read_csv(file)[["times"]].to_numpy(), "times")
    prior = default_priors.lengthscale(reach, 1)
    seconds = []
    for script in (OURS, THEIRS.format(np.log(prior.median), prior.log_sd)):
        with tempfile.TemporaryDirectory() as cache:
            empty = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            seconds.append(in_new_process(SETUP + script, file, **empty)[0])
    ours, theirs = seconds
    yield f"{ours:.1f} s against pm.gp's {theirs:.0f} s, " + verdict(theirs / ours, least=8)
