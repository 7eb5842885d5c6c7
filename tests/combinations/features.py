"""The rows of the table: every kind of part that a model can have. A new feature is one new row.

A model takes one feature from each axis, and the first of an axis is its default. A row says which
other features, and which operations, refuse it, by the words of the error.
"""

from typing import NamedTuple

import astropy.units as u
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import bayesgp as bg
from models.survival import LogLogistic
from tests import own


class Feature(NamedTuple):
    """`value` is usually a function of the `Case`, which knows the columns' positions."""

    value: object
    #: The inputs that it needs besides t.
    columns: tuple = ()
    #: From the words of an error to the features, or the operations, that raise it.
    refused_with: dict = {}  # noqa: RUF012
    refused_by: dict = {}  # noqa: RUF012
    #: The operations that have no argument for it.
    absent_from: tuple = ()


class Observation(NamedTuple):
    """The column of y, the model's arguments for some rows, and the columns of any row data."""

    y: str
    arguments: object
    row_data: dict = {}  # noqa: RUF012


def _table(t, seed):
    rng, count = np.random.default_rng(seed), len(t)
    v, size, site = rng.uniform(1, 4, count), rng.integers(3, 9, count), np.arange(count) % 2
    table = {"t": t, "v": v, "site": np.array(["a", "b"])[site], "size": size, "bar": 0.1 + v / 20}
    table |= {"lon": rng.uniform(170, 179, count), "lat": rng.uniform(-40, -30, count)}
    table["offer"] = np.array(["a", "a", "b"])[np.arange(count) % 3]
    # The second output's columns end in 2.
    for end, f in {"": np.sin(t) + v / 9 + site / 4, "2": 0.2 - 0.7 * np.sin(t + 0.3)}.items():
        y, chance = f + rng.normal(0, 0.25, count), special.expit(3 * f)
        own = {"y": y, "limited": np.maximum(y, -0.4), "is_below": y < -0.4}
        own |= {"count": rng.poisson(size * np.exp(f)), "wins": rng.binomial(size, chance)}
        own |= {"class": np.where(rng.random(count) < chance, "wet", "dry"), "time": np.exp(y)}
        # These have a generator of their own, so that the columns above do not depend on them.
        other = np.random.default_rng([seed, len(end)])
        own |= {"rain": other.gamma(other.poisson(2 * np.exp(f))), "share": special.expit(y)}
        own |= {"rating": np.digitize(3 * f + other.logistic(size=count), [-1, 1, 3]) + 1}
        own |= {"slope": np.where(size > 4, np.cos(t) + other.normal(0, 0.2, count), np.nan)}
        table |= {name + end: values for name, values in own.items()}
    return pd.DataFrame(table, [f"day {day}" for day in t])


#: A model is fitted to all but the last two rows, and asked about `NEW`.
TABLE, NEW = _table(np.arange(1, 27) / 2, seed=0), _table(np.array([1.7, 6.15, 13.2]), seed=1)

FILTER, BASIS, APPROXIMATE = "state_space", "weight_space", ["vecchia", "inducing"]
SOLVERS = [FILTER, BASIS, *APPROXIMATE]
SLOPES = ["derivative", "gradient"]
NO_FORM = {"cannot serve": [FILTER, BASIS]}
NO_FILTER, NO_BASIS = {"cannot serve": [FILTER]}, {"cannot serve": [BASIS]}

KERNELS = {
    "Matern52": Feature(lambda c: bg.Matern52(on=c.on)),
    "SE": Feature(lambda c: bg.SE(on=c.on, isotropic=True), (), NO_FILTER),
    "RQ": Feature(lambda c: bg.RQ(on=c.on), (), NO_FILTER),
    "Matern12": Feature(lambda c: bg.Matern12(on=c.on), (), NO_BASIS, {"too rough": SLOPES}),
    "free order": Feature(lambda c: bg.Matern(nu=pm.Uniform.dist(1.6, 4), on=c.on), (), NO_FILTER),
    "drifting cycle": Feature(
        lambda c: bg.Periodic(period=6.3, on=0) * bg.Matern32(on=c.on), (), NO_BASIS
    ),
    "Oscillator": Feature(
        lambda c: bg.Oscillator(period=pm.Normal.dist(6.3, 0.3), on=0), (), NO_BASIS
    ),
    "sum": Feature(
        lambda c: bg.Matern32(on=c.on) + bg.Features(on=c.on) + bg.Constant(), (), NO_FILTER
    ),
    "Group": Feature(
        lambda c: bg.Matern52(on=c.on) + bg.Group(on=c.at("site")) * bg.Matern32(on=0),
        ("site",),
        NO_BASIS,
    ),
    "Slopes": Feature(
        lambda c: bg.Matern52(on=c.on) + bg.Group(on=c.at("site")) * bg.Slopes(c.name("t")),
        ("site",),
        NO_FORM,
    ),
    "Coregion": Feature(
        lambda c: bg.Coregion(c.at("site"), rank=1) * bg.Matern52(on=c.on), ("site",), NO_BASIS
    ),
    "ChangePoint": Feature(
        lambda c: bg.Matern52(on=c.on) + bg.ChangePoint(bg.Constant(), bg.Constant(), on=0),
        (),
        NO_FORM,
    ),
    "learned warp": Feature(lambda c: bg.SE(on=0).warped(), (), NO_FORM),
    "log warp": Feature(
        lambda c: bg.Matern52(on=c.on).warped("log"), (), NO_FORM | {"no log": ["dates"]}
    ),
    "globe": Feature(
        lambda c: bg.SE(on=c.on) + bg.Matern52(on=[c.at("lon"), c.at("lat")], sphere=True),
        ("lon", "lat"),
        NO_FORM,
    ),
    "own kernel": Feature(
        lambda c: own.Gibbs(growth=pm.Normal.dist(0, 0.03), scale=pm.Gamma.dist(6, 4), on=c.on),
        (),
        NO_FORM,
    ),
    "given priors": Feature(
        lambda c: bg.Matern32(
            amplitude=pm.StudentT.dist(4, mu=0, sigma=1),
            lengthscale=pm.Normal.dist([2, 5][: len(c.on)] if c.on[1:] else 2, 1),
            on=c.on,
        )
    ),
    "mixed priors": Feature(
        lambda c: bg.SE(amplitude=1, lengthscale={0: pm.Gamma.dist(6, 4)}, on=[0, c.at("v")]),
        ("v",),
        NO_FILTER,
    ),
    "LinearModel": Feature(
        bg.LinearModel,
        (),
        {"must be a basis": ["fixed mean", "own mean"], "argument 'solver'": SOLVERS},
        {"has no components": ["components", "plot_components"]},
        ("regressor",),
    ),
    "auto_gp": Feature(bg.auto_gp, (), NO_BASIS, {}, ("regressor",)),
}

MEANS = {
    "constant": Feature(lambda c: "constant"),
    "fixed mean": Feature(lambda c: 0.5, (), {}, {"so no weights": ["weight_posterior"]}),
    "linear": Feature(lambda c: "linear"),
    "bases": Feature(lambda c: bg.Fourier(6.3, 1, on=0) + bg.RadialBasis(2, on=c.on)),
    "Levels": Feature(lambda c: bg.Levels(c.at("site")) + bg.Polynomial(2, on=0), ("site",)),
    "Terms": Feature(lambda c: bg.Terms(f"{c.name('t')} * C({c.name('site')})"), ("site",)),
    "events": Feature(
        lambda c: bg.Events(c.at("offer")) + bg.Hinges(1, on=0) + bg.Shifts(2.5, on=c.at("v")),
        ("v", "offer"),
    ),
    "own mean": Feature(lambda c: own.Wave(height=pm.Normal.dist(0, 1), on=0) + bg.Polynomial(0)),
}

OBSERVATIONS = {
    "Gaussian": Feature(Observation("y", lambda c, rows: {})),
    "error bars": Feature(
        Observation("y", lambda c, rows: {"noise": rows.bar.to_numpy()}, {"noise_sd": "bar"})
    ),
    "GroupNoise": Feature(
        Observation("y", lambda c, rows: {"noise": bg.GroupNoise(c.at("site"))}), ("site",)
    ),
    "StudentTNoise": Feature(
        Observation("y", lambda c, rows: {"noise": bg.StudentTNoise()}),
        refused_by={"only single rows": ["loo_of_groups"]},
    ),
    "VaryingNoise": Feature(Observation("y", lambda c, rows: {"noise": bg.VaryingNoise(on=0)})),
    "Poisson": Feature(
        Observation(
            "count", lambda c, rows: {"likelihood": bg.Poisson(rows["size"])}, {"exposure": "size"}
        ),
        refused_by={"exposure of new rows": ["regressor"]},
    ),
    "NegativeBinomial": Feature(
        Observation("count", lambda c, rows: {"likelihood": bg.NegativeBinomial()})
    ),
    "Bernoulli": Feature(
        Observation("class", lambda c, rows: {"likelihood": bg.Bernoulli("probit")})
    ),
    "Binomial": Feature(
        Observation(
            "wins", lambda c, rows: {"likelihood": bg.Binomial(rows["size"])}, {"trials": "size"}
        ),
        refused_by={"trials of new rows": ["regressor"]},
    ),
    "Gamma": Feature(Observation("time", lambda c, rows: {"likelihood": bg.Gamma()})),
    "Tweedie": Feature(Observation("rain", lambda c, rows: {"likelihood": bg.Tweedie()})),
    "Beta": Feature(Observation("share", lambda c, rows: {"likelihood": bg.Beta()})),
    "Ordinal": Feature(Observation("rating", lambda c, rows: {"likelihood": bg.Ordinal()})),
    "Censored": Feature(
        Observation(
            "limited",
            lambda c, rows: {"likelihood": bg.Censored(is_below=c.by_output(rows, "is_below"))},
            {"is_below": "is_below"},
        ),
        refused_by={"censored row has no value": ["backtest"]},
    ),
    "own likelihood": Feature(
        Observation(
            "time", lambda c, rows: {"likelihood": LogLogistic(shape=pm.LogNormal.dist(1.5, 0.5))}
        ),
        refused_by={"no known mean": ["regressor"]},
    ),
}

UNTRANSFORMED = {
    "takes no transform": [
        "Poisson",
        "NegativeBinomial",
        "Bernoulli",
        "Binomial",
        *("Gamma", "Tweedie", "Beta", "Ordinal"),
        "own likelihood",
    ],
    "error bars .* cannot use": ["error bars"],
}
#: The name of each, and the map to y from the model's scale.
TRANSFORMS = {
    "no transform": Feature((None, lambda y: y)),
    "log": Feature(("log", np.exp), (), UNTRANSFORMED, {}, ("regressor",)),
    "logit": Feature(("logit", special.expit), (), UNTRANSFORMED, {}, ("regressor",)),
    "nonnegative": Feature(
        ("nonnegative", lambda y: y + 1.5),
        refused_with={
            "takes no transform": UNTRANSFORMED["takes no transform"],
            "limits of its own": ["Censored"],
        },
        absent_from=("regressor",),
    ),
}

NO_EXPRESSION = {'solver="dense"': ["to_pytensor"]}
SOLVING = {
    "dense": Feature("auto"),
    FILTER: Feature(FILTER, (), {}, NO_EXPRESSION),
    BASIS: Feature(BASIS, (), {}, NO_EXPRESSION),
    "vecchia": Feature("vecchia", (), {}, NO_EXPRESSION | {"small jumps": ["gradient"]}),
    "inducing": Feature("inducing", (), {}, NO_EXPRESSION),
}


def _dated(frame):
    days = pd.to_timedelta(frame.t, "D")
    return frame.assign(t=pd.Timestamp("2021-03-01", tz="Asia/Tokyo") + days)


def _as_array(frame):
    return frame.replace({"a": 0, "b": 1}).to_numpy(float)


def _with_units(frame):
    return {name: v.to_numpy() * u.m if name == "t" else v.to_numpy() for name, v in frame.items()}


#: Each turns a frame of the inputs into X.
INPUTS = {
    "frame": Feature(lambda frame: frame),
    "two inputs": Feature(_as_array, ("v",), NO_FILTER),
    "dates": Feature(_dated),
    "units": Feature(_with_units),
    "outputs": Feature(
        lambda frame: frame,
        (),
        NO_BASIS
        | {"one column of y": ["LinearModel", "auto_gp", "own mean", "Bernoulli", "Ordinal"]}
        | {"cannot serve several outputs": ["StudentTNoise", "VaryingNoise"]},
    ),
}

ON_SLOPES = {
    "too rough": ["Matern12"],
    "neither measured slopes nor a constraint": SOLVERS,
    "unexpected keyword": ["LinearModel"],
    "may choose a kernel that has no slope": ["auto_gp"],
    "one column of y": ["outputs"],
}
#: Each gives the model's arguments for some rows.
SHAPES = {
    "any shape": Feature(lambda c, rows: {}),
    "measured slopes": Feature(
        lambda c, rows: {"slopes": {0: rows.slope.to_numpy()}}, (), ON_SLOPES, {}, ("regressor",)
    ),
    "monotone": Feature(
        lambda c, rows: {"decreasing": 0},
        (),
        ON_SLOPES,
        {"PyMC cannot draw y": ["prior_predictive"]},
    ),
}

METHODS = {name: Feature(name) for name in ["mcmc", "metropolis", "nuts", "map", "laplace"]}

AXES = {
    "kernel": KERNELS,
    "mean": MEANS,
    "observation": OBSERVATIONS,
    "transform": TRANSFORMS,
    "solver": SOLVING,
    "input": INPUTS,
    "shape": SHAPES,
    "method": METHODS,
}
FEATURES = {name: feature for axis in AXES.values() for name, feature in axis.items()}
