"""`auto_gp` with default arguments, on single jobs. `competitions.py` has the collections."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg
from benchmarks.common import concrete_halves, data_file, timed, verdict
from benchmarks.competitions import SIX, tasks_of
from benchmarks.forecasters import Task, forecast, scores, theirs

AUTOMATIC_STATISTICIAN = {
    "airline": 16.67,
    "solar": 0.383,
    "mauna": 1.925,
    "wheat": 45.6,
    "temperature": 2.76,
    "internet": 5_160,
    "call_centre": 40.7,
}


def command():
    """The monthly series of middling length, with its backtest and report."""
    tasks = sorted(tasks_of("m3_monthly", SIX["m3_monthly"]).values(), key=lambda t: len(t.y))
    task = tasks[len(tasks) // 2]
    with tempfile.TemporaryDirectory() as folder:
        task.past.assign(y=task.y).to_csv(path := Path(folder, "data.csv"), index=False)
        flags = f"--x date --y y --horizon 18 --out {folder}".split()
        words = [sys.executable, "-m", "bayesgp", "forecast", path, *flags]
        seconds, _ = timed(partial(subprocess.run, check=True, capture_output=True), words)
        until_forecast = Path(folder, "forecast.csv").stat().st_mtime - path.stat().st_mtime
    yield (
        f"{len(task.y)} rows: {until_forecast:.1f} s until forecast.csv, and {seconds:.1f} s in "
        f"all; over 12 s, {verdict(seconds / 12, most=1)}"
    )


def retail():
    """One table of many series, with its last year held out."""
    table = pd.read_csv(data_file("retail_long.csv"), parse_dates=["month"])
    is_later = table.month > table.month.max() - pd.DateOffset(years=1)
    past, later = table[~is_later], table[is_later]
    models = bg.auto_gp(past[["month", "product"]], past.turnover)
    seconds, idata = timed(bg.fit, models, random_seed=0, progressbar=False)
    found = bg.predict(idata, later, ci_prob=0.9).to_dataframe()
    naive = table.groupby("product").turnover.shift(12)[is_later]
    own, naives = ((later.turnover - each).abs().mean() for each in (found.y_median, naive))
    covered = later.turnover.between(found.y_lower, found.y_upper).mean()
    megabytes = idata.nbytes / len(models) / 1e6
    yield f"{len(models)} series in {seconds:.0f} s, and {megabytes:.1f} MB each"
    yield f"MAE over naive: {verdict(own / naives, most=0.75)}; 90% intervals cover {covered:.0%}"
    _, _, _, lower, upper = bg.total(idata, horizon=12, ci_prob=0.9, random_seed=0).iloc[0]
    yield f"the grand total is {later.turnover.sum():,.0f}, against {lower:,.0f} to {upper:,.0f}"


def seat_belts():
    """The manual's recipe for an intervention, on Britain's seat-belt law of 1983."""
    table = pd.read_csv(data_file("seatbelts.csv"))
    table["month"] = pd.date_range("1969-01-01", periods=len(table), freq="MS")
    before, after = table[table.law == 0], table[table.law == 1]
    for name in ("drivers", "front", "rear"):
        idata = bg.fit(bg.auto_gp(before.month, before[name]), random_seed=0, progressbar=False)
        without = bg.total(idata, horizon=len(after), random_seed=0).iloc[0]
        least, median, most = after[name].sum() / without[["upper", "median", "lower"]] - 1
        yield f"{name}: {median:+.0%}, from {least:+.0%} to {most:+.0%}"


def automatic_statistician():
    ratios = {}
    for name, rows in pd.read_csv(data_file("autostat_series.csv")).groupby("series"):
        past, later = rows[rows.split == "train"], rows[rows.split != "train"]
        seconds, (quantiles, *_) = timed(forecast, past.x, past.y, later.x, cores=None)
        rmse = np.sqrt(np.mean((later.y - quantiles[9]) ** 2))
        ratios[name] = rmse / AUTOMATIC_STATISTICIAN[name]
        yield f"{name}: RMSE {rmse:.4g}, {ratios[name]:.2f} × theirs; {seconds:.0f} s"
    yield f"geometric mean: {verdict(np.exp(np.log(list(ratios.values())).mean()), most=1)}"


def births():
    table = pd.read_csv(data_file("births_usa_1969_1988.csv"), parse_dates=["date"])
    table = table[["date"]].assign(y=table.births.astype(float))
    task = Task.of(table[table.date < "1988"], table[table.date >= "1988"], 7)
    seconds, (quantiles, *_) = timed(forecast, task.past, task.y, task.future, cores=None)
    own, other = scores(quantiles, task.actual), theirs("Prophet", {"births": task}).iloc[0]
    yield f"{seconds:.0f} s; over 5 minutes, {verdict(seconds / 300, most=1)}"
    for key, name in {"mae": "MAE", "crps": "CRPS"}.items():
        ratio = verdict(own[key] / other[key], most=1)
        yield f"{name} {own[key]:.0f}, against Prophet's {other[key]:.0f}: {ratio}"
    yield f"90% intervals cover {own['coverage']:.0%}, and Prophet's {other['coverage']:.0%}"


def concrete():
    (X, y), (X_test, y_test) = concrete_halves()
    seen = set(X.assign(y=y).itertuples(index=False))
    is_new = [row not in seen for row in X_test.assign(y=y_test).itertuples(index=False)]
    nlpd = {}
    for build in (bg.GP, bg.auto_gp):
        chosen, model = timed(build, X, y)
        seconds, idata = timed(bg.fit, model, random_seed=0, progressbar=False)
        nlpd[build] = -bg.predict(idata, X_test[is_new], y=y_test[is_new]).log_density.mean().item()
        yield f"{build.__name__}: NLPD {nlpd[build]:.3f}; {chosen:.0f} + {seconds:.0f} s"
    gain = nlpd[bg.GP] - nlpd[bg.auto_gp]
    yield f"on {sum(is_new)} rows it gains {gain:.3f}; over 0.1, {verdict(gain / 0.1, least=1)}"
