"""`auto_gp` with default arguments, beside statsforecast's and Prophet's forecasts."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg
from bayesgp.prediction.moments import predictive_mixture
from bayesgp.trace.posterior import Posterior
from benchmarks.common import concrete_halves, data_file, timed, verdict

#: Every method's CRPS is twice its mean pinball loss at these quantiles.
PROBABILITIES = np.arange(1, 20) / 20
#: For each part of M3: the steps in a year, and the target MASE.
M3 = {"monthly": (12, 0.81), "quarterly": (4, 1.035)}
#: Each peer, and that it runs on every so-manyth series.
PEERS = {"AutoETS": 1, "Theta": 1, "AutoARIMA": 5, "Prophet": 5}
AUTOMATIC_STATISTICIAN = {
    "airline": 16.67,
    "solar": 0.383,
    "mauna": 1.925,
    "wheat": 45.6,
    "temperature": 2.76,
    "internet": 5_160,
    "call_centre": 40.7,
}


def ours(task, cores=1):
    """The quantiles of the forecast, whether the fit warned, and the time."""

    def run(x, y, future):
        with warnings.catch_warnings(record=True, action="always", category=bg.FitWarning) as seen:
            idata = bg.fit(bg.auto_gp(x, y), random_seed=0, cores=cores, progressbar=False)
        posterior = Posterior.of(idata)
        mixture = predictive_mixture(posterior, posterior.data.schema.read(future))
        return np.array([mixture.quantile(p) for p in PROBABILITIES]), bool(seen)

    seconds, (quantiles, has_warned) = timed(run, *task)
    return quantiles, has_warned, seconds


def theirs(peer, tasks, season):
    """The quantiles of each forecast, and the median time."""
    python = os.environ.get("BAYESGP_PEERS", ".venv-peers/bin/python")
    series = [
        {"dates": [*map(str, x)], "y": list(y), "future": [*map(str, new)], "season": season}
        for x, y, new in tasks
    ]
    request = json.dumps({"peer": peer, "probabilities": list(PROBABILITIES), "series": series})
    command = [python, str(Path(__file__).with_name("forecast_peers.py"))]
    printed = subprocess.run(command, input=request, text=True, stdout=subprocess.PIPE, check=True)
    quantiles, seconds = zip(*json.loads(printed.stdout), strict=True)
    return list(map(np.array, quantiles)), np.median(seconds)


def scores(quantiles, y, scale=1.0):
    """The median's mean absolute error, the CRPS, and the coverage of the 90% interval."""
    errors = y - quantiles
    crps = 2 * np.mean((PROBABILITIES[:, None] - (errors < 0)) * errors)
    coverage = np.mean((errors[0] >= 0) & (errors[-1] <= 0))
    return {"mase": np.abs(errors[9]).mean() / scale, "crps": crps / scale, "coverage": coverage}


def m3_series(part):
    """By name: the task, what followed, and the seasonal naive forecast's error in the past."""
    table, (season, _) = pd.read_csv(data_file(f"m3_{part}.csv"), parse_dates=["date"]), M3[part]
    found = {}
    for name, rows in table.groupby("series"):
        past, later = rows[rows.test == 0], rows[rows.test == 1]
        scale = past.y.diff(season).abs().mean()
        found[name] = (past.date, past.y, later.date), later.y.to_numpy(), scale
    return found


def m3(part):
    series, (season, target) = m3_series(part), M3[part]
    tasks = {name: task for name, (task, *_) in series.items()}

    def table(names, forecasts):
        pairs = zip(names, forecasts, strict=True)
        return pd.DataFrame({name: scores(q, *series[name][1:]) for name, q in pairs}).T

    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        forecasts, warned, seconds = zip(*pool.map(ours, tasks.values()), strict=True)
    own = table(tasks, forecasts)
    mase, crps, coverage = own.mean()
    yield (
        f"ours, {len(own)} series: MASE {mase:.3f} ({'met' if mase <= target else 'MISSED'}), CRPS "
        f"{crps:.3f}, coverage {coverage:.1%} ({'met' if 0.86 <= coverage <= 0.94 else 'MISSED'}); "
        f"{np.median(seconds):.1f} s each on one core; {sum(warned)} fits warn"
    )
    for peer, stride in PEERS.items():
        names = list(tasks)[::stride]
        forecasts, seconds = theirs(peer, [tasks[name] for name in names], season)
        other, same = table(names, forecasts), own.loc[names]
        losses = (same.mase - other.mase).nlargest(3).round(1).to_dict()
        yield (
            f"{peer}, {len(names)} series: MASE {other.mase.mean():.3f} (ours "
            f"{same.mase.mean():.3f}), CRPS {other.crps.mean():.3f}, coverage "
            f"{other.coverage.mean():.1%}, {seconds:.2f} s; our CRPS is "
            f"{verdict(same.crps.mean() / other.crps.mean(), most=1)}; we lose most on {losses}"
        )


def one_series():
    """Every 36th monthly series in turn, on all cores; then one by the command."""
    tasks = [task for task, *_ in m3_series("monthly").values()][::36]

    def run(x, y, future):
        idata = bg.fit(bg.auto_gp(x, y), random_seed=0, progressbar=False)
        return bg.forecast(idata, len(future))

    first, *later = (timed(run, *task)[0] for task in tasks)
    median = np.median(later)
    yield (
        f"choose, fit, forecast: {first:.1f} s at first, then a median of {median:.1f} s "
        f"({min(later):.1f} to {max(later):.1f}); over 3 s, {verdict(median / 3, most=1)}"
    )
    x, y, _ = sorted(tasks, key=lambda task: len(task[0]))[len(tasks) // 2]
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"x": x, "y": y}).to_csv(path := Path(folder, "data.csv"), index=False)
        flags = f"--x x --y y --horizon 18 --out {folder}".split()
        command = [sys.executable, "-m", "bayesgp", "forecast", path, *flags]
        seconds, _ = timed(partial(subprocess.run, check=True, capture_output=True), command)
        until_forecast = Path(folder, "forecast.csv").stat().st_mtime - path.stat().st_mtime
    yield (
        f"the command, {len(x)} rows: {until_forecast:.1f} s until forecast.csv; over 10 s, "
        f"{verdict(until_forecast / 10, most=1)}; {seconds:.0f} s with the backtest and the report"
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
    ours, theirs = ((later.turnover - each).abs().mean() for each in (found.y_median, naive))
    covered = later.turnover.between(found.y_lower, found.y_upper).mean()
    yield f"{len(models)} series in {seconds:.0f} s, and {idata.nbytes / len(models) / 1e6:.1f} MB each"
    yield f"MAE over naive: {verdict(ours / theirs, most=0.75)}; 90% intervals cover {covered:.0%}"
    _, _, _, lower, upper = bg.total(idata, horizon=12, ci_prob=0.9, random_seed=0).iloc[0]
    yield f"the grand total is {later.turnover.sum():,.0f}, against {lower:,.0f} to {upper:,.0f}"


def automatic_statistician():
    ratios = {}
    for name, rows in pd.read_csv(data_file("autostat_series.csv")).groupby("series"):
        past, later = rows[rows.split == "train"], rows[rows.split != "train"]
        quantiles, _, seconds = ours((past.x, past.y, later.x), cores=None)
        rmse = np.sqrt(np.mean((later.y - quantiles[9]) ** 2))
        ratios[name] = rmse / AUTOMATIC_STATISTICIAN[name]
        yield f"{name}: RMSE {rmse:.4g}, {ratios[name]:.2f} × theirs; {seconds:.0f} s"
    yield f"geometric mean: {verdict(np.exp(np.log(list(ratios.values())).mean()), most=1)}"


def births():
    table = pd.read_csv(data_file("births_usa_1969_1988.csv"), parse_dates=["date"])
    past, later = table[table.date < "1988"], table[table.date >= "1988"]
    task = past.date, past.births.astype(float), later.date
    quantiles, _, seconds = ours(task, cores=None)
    [prophets], _ = theirs("Prophet", [task], 7)
    own, other = (scores(each, later.births.to_numpy()) for each in (quantiles, prophets))
    yield f"{seconds:.0f} s; over 5 minutes, {verdict(seconds / 300, most=1)}"
    for key, name in {"mase": "MAE", "crps": "CRPS"}.items():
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
