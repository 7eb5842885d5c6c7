"""The solvers for many rows, against celerite2 and pm.gp.HSGP."""

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from threadpoolctl import threadpool_limits

import bayesgp as bg
from bayesgp.parameters.default_priors import MEAN_WIDTH
from bayesgp.runtime.machine import available_cores
from bayesgp.trace.convergence import mixing_of
from bayesgp.trace.posterior import Posterior
from benchmarks.common import data_file, in_new_process, timed, verdict
from benchmarks.cost import PEAK
from benchmarks.sampling import copy_priors, least_ess


def series(rows):
    """Uneven times, with about 300 rows to a wiggle."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0, rows / 50, rows)
    return t, np.sin(t) + np.sin(t * 0.37) + 0.3 * rng.normal(size=rows)


def surface(rows):
    rng = np.random.default_rng(0)
    (u, v) = X = rng.uniform(size=(2, rows))
    return X.T, np.sin(6 * u) * np.cos(4 * v) + np.sin(9 * u * v) / 2 + 0.2 * rng.normal(size=rows)


def summary(idata):
    mixing = mixing_of(Posterior.of(idata))
    return (
        f"{idata.attrs['solver']}, least ESS {mixing.ess.min():.0f}, R-hat {mixing.rhat.max():.3f}"
        f", {idata.attrs.get('evaluations')} evaluations {idata.attrs.get('approximation', '')}"
    )


def kalman():
    import celerite2

    t, y = series(1_000_000)
    t, y = t[order := np.argsort(t)], y[order]
    values = {"amplitude": 1.0, "lengthscale": 2.0, "noise": 0.3}

    def theirs():
        gp = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=1.0, rho=2.0))
        gp.compute(t, diag=0.09, check_sorted=False)
        return gp.log_likelihood(y)

    def ours(rows=None, solver="state_space"):
        model = bg.GP(t[:rows], y[:rows], bg.Matern32(), mean=0, solver=solver)
        return lambda: model.log_marginal_likelihood(**values)

    evaluate = ours()
    pairs = [(timed(evaluate)[0], timed(theirs)[0]) for _ in range(21)]
    mine, other = np.median(pairs, axis=0)
    yield (
        f"a million rows: {1e3 * mine:.0f} ms against celerite2's {1e3 * other:.0f} ms, "
        + verdict(other / mine, least=2)
    )
    gap = abs(ours(5_000)() - ours(5_000, "dense")())
    yield f"5000 rows: differs from dense by {gap:.0e}" + " (MISSED)" * (gap > 1e-8)


DEFAULT_FIT = """
import sys, time, bayesgp as bg
from benchmarks import scale
data = getattr(scale, sys.argv[1])(int(sys.argv[3]))
start = time.perf_counter()
idata = bg.fit(bg.GP(*data, getattr(bg, sys.argv[2])()), random_seed=1, progressbar=False)
print(time.perf_counter() - start, peak(), scale.summary(idata))
"""


def default_fit(data, kernel, rows, most_seconds):
    seconds, used, rest = in_new_process(PEAK + DEFAULT_FIT, data, kernel, rows)[1].split(" ", 2)
    seconds, used = float(seconds), int(used) / 1e9
    yield f"{rows} rows: {seconds:.0f} s, {used:.1f} GB, {rest.strip()}"
    yield f"{verdict(seconds / most_seconds, most=1)} of {most_seconds} s"
    yield f"{verdict(used / 4, most=1)} of 4 GB"


def state_space():
    yield from default_fit("series", "Matern52", 100_000, 75)
    yield from default_fit("series", "Matern52", 1_000_000, 600)


def weight_space():
    return default_fit("surface", "SE", 1_000_000, 180)


def hsgp():
    X, y = surface(10_000)
    model = bg.GP(X, y, bg.SE())
    seconds, ours = timed(bg.fit, model, random_seed=1, progressbar=False, predictive=False)
    names = ["amplitude", "lengthscale", "noise"]
    rate = least_ess(ours, names)[0] / seconds
    yield f"{seconds:.1f} s, {summary(ours)}"

    # The basis that PyMC's own rule gives for the lengthscales in our posterior.
    scales = ours.posterior.lengthscale.values
    m, c = pm.gp.hsgp_approx.approx_hsgp_hyperparams(
        [0, 1], [scales.min(), scales.max()], "expquad"
    )
    with pm.Model() as twin:
        p = copy_priors(model, twin)
        covariance = p["amplitude"] ** 2 * pm.gp.cov.ExpQuad(2, p["lengthscale"])
        f = pm.gp.HSGP(m=[m, m], c=c, cov_func=covariance)
        features, root = f.prior_linearized(X)
        level = pm.Normal("level", y.mean(), MEAN_WIDTH * y.std())
        weights = root * pm.Normal("weights", shape=m * m)
        pm.Normal("y", level + features.eval() @ weights, p["noise"], observed=y)
    compiling, compiled = timed(nutpie.compile_pymc_model, twin)
    with threadpool_limits(1):
        options = {"chains": 2, "tune": 200, "draws": 200, "cores": available_cores()}
        running, theirs = timed(nutpie.sample, compiled, seed=1, progress_bar=False, **options)
    ess, rhat = least_ess(theirs, names)
    yield (
        f"HSGP, {m} × {m} functions, 2 × (200 + 200): {compiling:.0f} s compiling and "
        f"{running:.0f} s sampling, least ESS {ess:.0f}, R-hat {rhat:.3f}"
    )
    yield "ESS per second: " + verdict(rate * (compiling + running) / ess, least=50)


def births():
    from models.births import build

    model = build(pd.read_csv(data_file("births_usa_1969_1988.csv"), parse_dates=["date"]))
    seconds, idata = timed(bg.fit, model, random_seed=1, progressbar=False)
    yield f"{seconds:.0f} s, {summary(idata)}"
    yield f"{verdict(seconds / 300, most=1)} of 5 minutes"


ONE_EVALUATION = """
import sys, time, numpy as np, bayesgp as bg
from bayesgp.model.base import contents_of
from bayesgp.planning.plan import Plan
from benchmarks import scale
name, rows = sys.argv[1], int(sys.argv[2])
data, kernel, theta = {
    "state_space": (scale.series, bg.Matern52(), [1, 2, 0.3]),
    "weight_space": (scale.surface, bg.SE(), [1, 0.3, 0.3, 0.2]),
    "vecchia": (scale.surface, bg.Matern12(), [1, 0.3, 0.3, 0.2]),
}[name]
thetas = np.array([theta], float)
def prepared(rows):
    return Plan.first(contents_of(bg.GP(*data(rows), kernel, solver=name)).problem, thetas).marginal
prepared(100).log_density(thetas)
before = peak()
preparing, marginal = scale.timed(prepared, rows)
with scale.threadpool_limits(1):
    each = np.median([scale.timed(marginal.log_density, thetas)[0] for _ in range(5)])
print(f"{preparing:.1f} s to prepare, {1e3 * each:.1f} ms each, {(peak() - before) / 1e6:.0f} MB")
"""


def growth():
    for name in ("state_space", "weight_space", "vecchia"):
        for rows in (10_000, 100_000, 1_000_000):
            _, line = in_new_process(PEAK + ONE_EVALUATION, name, rows)
            yield f"{name}, {rows} rows: {line.strip()}"
