"""Counts in a PyMC model of the user's own: `bg.Marginal` against `pm.gp.Latent`.

Each of ten observers has an intercept, drawn from one population, and the rate varies over a map.
"""

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

import bayesgp as bg
from bayesgp.runtime.machine import available_cores
from benchmarks.common import timed, verdict
from benchmarks.latent_cases import KEPT_RUNS
from benchmarks.likelihoods import gaps
from benchmarks.sampling import least_ess

ROWS, OBSERVERS = 300, 10
SIZES = ["spread", "amplitude", "lengthscale"]
NAMES = ["level", "intercept", *SIZES]
#: Under nutpie's defaults, a tenth of pm.gp.Latent's transitions diverge, and it never settles.
SETTINGS = {"adaptation": "low_rank", "target_accept": 0.9, "chains": 2, "tune": 800}
THEIR_DRAWS, OUR_DRAWS = 15_000, 5_000


def simulated():
    rng = np.random.default_rng(0)
    X, observer = rng.uniform(-5, 5, (ROWS, 2)), rng.integers(OBSERVERS, size=ROWS)
    z = np.sqrt(5) * np.linalg.norm(X[:, None] - X, axis=2) / 2
    f = rng.multivariate_normal(np.zeros(ROWS), 0.7**2 * (1 + z + z**2 / 3) * np.exp(-z))
    return X, observer, rng.poisson(np.exp(rng.normal(1, 0.5, OBSERVERS)[observer] + f))


X, OBSERVER, COUNTS = simulated()


def priors():
    """The intercepts, and the kernel's amplitude and lengthscale."""
    level, spread = pm.Normal("level", 0, 2), pm.HalfNormal("spread")
    intercept = pm.Normal("intercept", level, spread, shape=OBSERVERS)
    return intercept, pm.HalfNormal("amplitude"), pm.LogNormal("lengthscale", np.log(2), 1)


def ours():
    with pm.Model() as model:
        intercept, amplitude, lengthscale = priors()
        kernel = bg.Matern52(amplitude=amplitude, lengthscale=lengthscale, isotropic=True)
        gp = bg.Marginal(mean_func=lambda X: intercept[OBSERVER], cov_func=kernel)
        gp.marginal_likelihood("y", X, COUNTS, likelihood=bg.Poisson())
    return model, gp


def theirs():
    with pm.Model() as model:
        intercept, amplitude, lengthscale = priors()
        gp = pm.gp.Latent(cov_func=amplitude**2 * pm.gp.cov.Matern52(2, lengthscale))
        f = pm.Deterministic("f", intercept[OBSERVER] + gp.prior("g", X))
        pm.Poisson("y", np.exp(f), observed=COUNTS)
    return model


def sample(model, **options):
    """The seconds that nutpie takes without its compiling, its gradients in all, and its trace."""
    compiled, options = (
        nutpie.compile_pymc_model(model),
        SETTINGS | {"cores": available_cores()} | options,
    )
    with threadpool_limits(1):
        seconds, trace = timed(nutpie.sample, compiled, seed=1, progress_bar=False, **options)
    gradients = sum(int(trace[g].n_steps.sum()) for g in ("sample_stats", "warmup_sample_stats"))
    return seconds, gradients, trace


def long_run(**options):
    """The draws of pm.gp.Latent. They take half an hour of one core, and so are kept."""
    path = KEPT_RUNS / f"hierarchical-{THEIR_DRAWS}.nc"
    if not path.exists():
        _, gradients, trace = sample(theirs(), draws=THEIR_DRAWS, **options)
        divergences = int(trace["sample_stats"].diverging.sum())
        kept = trace["posterior"].to_dataset()[[*NAMES, "f"]].drop_attrs()
        path.parent.mkdir(parents=True, exist_ok=True)
        kept.assign_attrs(gradients=gradients, divergences=divergences).to_netcdf(path)
    return xr.load_dataset(path)


def moments(draws):
    """The mean and sd of each parameter, with sizes on the log scale."""
    draws = draws[NAMES].assign(np.log(draws[SIZES]))
    values = az.extract(draws).to_stacked_array("entry", ["sample"]).transpose("sample", ...).values
    return values.mean(axis=0), values.std(axis=0)


def draws_of_f(model, gp, trace):
    with model:
        gp.conditional("f", X)
        options = {"var_names": ["f"], "random_seed": 1, "progressbar": False}
        return pm.sample_posterior_predictive(trace, **options)["posterior_predictive"].f


def race():
    """Their long run gives their ESS for each gradient, and a short one their pace today."""
    reference, (model, gp) = long_run(), ours()
    their_ess, _ = least_ess(reference, NAMES)
    yield f"pm.gp.Latent: least ESS {their_ess:.0f}, {reference.divergences} divergences"
    seconds, gradients, trace = sample(model, draws=OUR_DRAWS)
    ess, rhat = least_ess(trace, NAMES)
    yield f"ours: {seconds:.0f} s, {gradients} gradients, least ESS {ess:.0f}, R-hat {rhat:.3f}"
    yield gaps("parameters", moments(trace["posterior"].to_dataset()), moments(reference))
    both = (f.values.reshape(-1, ROWS) for f in (draws_of_f(model, gp, trace), reference.f))
    yield gaps("f", *((f.mean(axis=0), f.std(axis=0)) for f in both))

    short, steps, _ = sample(theirs(), tune=100, draws=100)
    their_seconds = reference.gradients * short / steps
    yield f"pm.gp.Latent: {steps} gradients in {short:.0f} s, so {their_seconds:.0f} s for that run"
    ratio = ess / seconds / (their_ess / their_seconds)
    yield "ESS per second, leaving out compiling: " + verdict(ratio, least=5)
