"""Twelve rows, and models with nothing to estimate, which are quick to make and to fit."""

import numpy as np
import pint

import bayesgp as bg
from tests.helpers import fit, problem

x = np.arange(12.0)
y, z = np.sin(x / 2), np.cos(x)
X = np.c_[x, z]
Q = pint.get_application_registry().Quantity


def se(**changes):
    return bg.SE(**({"amplitude": 1, "lengthscale": 2} | changes))


def model(X, y=y, kernel=None, **options):
    return bg.GP(X, y, kernel or se(), **({"noise": 0.1, "mean": 0} | options))


def fitted(*arguments, **options):
    return fit(model(*arguments, **options), "map")


def rows(*arguments, **options):
    """The data as a model has read them."""
    return problem(model(*arguments, **options)).likelihood.data


def fixed_values(model):
    """The fixed hyperparameters, as the printed model gives them."""
    lines = (line.split(" fixed at ") for line in str(model).splitlines() if " fixed at " in line)
    return {name.strip(): float(value) for name, value in lines}


def reloaded(idata, folder):
    bg.save(idata, folder / "fit.nc")
    return bg.load(folder / "fit.nc")


def textbook_mean(new, X=x):
    """The posterior mean of `model(X)` (R&W eq. 2.25), in plain NumPy."""
    X, new = (np.reshape(each, (len(each), -1)) for each in (X, new))

    def k(a, b):
        return np.exp(-((a[:, None] - b[None]) ** 2).sum(axis=-1) / 8)

    return k(new, X) @ np.linalg.solve(k(X, X) + 0.01 * np.eye(len(X)), y)
