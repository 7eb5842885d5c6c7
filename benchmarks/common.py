"""The data sets, scikit-learn's models of them, and the stopwatch."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesgp as bg


def data_file(name):
    if "BAYESGP_DATA" not in os.environ:
        sys.exit("Set BAYESGP_DATA to the folder of public data sets; see docs/performance.md.")
    return Path(os.environ["BAYESGP_DATA"]) / name


def concrete_halves():
    table = pd.read_csv(data_file("uci_concrete.csv"))
    training = np.random.default_rng(0).permutation(1030) < 515
    return [
        (half.drop(columns="strength"), half.strength)
        for half in (table[training], table[~training])
    ]


def co2_kernel():
    """The book's, with default priors, for time in years."""
    return bg.SE() + bg.SE() * bg.Periodic(period=1) + bg.RQ() + bg.SE()


def sklearn_matern(columns):
    kernel = sk.ConstantKernel() * sk.Matern(np.ones(columns), nu=2.5) + sk.WhiteKernel(0.1)
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))


def sklearn_co2_defaults():
    """The book's kernel, from default values and from three random restarts."""
    terms = [
        sk.RBF(),
        sk.RBF() * sk.ExpSineSquared(periodicity_bounds="fixed"),
        sk.RationalQuadratic(),
        sk.RBF(),
    ]
    kernel = sum((sk.ConstantKernel() * term for term in terms), sk.WhiteKernel())
    options = {"normalize_y": True, "n_restarts_optimizer": 3, "random_state": 0}
    return GaussianProcessRegressor(kernel, **options)


def sklearn_co2(y):
    """The book's kernel, started from the book's own estimates."""
    unit = np.var(y)
    kernel = (
        66**2 / unit * sk.RBF(67)
        + 2.4**2 / unit * sk.RBF(90) * sk.ExpSineSquared(1.3, 1, periodicity_bounds="fixed")
        + 0.66**2 / unit * sk.RationalQuadratic(1.2, 0.78)
        + 0.18**2 / unit * sk.RBF(1.6 / 12)
        + sk.WhiteKernel(0.19**2 / unit)
    )
    return GaussianProcessRegressor(kernel, normalize_y=True)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def in_new_process(script, *arguments, **environment):
    """The seconds that the script takes, and what it prints."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    seconds, run = timed(
        subprocess.run, command, env=os.environ | environment, capture_output=True, text=True
    )
    if run.returncode:
        sys.exit(run.stderr)
    return seconds, run.stdout


def verdict(ratio, *, most=None, least=None):
    met = ratio <= most if least is None else ratio >= least
    target = f"≤ {most}" if least is None else f"≥ {least}"
    return f"{ratio:.2f} × (target {target}: {'met' if met else 'MISSED'})"
