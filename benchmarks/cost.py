"""The time and memory of single operations."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy.linalg import cho_solve, lapack
from threadpoolctl import threadpool_limits

import bayesgp as bg
from bayesgp.inference.model_density import ModelDensity
from bayesgp.model.base import contents_of
from bayesgp.pymc_bridge.log_density import log_posterior
from bayesgp.runtime.blas_threads import single_threaded_blas
from bayesgp.runtime.workers import Workers
from benchmarks.common import in_new_process, sklearn_matern, timed, verdict

# The kernel's own high-water mark: ru_maxrss would start from that of the parent process.
PEAK = """
def peak():
    line = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    return 1024 * int(line.split()[1])
"""


def simulated(rows, columns=8):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, np.sin(X / np.arange(1, columns + 1)).sum(axis=1) + 0.2 * rng.normal(size=rows)


def gradient():
    for rows in (1_000, 2_000):
        X, y = simulated(rows)
        density, point = ModelDensity(bg.GP(X, y).pymc_model), np.log([1, *[3] * 8, 0.2])
        K = bg.Matern52(amplitude=1, lengthscale=3)(X).eval(mode="FAST_COMPILE") + 0.04 * np.eye(
            rows
        )

        def floor(K):
            factor, _ = lapack.dpotrf(K, lower=True, clean=False, overwrite_a=True)
            lapack.dpotri(factor, lower=True, overwrite_c=True)

        with threadpool_limits(1):  # in turns, so that both meet the same disturbances
            pairs = [
                (timed(density.value_and_gradient, point)[0], timed(floor, K.copy("F"))[0])
                for _ in range(40)
            ]
        ours, theirs = np.median(pairs, axis=0)
        yield (
            f"{rows} rows: {1e3 * ours:.1f} ms against potrf + potri's {1e3 * theirs:.1f} ms, "
            + verdict(ours / theirs, most=1.5)
        )


def plain_gradient(squares, y, point):
    """A Matérn 5/2's log likelihood and its gradient in the logs of θ, with nothing else."""
    (amplitude, *lengths, noise), eye = np.exp(point), np.eye(len(y))
    scaled = squares / np.square(lengths)
    r = np.sqrt(5 * scaled.sum(axis=2))
    decay = amplitude**2 * np.exp(-r)
    K = decay * (1 + r + r**2 / 3)
    factor = np.linalg.cholesky(K + noise**2 * eye)
    inverse = cho_solve((factor, True), eye)
    alpha = inverse @ y
    weights = np.outer(alpha, alpha) - inverse
    in_lengths = np.tensordot(weights * decay * (1 + r), scaled, 2) * 5 / 6
    in_theta = np.r_[np.vdot(weights, K), in_lengths, noise**2 * np.trace(weights)]
    return -y @ alpha / 2 - np.log(factor.diagonal()).sum(), in_theta


def small_gradient():
    (X, y), point = simulated(50), np.log([1, *[3] * 8, 0.2])
    problem, squares = contents_of(bg.GP(X, y)).problem, (X[:, None] - X) ** 2
    density = log_posterior(problem.declarations, problem.unplanned)
    with single_threaded_blas:
        pairs = [
            (
                timed(density.value_and_gradient, point)[0],
                timed(plain_gradient, squares, y, point)[0],
            )
            for _ in range(500)
        ]
    ours, theirs = 1e6 * np.median(pairs, axis=0)
    yield f"{ours:.0f} µs against NumPy's {theirs:.0f} µs, " + verdict(ours / theirs, most=3)


def marginal():
    """Each model's density and gradient, compiled as `pm.sample` would."""

    def compiled(X, y, is_ours):
        with pm.Model() as model:
            a, scales = pm.HalfNormal("a"), pm.LogNormal("scales", 1, shape=X.shape[1])
            if is_ours:
                gp = bg.Marginal(cov_func=bg.Matern52(amplitude=a, lengthscale=scales))
            else:
                gp = pm.gp.Marginal(cov_func=a**2 * pm.gp.cov.Matern52(X.shape[1], scales))
            gp.marginal_likelihood("y", X, y, pm.HalfNormal("noise"))
        function = model.logp_dlogp_function(ravel_inputs=True)
        function.set_extra_values({})
        return partial(function, np.log([1, *[3] * X.shape[1], 0.2]))

    for columns in (1, 8):
        calls = [compiled(*simulated(1_000, columns), is_ours) for is_ours in (True, False)]
        with threadpool_limits(1):
            ours, theirs = np.median([[timed(call)[0] for call in calls] for _ in range(25)], 0)
        yield (
            f"1000 rows, {columns} input(s): {1e3 * ours:.0f} ms against pm.gp.Marginal's "
            f"{1e3 * theirs:.0f} ms, " + verdict(theirs / ours, least=2.5)
        )


def free_order():
    X, y = simulated(1_000)
    fixed, free = (
        ModelDensity(bg.GP(X, y, kernel).pymc_model) for kernel in (bg.Matern52(), bg.Matern())
    )
    points = np.log([1, *[3] * 8, 0.2]), np.log([1, *[3] * 8, 1.7, 0.2])
    with Workers(1) as workers:
        for title, call in [
            ("log density", lambda density, point: density.evaluate(point[None], workers)),
            ("with its gradient", lambda density, point: density.value_and_gradient(point)),
        ]:
            pairs = [
                (timed(call, fixed, points[0])[0], timed(call, free, points[1])[0])
                for _ in range(40)
            ]
            theirs, ours = np.median(pairs, axis=0)
            yield (
                f"1000 rows, {title}: {1e3 * ours:.1f} ms against ν = 5/2's {1e3 * theirs:.1f} ms, "
                + verdict(ours / theirs, most=3)
            )


def memory():
    script = """
import numpy as np, bayesgp as bg
from bayesgp.inference.model_density import ModelDensity
from benchmarks.cost import simulated
before = peak()
density = ModelDensity(bg.GP(*simulated(5000)).pymc_model)
assert np.isfinite(density.value_and_gradient(np.log([1, *[3] * 8, 0.2]))[0])
print(peak() - before)
"""
    used = int(in_new_process(PEAK + script)[1])
    yield f"5000 rows: {used / 1e6:.0f} MB above the imports, " + verdict(used / 2e8, most=5)


def predict():
    X, y = simulated(11_000)
    fit_time, idata = timed(bg.fit, bg.GP(X[:1000], y[:1000]), random_seed=1, progressbar=False)
    their_fit_time, theirs = timed(sklearn_matern(8).fit, X[:1000], y[:1000])
    yield f"fit to 1000 rows: {fit_time:.0f} s; scikit-learn's fit {their_fit_time:.0f} s"

    script = """
import sys, time, numpy as np, bayesgp as bg
idata, X = bg.load(sys.argv[1]), np.load(sys.argv[2])
start = time.perf_counter()
bg.predict(idata, X)
print(time.perf_counter() - start, peak())
"""
    with tempfile.TemporaryDirectory() as folder:
        trace, new = Path(folder, "trace.nc"), Path(folder, "new.npy")
        bg.save(idata, trace)
        np.save(new, X[1000:])
        seconds, used = map(float, in_new_process(PEAK + script, trace, new)[1].split())
    baseline = np.median([timed(theirs.predict, X[1000:], return_std=True)[0] for _ in range(5)])
    yield f"10000 points: {seconds:.1f} s against {baseline:.2f} s, " + verdict(
        seconds / baseline, most=100
    )
    yield (
        f"peak of the whole process: {used / 1e6:.0f} MB, "
        + verdict(used / 1e9, most=1)
        + " of 1 GB"
    )


def linear():
    X, y = simulated(1_000_000, 20)
    ours, _ = timed(lambda: bg.fit(bg.LinearModel(X, y), random_seed=1, progressbar=False))
    theirs, _ = timed(np.linalg.lstsq, X, y)
    yield f"a million rows by 20 features: {ours:.1f} s, {ours / theirs:.0f} × NumPy's lstsq"
