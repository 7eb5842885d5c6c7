"""The models, questions and public interface that a release is held to.

Only public names are used, so that this file also runs on the released commit. There,
`python -m tests.release.record format_N` saves what the release gave.
"""

import argparse
import inspect
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.sklearn import BayesGPClassifier, BayesGPRegressor


class Wendland(bg.Stationary):
    """A user's kernel, with an attribute of its own, that reads how many columns it has."""

    def __init__(self, extra=0, **options):
        super().__init__(**options)
        self.extra = extra

    def correlation(self, r):
        power = len(self.on) // 2 + 3 + self.extra
        return pt.maximum(1 - r / 4, 0) ** power * (power * r / 4 + 1)


class Hinges(bg.Basis):
    def __init__(self, knots, **options):
        super().__init__(**options)
        self.knots = knots

    def features(self, x):
        return pt.maximum(x - np.array(self.knots), 0)


class Tapered(bg.Matern32):
    """It holds one of our kernels, and has attributes that are named like its defaults."""

    def __init__(self, **options):
        super().__init__(**options)
        self.inner, self.power = [bg.Matern(nu=2.5)], 1.0

    def correlation(self, r, nu=None, power=2.0):
        assert nu is None and self.nu == 1.5
        return self.inner[0].correlation(r) * pt.exp(-(r**power) / 9)


class Renamed(bg.Matern):
    """It changes nothing."""


class Ramp(bg.Mean):
    def values(self, x, height, start=2.0):
        return height * pt.softplus(x[:, 0] - start)


class Waiting(bg.Likelihood):
    """Weibull times, whose scale is `pace` times exp f."""

    discrete = False
    row_data = ("pace",)

    def log_density(self, y, f, shape, pace=1):
        z = shape * (pt.log(y / pace) - f)
        return pt.log(shape / y) + z - pt.exp(z)

    def log_cdf(self, y, f, shape, pace=1):
        return pt.log1mexp(-pt.exp(shape * (pt.log(y / pace) - f)))

    def draw(self, f, rng, shape, pace=1):
        return pace * np.exp(f) * rng.weibull(shape)

    def inverse_link(self, f):
        return pt.exp(f)


def _table(rows, seed):
    rng = np.random.default_rng(seed)
    u, v = rng.uniform(0, 10, (2, rows))
    when = pd.Timestamp("2020-03-01") + pd.to_timedelta(np.round(240 * u), "h")
    table = pd.DataFrame({"u": u, "v": v, "when": when, "site": rng.choice(["a", "b"], rows)})
    y, size = np.sin(u) + v / 10 + 0.2 * rng.normal(size=rows), 2 + np.round(v)
    share = 1 / (1 + np.exp(-2 * y))
    return table.assign(
        y=y,
        bar=0.1 + v / 50,
        size=size,
        share=share,
        amount=np.exp(y),
        is_below=y < -0.2,
        limited=np.exp(np.maximum(y, -0.2)),
        count=np.round(size * np.exp(y)),
        wins=np.round(size * share),
        state=np.where(y > 0.5, "wet", "dry"),
        other=40 - 9 * y + rng.normal(size=rows),
        third=y + rng.normal(size=rows),
        lon=(170 + 2 * u + 180) % 360 - 180,
        lat=3 * v - 40,
        zoned=when.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        month=pd.date_range("2018" if seed == 0 else "2020-07", periods=rows, freq="MS"),
        sales=50 + np.arange(rows) + 9 * np.sin(np.arange(rows) * np.pi / 6) + y,
    )


TABLE = _table(30, seed=0)
NEW = pd.concat([_table(3, seed=1), TABLE[:1].assign(u=11.5)], ignore_index=True)


class Case(NamedTuple):
    columns: list
    build: object
    method: str
    #: The terms to ask for, and those of them that have a derivative along the first column.
    components: tuple = ()
    smooth: tuple | None = None
    #: The column of y, or the columns; and the column of each of the model's row data.
    y: str | list = "y"
    row_data: dict | None = None
    #: How many of the last rows come later, through `update`.
    later: int = 0


def _gp(kernel, **options):
    return lambda X, y: bg.GP(X, y, kernel, **options)


FORMAT_1 = {
    "metropolis": Case(["u", "v"], _gp(bg.SE(), mean="linear"), "mcmc", ("se", "mean")),
    "nuts": Case(
        ["u"],
        _gp(bg.Matern32(amplitude=pm.HalfNormal.dist(2)), noise=bg.StudentTNoise()),
        "nuts",
    ),
    "laplace": Case(
        ["when", "site"],
        _gp(
            bg.Matern52(on="when").named("shared")
            + bg.Group() * bg.Matern12(on="when", lengthscale=pd.Timedelta("30D")),
            noise=bg.KnownNoise(TABLE.bar, extra=None),
        ),
        "laplace",
        ("shared", "product"),
        smooth=("shared",),
    ),
    "map": Case(
        ["u", "v"],
        _gp(
            (bg.RQ(isotropic=True) + bg.Constant())
            * bg.Periodic(period=pm.Uniform.dist(5, 8), on=0)
            + bg.Features(bg.Polynomial(2), on="v"),
            mean=bg.Fourier(6.3, 1, on="u"),
            noise=bg.VaryingNoise(on="v"),
        ),
        "map",
        ("product", "features", "mean"),
    ),
    "exact": Case(
        ["u", "v"],
        _gp(
            bg.Matern(nu=1.8, amplitude=1, lengthscale={"u": 2, "v": 9})
            + bg.Features(weight_cov=[[0.02, 0.01], [0.01, 0.03]]),
            mean=0.5,
            noise=0.2,
        ),
        "mcmc",
        ("matern", "features"),
    ),
    "free_order": Case(
        ["u"], _gp(bg.Matern(nu=pm.Uniform.dist(1.2, 4)), mean_scale=2), "metropolis"
    ),
    "own_classes": Case(
        ["u", "v"],
        _gp(Wendland(1) + bg.Features(Hinges([3, 6], on="v")), mean=Hinges([5.0], on="u")),
        "map",
        ("wendland", "features", "mean"),
    ),
    "subclasses": Case(
        ["u"],
        _gp(Tapered() + Renamed(nu=1.1, amplitude=0.1, lengthscale=3)),
        "map",
        ("tapered", "renamed"),
        smooth=("renamed",),
    ),
    "linear_bases": Case(
        ["u", "v"],
        lambda X, y: bg.LinearModel(X, y, bg.RadialBasis(6, on="u") + bg.Polynomial(1, on="v")),
        "mcmc",
    ),
    "linear_bars": Case(
        ["u", "v"],
        lambda X, y: bg.LinearModel(X, y, weight_cov=[1, 2], intercept=False, noise=TABLE.bar),
        "map",
    ),
    "filter_cycle": Case(
        ["u"],
        _gp(bg.Matern32() * bg.Periodic(period=6.3) + bg.Matern52(), solver="state_space"),
        "laplace",
        ("product", "matern52"),
    ),
    "sines": Case(
        ["u", "v"],
        _gp(bg.SE(on="u") + bg.Features(on="v"), noise=TABLE.bar, solver="weight_space"),
        "map",
        ("se", "features"),
    ),
    "neighbours": Case(["u", "v"], _gp(bg.Matern32(), solver="vecchia"), "map"),
}

FORMAT_2 = {
    "counts": Case(
        ["u"],
        _gp(bg.Matern52(), likelihood=bg.NegativeBinomial(TABLE["size"])),
        "mcmc",
        y="count",
        row_data={"exposure": "size"},
    ),
    "filtered_counts": Case(
        ["u"],
        _gp(bg.Matern32(), likelihood=bg.Poisson(TABLE["size"]), solver="state_space"),
        "laplace",
        y="count",
        row_data={"exposure": "size"},
    ),
    "classes": Case(["u"], _gp(bg.SE(), likelihood=bg.Bernoulli("probit")), "map", y="state"),
    "proportions": Case(
        ["u", "v"],
        lambda X, y: bg.LinearModel(
            X, y, bg.RadialBasis(4, on="u"), likelihood=bg.Binomial(TABLE["size"])
        ),
        "nuts",
        y="wins",
        row_data={"trials": "size"},
    ),
    "limits": Case(
        ["u"],
        _gp(bg.RQ(), transform="log", likelihood=bg.Censored(is_below=TABLE.is_below)),
        "map",
        y="limited",
        row_data={"is_below": "is_below"},
    ),
    "own_likelihood": Case(
        ["u"],
        _gp(Wendland(), likelihood=Waiting(shape=pm.LogNormal.dist(1, 1), pace=1 + TABLE.bar)),
        "map",
        y="amount",
        row_data={"pace": "size"},
    ),
    "shares": Case(
        ["u", "v"],
        _gp(bg.SE(on="u") + bg.Features(on="v"), transform="logit", noise=bg.VaryingNoise(on="v")),
        "map",
        ("se", "features"),
        y="share",
    ),
    "outputs": Case(["u"], _gp(bg.Matern52(), mean="linear"), "laplace", y=["y", "other"]),
    "ranked_outputs": Case(
        ["u"], _gp(bg.Coregion("output", rank=1) * bg.Matern32()), "map", y=["y", "other", "third"]
    ),
    "levels": Case(
        ["u", "site"],
        _gp(
            bg.SE() + (bg.Group() * bg.Matern12()).named("own"),
            mean=bg.Levels("site") + bg.Fourier(6.3, 1, on="u") + bg.Polynomial(1, on="u"),
            noise=bg.GroupNoise("site", error_bars=TABLE.bar),
        ),
        "map",
        ("se", "own", "mean"),
        smooth=("se",),
    ),
    "change": Case(
        ["zoned"],
        _gp(bg.ChangePoint(bg.Constant(), bg.Matern32(), location=("2020-04-01", "2020-05-01"))),
        "laplace",
    ),
    "warps": Case(
        ["u", "v"], _gp(bg.SE(on="u").warped() * bg.Matern52(on="v").warped("log")), "map"
    ),
    "globe": Case(["lon", "lat"], _gp(bg.Matern52(on=["lon", "lat"], sphere=True)), "map"),
    "inducing": Case(["u", "v"], _gp(bg.Matern(nu=3.5), solver="inducing"), "map"),
    "chosen": Case(["month"], bg.auto_gp, "map", smooth=("mean",), y="sales"),
    "outliers": Case(
        ["u"], _gp(bg.SE(amplitude=1), noise=bg.StudentTNoise(df=4), solver="dense"), "mcmc"
    ),
    "cycles": Case(
        ["u", "v"],
        _gp(
            bg.Oscillator(period=pm.Normal.dist(6.3, 0.2), on="u") + bg.Periodic(period=9, on="v"),
            mean=Ramp(height=pm.Laplace.dist(0, 1), start=3.0, on="v"),
            noise=bg.KnownNoise(TABLE.bar, extra=pm.Gamma.dist(2, 20)),
        ),
        "map",
        ("oscillator", "periodic", "mean"),
    ),
    "unstored_priors": Case(
        ["u"],
        _gp(bg.SE(amplitude=pm.StudentT.dist(4, mu=1, sigma=1), lengthscale=pm.Wald.dist(2, 3))),
        "map",
    ),
    "updated": Case(["u"], _gp(bg.Matern52()), "metropolis", later=2),
}

#: By the name of its folder: the models that each release recorded.
RELEASES = {"format_1": FORMAT_1, "format_2": FORMAT_2}
CASES = FORMAT_1 | FORMAT_2


def model(name):
    case = CASES[name]
    first = TABLE[: len(TABLE) - case.later]
    return case.build(first[case.columns], first[case.y])


def fitted(name):
    short = {"draws": 50, "chains": 2, "tune": 100, "random_seed": 1, "progressbar": False}
    case = CASES[name]
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):  # the runs are short
        idata = bg.fit(model(name), case.method, **short)
        if not case.later:
            return idata
        return bg.update(idata, TABLE[case.columns][-case.later :], TABLE.y[-case.later :], **short)


def numbers(name, idata):
    """The answers that involve no random draws, by question."""
    case, found = CASES[name], {}
    bars = {"noise_sd": NEW.bar} if "noise_sd" in idata.constant_data else {}
    row_data = {name: NEW[column] for name, column in (case.row_data or {}).items()}
    questions = {"f": {"y": NEW[case.y], "row_data": row_data, **bars}}
    questions |= {term: {"component": term} for term in case.components}
    questions["derivative"] = {"derivative": case.columns[0], "component": case.smooth}
    for title, options in questions.items():
        answer = bg.predict(idata, NEW[case.columns], ci_prob=0.9, draws=20, **options)
        found |= {f"{title}: {key}": values.values.tolist() for key, values in answer.items()}
    with warnings.catch_warnings(action="ignore"):  # short runs, and MAP's optimism
        score = bg.loo(idata)
    return found | {"loo": [score.elpd, score.p], "loo by row": score.elpd_i.values.tolist()}


def log_likelihood(name, idata):
    """That of the model built anew, at the trace's first draw."""
    values = {key: idata.posterior[key].values[0, 0] for key in idata.log_prior.data_vars}
    return model(name).log_marginal_likelihood(**values)


def verdicts(idata):
    return {name: [f.verdict, f.p_value] for name, f in bg.check(idata).findings.items()}


def contents(idata):
    """The names in a trace."""
    found = {f"attribute {name}" for name in idata.attrs}
    for group, node in idata.children.items():
        found |= {f"{group}/{name}{v.dims}" for name, v in node.variables.items()}
    return sorted(found)


def regressor():
    """It holds an object from each module that a regressor's pickle can name."""
    kernel = (
        bg.Matern32(on="u") * bg.Periodic(period=6.3, on="u")
        + bg.RQ(alpha=2, lengthscale=5, on="v")
        + bg.Features(bg.Polynomial(1), on="v")
    )
    mean = bg.Fourier(6.3, 1, on="u") + bg.RadialBasis(2, on="v")
    noise = bg.KnownNoise(0.1, extra=None)
    return BayesGPRegressor(kernel, mean=mean, noise=noise, method="map", random_state=0)


def classifier():
    return BayesGPClassifier(bg.SE(), link="probit", method="map", random_state=0)


def signatures():
    """For each public function, class and method: its arguments' names, kinds and defaults."""
    public = {name: getattr(bg, name) for name in bg.__all__ if name != "FitWarning"}
    public |= {cls.__name__: cls for cls in (BayesGPRegressor, BayesGPClassifier)}
    for owner, cls in list(public.items()):
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            is_public = not name.startswith("_") or name in ("__call__", "__add__", "__mul__")
            if is_public and method.__module__.startswith("bayesgp"):
                public[f"{owner}.{name}"] = method
    return {
        name: [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(function).parameters.values()
        ]
        for name, function in public.items()
    }


def flags():
    """For each command and flag: its kind, count, default, choices, and whether it is required."""
    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    with stop as parse_args:
        try:
            main([])
        except SystemExit:
            parser = parse_args.call_args.args[0]
    [chooser] = (action for action in parser._actions if action.choices)
    commands, chooser.dest = chooser.choices, argparse.SUPPRESS  # which no user sees
    return {
        f"{command} {' '.join(a.option_strings) or a.dest}": {
            "kind": [type(a).__name__, a.nargs, a.default],
            "choices": list(a.choices or ()),
            "required": a.required,
        }
        for command, own in [("bayesgp", parser), *commands.items()]
        for a in own._actions
    }
