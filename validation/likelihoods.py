"""Calibration of the posterior under each likelihood, and the error rates of their checks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import bayesgp as bg
from models.survival import LogLogistic
from validation.calibration import LEVEL, describe, p_values, ranks
from validation.common import alarm_rate, failed_checks, fit, repeat
from validation.families import FAMILIES, PRIORS, log_normal

DATA_SETS, FAULTY_ROWS = 150, 200
#: About 70% of the values lie below this detection limit.
LIMIT = 0.7
POWERS = 1.2, 1.8


def size(x):
    """A row's exposure, or its trials."""
    return 1 + np.floor(x)


class Observed(NamedTuple):
    """A Matérn 5/2 function, seen through a likelihood."""

    own: tuple[str, ...]
    #: Draws y, from f, each row's size, a dictionary of hyperparameters and a generator.
    draw: object
    #: Our model's arguments, from y, the sizes and a dictionary of priors.
    arguments: object
    has_power: bool = False
    #: Any priors that replace the usual ones.
    priors: dict = {}  # noqa: RUF012

    def simulate(self, rows, rng):
        truth, x, f, _ = FAMILIES["Matérn 5/2"].simulate(rows, rng)
        truth = {name: truth[name] for name in ("amplitude", "lengthscale")}
        own = ((name, *(PRIORS | self.priors)[name]) for name in self.own)
        truth |= {name: rng.lognormal(np.log(median), sd) for name, median, sd in own}
        truth |= {"power": rng.uniform(*POWERS)} if self.has_power else {}
        return truth, x, f, self.draw(f, size(x), truth, rng)

    def build(self, x, y):
        names = "amplitude", "lengthscale", *self.own
        p = {name: log_normal(*(PRIORS | self.priors)[name]) for name in names}
        kernel = bg.Matern52(amplitude=p["amplitude"], lengthscale=p["lengthscale"])
        return bg.GP(x, y, kernel, mean_scale=1, **self.arguments(y, size(x), p))


def negative_binomial(mean, dispersion, rng):
    return rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * mean))


def tweedie(f, n, p, rng):
    mean, power = np.exp(f), p["power"]
    counts = rng.poisson(rate := mean ** (2 - power) / (p["dispersion"] * (2 - power)))
    return rng.gamma(counts * (shape := (2 - power) / (power - 1)), mean / rate / shape)


def shares(f, n, p, rng):
    """A share that rounds to 1 is kept just below it."""
    y = rng.beta(p["precision"] * special.expit(f), p["precision"] * special.expit(-f))
    return np.clip(y, 1e-300, 1 - 1e-16)


def ratings(f, n, p, rng):
    places = np.cumsum([0, p["gap_1"], p["gap_2"]])
    return pd.Categorical(np.digitize(rng.logistic(f), places - places.mean()), range(4), True)


LIKELIHOODS = {
    "Poisson": Observed(
        (),
        lambda f, n, p, rng: rng.poisson(n * np.exp(f)),
        lambda y, n, p: {"likelihood": bg.Poisson(n)},
    ),
    "NegativeBinomial": Observed(
        ("dispersion",),
        lambda f, n, p, rng: negative_binomial(n * np.exp(f), p["dispersion"], rng),
        lambda y, n, p: {"likelihood": bg.NegativeBinomial(n, p["dispersion"])},
    ),
    "Bernoulli, probit": Observed(
        (),
        lambda f, n, p, rng: rng.normal(f) > 0,
        lambda y, n, p: {"likelihood": bg.Bernoulli("probit")},
    ),
    "Binomial, logit": Observed(
        (),
        lambda f, n, p, rng: rng.binomial(n.astype(int), special.expit(f)),
        lambda y, n, p: {"likelihood": bg.Binomial(n)},
    ),
    "Censored": Observed(
        ("noise",),
        lambda f, n, p, rng: np.maximum(rng.normal(f, p["noise"]), LIMIT),
        lambda y, n, p: {"likelihood": bg.Censored(is_below=y == LIMIT), "noise": p["noise"]},
    ),
    "log-logistic": Observed(
        ("shape",),
        lambda f, n, p, rng: np.exp(rng.logistic(f, 1 / p["shape"])),
        lambda y, n, p: {"likelihood": LogLogistic(shape=p["shape"])},
    ),
    "Student-t": FAMILIES["Student-t"],
}
OUTCOMES = {
    "Gamma": Observed(
        ("shape",),
        lambda f, n, p, rng: rng.gamma(p["shape"], np.exp(f) / p["shape"]),
        lambda y, n, p: {"likelihood": bg.Gamma(p["shape"])},
    ),
    "Tweedie": Observed(
        ("dispersion",),
        tweedie,
        lambda y, n, p: {"likelihood": bg.Tweedie(pm.Uniform.dist(*POWERS), p["dispersion"])},
        has_power=True,
        priors={"dispersion": (2.0, 0.5)},  # about a third of the rows are then 0
    ),
    "Beta": Observed(
        ("precision",), shares, lambda y, n, p: {"likelihood": bg.Beta(p["precision"])}
    ),
    "Ordinal": Observed(
        ("gap_1", "gap_2"),
        ratings,
        lambda y, n, p: {"likelihood": bg.Ordinal(gap_1=p["gap_1"], gap_2=p["gap_2"])},
    ),
}


def ranks_and_alarms(name, rng):
    """Half the default run, which is too short for the convergence check, but serves the others."""
    found, idata = ranks((LIKELIHOODS | OUTCOMES)[name], rng, {}, chains=2, draws=500)
    failures = [check for check in failed_checks(idata) if check != "convergence"]
    return found, failures


def calibration(names=LIKELIHOODS):
    for name in names:
        found, failures = zip(*repeat(ranks_and_alarms, name, DATA_SETS), strict=True)
        yield min(p_values(found).values()) > LEVEL, describe(name, found)
        yield alarm_rate(name, failures)


def rates(rng, is_even):
    """x, and a rate that swings between 2 and 14, with one to two periods over x's range."""
    x = np.linspace(0, 10, FAULTY_ROWS) if is_even else rng.uniform(0, 10, FAULTY_ROWS)
    return x, 5 * np.exp(np.sin(2 * np.pi * (x / rng.uniform(5, 10) + rng.uniform())))


FAULTS = {
    "a dispersion of 0.3": (lambda rate, rng: negative_binomial(rate, 0.3, rng), "overdispersion"),
    "15% of the counts made 0": (
        lambda rate, rng: rng.poisson(rate) * (rng.random(len(rate)) > 0.15),
        "excess_zeros",
    ),
}


def is_found(fault, rng):
    (x, rate), (plant, finding) = rates(rng, is_even=rng.random() < 0.5), FAULTS[fault]
    model = bg.GP(x, plant(rate, rng), likelihood=bg.Poisson(), solver="state_space")
    return finding in failed_checks(fit(model, rng, "map", predictive=False))


def power():
    for fault, (_, finding) in FAULTS.items():
        found = repeat(is_found, fault, 100)
        yield np.mean(found) >= 0.9, f"{fault}: {finding} fails in {sum(found)} of {len(found)}"
