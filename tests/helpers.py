from dataclasses import replace

import numpy as np

import bayesgp as bg
from bayesgp.inference.budget import Budget
from bayesgp.model.base import contents_of
from bayesgp.planning.pilot import sized_marginal
from bayesgp.planning.plan import Plan

#: For tests that call ArviZ's own functions, some of which use names that xarray is retiring.
ARVIZ_DEPRECATION = "ignore:(DataTree.ds|Dataset.to_array) is deprecated:FutureWarning"


def fit(model, method="mcmc", **options):
    return bg.fit(model, method, **({"random_seed": 1, "progressbar": False} | options))


def matrix(kernel, X, X2=None):
    return kernel(X, X2).eval(mode="FAST_COMPILE")


def value(idata, name):
    """A MAP estimate, or the posterior median."""
    return np.median(idata.posterior[name].values, axis=(0, 1))


def problem(model):
    return contents_of(model).problem


def planned(model):
    """The marginal likelihood that a fit of this model would start with."""
    return sized_marginal(problem(model))


def sized(model, thetas, **settings):
    """The marginal likelihood under the model's one solver, with these settings, sized for θ."""
    [solver] = problem(model).candidates
    if solver.approximation:
        solver = solver.with_settings(**settings)
    return Plan.first(replace(problem(model), candidates=(solver,)), thetas).marginal


def uncorrected(idata):
    """The same trace, whose answers are EP's own even if exact draws of f would correct them."""
    plain = idata.copy()
    if "approximation" in idata.attrs:
        found = idata.attrs["approximation"].replace('corrected": true', 'corrected": false')
        plain.attrs = idata.attrs | {"approximation": found}
    return plain


def value_and_gradient(marginal, theta):
    [value], [gradient] = marginal.gradients(theta[None])
    return value, gradient


def pretend_slow(monkeypatch):
    """Make a small fit go the way that one with a dear likelihood would."""
    monkeypatch.setattr(Budget, "evaluations", 300)
    monkeypatch.setattr("bayesgp.inference.strategy._CUBE_SECONDS", 0)
