"""The Gaussian process of Rasmussen & Williams, section 2.2, with priors on its hyperparameters.

    y ~ N(0, K + noise² I),    K = amplitude² exp(−(x − x')² / (2 lengthscale²))

`in_pymc` writes it out, with our kernel for K. `build` is the same model from the library, which
adds a faster sampler, predictions and checks. The table has the columns `x` and `y`, both of a size
near 1.
"""

import numpy as np
import pymc as pm

import bayesgp as bg


def in_pymc(table):
    rows = len(table)
    with pm.Model() as model:
        amplitude = pm.LogNormal("amplitude", 0, 1)
        lengthscale = pm.InverseGamma("lengthscale", 5, 5)
        noise = pm.HalfNormal("noise", 1)
        K = bg.SE(amplitude=amplitude, lengthscale=lengthscale)(table["x"])
        pm.MvNormal("y", np.zeros(rows), K + noise**2 * np.eye(rows), observed=table["y"])
    return model


def build(table):
    kernel = bg.SE(amplitude=pm.LogNormal.dist(0, 1), lengthscale=pm.InverseGamma.dist(5, 5))
    return bg.GP(table["x"], table["y"], kernel, mean=0, noise=pm.HalfNormal.dist(1))
