"""Models with explicit priors, each beside a simulator in plain NumPy and SciPy."""

from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special

import bayesgp as bg

#: The median and log sd of each log-normal prior. Inputs are uniform on [0, 10].
PRIORS = {
    "amplitude": (1.0, 0.5),
    "lengthscale": (2.0, 0.5),
    "alpha": (2.0, 0.7),
    "nu": (1.5, 0.7),
    "weight_scale": (0.3, 0.5),
    "noise": (0.25, 0.5),
    "noise_df": (4.0, 0.5),
    "noise_variation": (0.5, 0.5),
    "dispersion": (0.2, 0.7),
    "shape": (3.0, 0.4),
    "precision": (20.0, 0.7),
    "gap_1": (1.0, 0.5),
    "gap_2": (1.5, 0.5),
}


def log_normal(median, log_sd):
    return pm.LogNormal.dist(np.log(median), log_sd)


class Errors(NamedTuple):
    names: tuple[str, ...]
    #: Draws them, from the inputs, a dictionary of hyperparameters and a generator.
    draw: object
    #: Our `noise=`, from x and a dictionary of priors.
    model: object


def error_bars(x):
    return 0.05 + 0.04 * x


def varying_sd(x, p, rng):
    k = np.arange(1, 13)
    weights = p["noise_variation"] * rng.normal(size=12) / k / np.sqrt(np.sum(1 / k**2))
    return p["noise"] * np.exp(np.sqrt(2) * np.cos(np.pi * np.outer(x / 10, k)) @ weights)


GAUSSIAN = Errors(
    ("noise",), lambda x, p, rng: rng.normal(0 * x, p["noise"]), lambda x, p: p["noise"]
)
KNOWN = Errors(
    ("noise",),
    lambda x, p, rng: rng.normal(0, np.hypot(error_bars(x), p["noise"])),
    lambda x, p: bg.KnownNoise(error_bars(x), extra=p["noise"]),
)
STUDENT = Errors(
    ("noise", "noise_df"),
    lambda x, p, rng: p["noise"] * rng.standard_t(p["noise_df"], len(x)),
    lambda x, p: bg.StudentTNoise(p["noise"], p["noise_df"]),
)
VARYING = Errors(
    ("noise", "noise_variation"),
    lambda x, p, rng: rng.normal(0, varying_sd(x, p, rng)),
    lambda x, p: bg.VaryingNoise(scale=p["noise"], variation=p["noise_variation"]),
)


class Family(NamedTuple):
    own: tuple[str, ...]
    #: The covariance of f, from the inputs and a dictionary of hyperparameters.
    covariance: object
    #: Our model, from x, y, a dictionary of priors and the noise.
    model: object
    errors: Errors = GAUSSIAN

    @property
    def names(self):
        return self.own + self.errors.names

    def simulate(self, rows, rng):
        """The hyperparameters, x, f and y."""
        truth = {
            name: rng.lognormal(np.log(PRIORS[name][0]), PRIORS[name][1]) for name in self.names
        }
        x = np.append(rng.uniform(0, 10, rows - 2), [0, 10])  # VaryingNoise follows the range
        f = rng.multivariate_normal(np.zeros(rows), self.covariance(x, truth), method="eigh")
        return truth, x, f, f + self.errors.draw(x, truth, rng)

    def build(self, x, y, **other_priors):
        priors = {name: log_normal(*(PRIORS | other_priors)[name]) for name in self.names}
        own = {name: priors[name] for name in self.own}
        return self.model(x, y, own, self.errors.model(x, priors))


def stationary(kernel, correlation, *shape):
    def covariance(x, p):
        r = np.abs(x[:, None] - x) / p["lengthscale"]
        return p["amplitude"] ** 2 * correlation(r, *(p[name] for name in shape)) + 1  # intercept

    def model(x, y, priors, noise):
        return bg.GP(x, y, kernel(**priors), mean_scale=1, noise=noise)

    return Family(("amplitude", "lengthscale", *shape), covariance, model)


def matern(r, nu):
    z = np.sqrt(2 * nu) * np.where(r > 0, r, 1)
    return np.where(r > 0, 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z), 1)


def matern52(r):
    return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r)


WEIGHT_COV = np.array([[9.0, -0.5, 0], [-0.5, 1, 0], [0, 0, 0.01]])

FAMILIES = {
    "SE": stationary(bg.SE, lambda r: np.exp(-(r**2) / 2)),
    "Matérn 5/2": stationary(bg.Matern52, matern52),
    "RQ": stationary(bg.RQ, lambda r, alpha: (1 + r**2 / (2 * alpha)) ** -alpha, "alpha"),
    "Matérn, free ν": stationary(bg.Matern, matern, "nu"),
    "linear": Family(
        ("weight_scale",),
        lambda x, p: p["weight_scale"] ** 2 * (V := np.vander(x, 3, True)) @ WEIGHT_COV @ V.T,
        lambda x, y, priors, noise: bg.LinearModel(
            x, y, bg.Polynomial(2), weight_cov=WEIGHT_COV, intercept=False, noise=noise, **priors
        ),
    ),
}
FAMILIES |= {
    name: FAMILIES["Matérn 5/2"]._replace(errors=errors)
    for name, errors in [("known noise", KNOWN), ("Student-t", STUDENT), ("varying", VARYING)]
}
