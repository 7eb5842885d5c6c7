"""Models with explicit priors, each beside a simulator in plain NumPy and SciPy."""

from typing import NamedTuple

import numpy as np
import pymc as pm

import bayesgp as bg

#: The median and log sd of each log-normal prior. Inputs are uniform on [0, 10].
PRIORS = {
    "amplitude": (1.0, 0.5),
    "lengthscale": (2.0, 0.5),
    "alpha": (2.0, 0.7),
    "weight_scale": (0.3, 0.5),
    "noise": (0.25, 0.5),
}


def log_normal(median, log_sd):
    return pm.LogNormal.dist(np.log(median), log_sd)


class Family(NamedTuple):
    names: tuple[str, ...]
    #: The covariance of f, from the inputs and a dictionary of hyperparameters.
    covariance: object
    #: Our model, from x, y and a dictionary of priors.
    model: object

    def simulate(self, rows, rng):
        """The hyperparameters, x, f and y."""
        truth = {
            name: rng.lognormal(np.log(PRIORS[name][0]), PRIORS[name][1]) for name in self.names
        }
        x = rng.uniform(0, 10, rows)
        f = rng.multivariate_normal(np.zeros(rows), self.covariance(x, truth), method="eigh")
        return truth, x, f, f + truth["noise"] * rng.normal(size=rows)

    def build(self, x, y, **other_priors):
        priors = PRIORS | other_priors
        return self.model(x, y, {name: log_normal(*priors[name]) for name in self.names})


def stationary(kernel, correlation, *shape):
    own = ("amplitude", "lengthscale", *shape)

    def covariance(x, p):
        r = np.abs(x[:, None] - x) / p["lengthscale"]
        return p["amplitude"] ** 2 * correlation(r, *(p[name] for name in shape)) + 1  # intercept

    def model(x, y, p):
        return bg.GP(
            x, y, kernel(**{name: p[name] for name in own}), mean_scale=1, noise=p["noise"]
        )

    return Family((*own, "noise"), covariance, model)


def matern52(r):
    return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r)


WEIGHT_COV = np.array([[9.0, -0.5, 0], [-0.5, 1, 0], [0, 0, 0.01]])

FAMILIES = {
    "SE": stationary(bg.SE, lambda r: np.exp(-(r**2) / 2)),
    "Matérn 5/2": stationary(bg.Matern52, matern52),
    "RQ": stationary(bg.RQ, lambda r, alpha: (1 + r**2 / (2 * alpha)) ** -alpha, "alpha"),
    "linear": Family(
        ("weight_scale", "noise"),
        lambda x, p: p["weight_scale"] ** 2 * (V := np.vander(x, 3, True)) @ WEIGHT_COV @ V.T,
        lambda x, y, p: bg.LinearModel(
            x, y, bg.Polynomial(2), weight_cov=WEIGHT_COV, intercept=False, **p
        ),
    ),
}
