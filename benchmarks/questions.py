"""Formulas, effects, maps and scores by group, on the data of lme4, mgcv, sdmTMB and gstat."""

import tempfile
import tracemalloc
import warnings

import arviz as az
import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import bayesgp as bg
from benchmarks.common import data_file, in_new_process, timed, verdict

QUIET = {"random_seed": 0, "progressbar": False}
#: Each file's formula, and lme4's estimates with their standard errors.
MIXED = {
    "sleepstudy": (
        "Reaction ~ Days + (Days | Subject)",
        {"intercept": (251.41, 6.82), "Days": (10.47, 1.55)},
    ),
    "chickweight": (
        "log(weight) ~ Time * C(Diet) + I(Time**2) + (Time | Chick)",
        {f"Time:Diet[{k}]": (b, 0.0081) for k, b in {2: 0.0137, 3: 0.0275, 4: 0.0191}.items()},
    ),
}
CHICKS_THAT_START_ALIKE = (
    "log(weight) ~ s(Time, by=C(Diet)) + (0 + Time + I(Time**2) + I(Time**3) | Chick)"
)
#: From formula to trace, each with its own defaults. Imports are not timed.
RACE = """
import sys, time, pandas as pd
from {package} import {names}
formula, data, start = sys.argv[1], pd.read_csv(sys.argv[2]), time.perf_counter()
{fit}
print(time.perf_counter() - start)
"""
OURS = RACE.format(
    package="bayesgp",
    names="fit, from_formula",
    fit="fit(from_formula(formula, data), progressbar=False)",
)
BAMBIS = RACE.format(
    package="bambi",
    names="Model",
    fit="Model(formula, data).fit(inference_method='nutpie', progressbar=False)",
)


def read(name, **options):
    return pd.read_csv(data_file(f"{name}.csv"), **options)


def agreement(found, reference):
    """The worst gaps between rows of an estimate and its sd, and the reference's."""
    found, reference = np.array(found, float), np.array(reference)
    gap = np.abs((found[:, 0] - reference[:, 0]) / reference[:, 1]).max()
    widths = np.abs(found[:, 1] / reference[:, 1] - 1).max()
    return f"in standard errors, {verdict(gap, most=0.25)}; sds off by {verdict(widths, most=0.2)}"


def mixed_models():
    for name, (formula, published) in MIXED.items():
        idata = bg.fit(bg.from_formula(formula, read(name)), **QUIET)
        table = az.summary(idata, var_names="mean_weights", kind="stats", round_to="none")
        found = table.loc[[f"mean_weights[{key}]" for key in published], ["mean", "sd"]]
        yield f"{name}, against lme4: {agreement(found, [*published.values()])}"
    for formula in (MIXED["chickweight"][0], CHICKS_THAT_START_ALIKE):
        idata = bg.fit(bg.from_formula(formula, read("chickweight")), **QUIET)
        with warnings.catch_warnings(action="ignore", category=bg.FitWarning):
            chick = bg.predict(idata, {"Time": [0], "Diet": [1], "Chick": ["new"]})
        passes = bg.check(idata).findings["new_groups"].ok
        yield (
            f"{formula}: a new chick weighs {chick.y_lower.item():.1f} to "
            f"{chick.y_upper.item():.1f} g, and new_groups {'passes' if passes else 'fails'}"
        )


def against_bambi():
    """Bambi's first run compiles from nothing, and its second finds that in the cache."""
    for name, (formula, _) in MIXED.items():
        with tempfile.TemporaryDirectory() as cache:
            flags, path = f"base_compiledir={cache}", data_file(f"{name}.csv")
            scripts = OURS, BAMBIS, BAMBIS
            runs = [in_new_process(each, formula, path, PYTENSOR_FLAGS=flags) for each in scripts]
        ours, *others = (float(printed.split()[-1]) for _, printed in runs)
        for run, theirs in zip(("first", "second"), others, strict=True):
            ratio = verdict(ours / theirs, most=0.2)
            yield f"{name}: {ours:.1f} s, against {theirs:.1f} s in Bambi's {run} run: {ratio}"


def wage():
    """The reference is least squares, with a cubic spline of age that has knots at its fifths."""
    data = read("wage")
    formula = "logwage ~ s(age) + year + education + jobclass"
    seconds, table = timed(lambda: bg.effects(bg.fit(bg.from_formula(formula, data), **QUIET)))
    knots = np.pad(data.age.quantile(np.linspace(0, 1, 6)), 3, "edge")
    lines = pd.get_dummies(data[["year", "education", "jobclass"]], drop_first=True, dtype=float)
    design = np.hstack([lines - lines.mean(), BSpline.design_matrix(data.age, knots, 3).toarray()])
    weights, [squares], rank, _ = np.linalg.lstsq(design, data.logwage)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (len(data) - rank))
    found = table.loc[["year", "education", "jobclass"], ["mean", "sd"]]
    yield f"against a spline regression: {agreement(found, np.c_[weights, errors][: len(found)])}"
    yield f"fit and table in {seconds:.1f} s; over 15, {verdict(seconds / 15, most=1)}"


def maps():
    hauls = read("pcod").query("density > 0").sample(250, random_state=0)
    formula = "log(density) ~ s(X, Y, kernel='Matern32') + s(log(depth))"
    idata, grid = bg.fit(bg.from_formula(formula, hauls), **QUIET), read("pcod_grid")
    fine = grid.sample(100_000, replace=True, random_state=0)
    fine[["X", "Y"]] += np.random.default_rng(0).uniform(-1, 1, (len(fine), 2))
    few, many = (timed(bg.sample_functions, idata, X, draws=500, **QUIET)[0] for X in (grid, fine))
    tracemalloc.start()
    bg.sample_functions(idata, grid, draws=500, **QUIET)
    gigabytes = tracemalloc.get_traced_memory()[1] / 1e9
    tracemalloc.stop()
    yield f"500 draws of {len(grid):,} cells in {few:.1f} s; over 10, {verdict(few / 10, most=1)}"
    yield f"their peak memory over 1 GB: {verdict(gigabytes, most=1)}"
    per_cell = verdict(many / len(fine) / (few / len(grid)), most=1.25)
    yield f"{len(fine):,} cells in {many:.0f} s; the time for each, over that: {per_cell}"


def kriging_errors(days):
    """Each value less its ordinary kriging from that day's others, by one exponential variogram."""

    def precisions(logs):
        sill, reach, nugget = np.exp(logs)
        for day in days:
            distances = cdist(day[["x", "y"]], day[["x", "y"]])
            inverse = np.linalg.inv(sill * np.exp(-distances / reach) + nugget * np.eye(len(day)))
            ones = inverse.sum(axis=0)
            volume = np.log(ones.sum()) - np.linalg.slogdet(inverse)[1]
            yield inverse - np.outer(ones, ones) / ones.sum(), day.pm10.values, volume

    def restricted_deviance(logs):
        return sum(y @ precision @ y + volume for precision, y, volume in precisions(logs))

    best = minimize(restricted_deviance, np.log([100, 2e5, 10]), method="Nelder-Mead").x
    return np.concatenate([P @ y / np.diag(P) for P, y, _ in precisions(best)])


def stations():
    data = read("pm10_germany_2005", parse_dates=["date"]).query("date < '2005-04-01'")
    formula = (
        "pm10 ~ altitude + s(date, kernel='Matern12') + s(x, y, date, kernel='Matern12')"
        " + (1 | station)"
    )
    seconds, idata = timed(bg.fit, bg.from_formula(formula, data), "map", **QUIET)
    scoring, table = timed(bg.residuals, idata, groups="station")
    ours = np.sqrt(np.mean((table.pm10 - table["median"]) ** 2))
    theirs = np.sqrt(np.mean(kriging_errors([day for _, day in data.groupby("date")]) ** 2))
    yield f"{len(data):,} rows: {seconds:.0f} s to fit by MAP, and {scoring:.0f} s to score"
    yield f"RMSE {ours:.2f}, against kriging's {theirs:.2f}: {verdict(ours / theirs, most=1)}"
