import numpy as np

import bayesgp as bg


def fit(model, method="mcmc", **options):
    return bg.fit(model, method, **({"random_seed": 1, "progressbar": False} | options))


def matrix(kernel, X, X2=None):
    return kernel(X, X2).eval(mode="FAST_COMPILE")


def value(idata, name):
    """A MAP estimate, or the posterior median."""
    return np.median(idata.posterior[name].values, axis=(0, 1))
