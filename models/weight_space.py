"""The Bayesian linear model of Rasmussen & Williams, section 2.1, with a prior on its scales.

    y = φ(x)ᵀw + ε,    w ~ N(0, weight_scale² I),    ε ~ N(0, noise²),    φ(x) = (1, x, x²)

`in_pymc` writes it out, weights and all. `build` is the same model from the library, which
integrates the weights out, so that a sampler sees two parameters however many features there are.
The table has the columns `x` and `y`, both of a size near 1.
"""

import numpy as np
import pymc as pm

import bayesgp as bg


def in_pymc(table):
    features = np.vander(table["x"], 3, increasing=True)
    with pm.Model() as model:
        weight_scale = pm.LogNormal("weight_scale", 0, 1)
        noise = pm.HalfNormal("noise", 1)
        weights = pm.Normal("weights", 0, weight_scale, shape=3)
        pm.Normal("y", features @ weights, noise, observed=table["y"])
    return model


def build(table):
    return bg.LinearModel(
        table["x"],
        table["y"],
        bg.Polynomial(2),
        weight_scale=pm.LogNormal.dist(0, 1),
        intercept=False,
        noise=pm.HalfNormal.dist(1),
    )
