"""`auto_gp` on public collections of series, beside statsforecast, Prophet and Chronos-2."""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.common import data_file, verdict
from benchmarks.forecasters import Task, ours, theirs

#: A quicker run takes only every so-manyth series of each collection's sample.
THINNING = int(os.environ.get("BAYESGP_THINNING", "1"))
#: Each peer, and that it runs on every so-manyth of the series that we forecast.
PEERS = {"Chronos-2": 1, "AutoETS": 1, "AutoARIMA": 5, "Prophet": 5}
WEEK = 7 * 24


class Collection(NamedTuple):
    season: int
    #: The targets: a MASE, and our CPU time over AutoARIMA's.
    mase: float | None = None
    cpu: float | None = None
    #: The sample is every so-manyth series.
    stride: int = 1
    peers: tuple[str, ...] = tuple(PEERS)


SIX = {
    "m3_monthly": Collection(12, 0.81, cpu=0.5),
    "m3_quarterly": Collection(4, 1.035),
    "m3_yearly": Collection(1, 2.75),
    "m1_quarterly": Collection(4, 1.55),
    "tourism_monthly": Collection(12, 1.43, cpu=1),
    "m4_hourly": Collection(24, stride=3, peers=("Chronos-2", "AutoETS", "Prophet")),
}
CAR_PARTS = Collection(12, stride=10, peers=("Chronos-2", "AutoETS", "AutoARIMA"))


def read(name):
    return pd.read_csv(data_file(f"{name}.csv"), parse_dates=["date"])


def tasks_of(name, collection):
    """The sample's series, less those with gaps, which some peers refuse, or with no scale."""
    tasks = {
        label: Task.of(rows[rows.test == 0], rows[rows.test == 1], collection.season)
        for label, rows in read(name).groupby("series")
        if rows.y.notna().all()
    }
    return every(collection.stride * THINNING, {k: t for k, t in tasks.items() if t.scale > 0})


def every(stride, tasks):
    return dict(list(tasks.items())[::stride])


def summary(method, table):
    return (
        f"{method}, {len(table)} series: MASE {table.mase.mean():.3f}, CRPS "
        f"{table.scaled_crps.mean():.3f}, coverage {table.coverage.mean():.1%}, "
        f"{table.cpu.mean():.2f} CPU s (median {table.cpu.median():.2f})"
    )


def compared(name, collection):
    """Yield a line for each method, and return our mean scores and their ratios to each peer's."""
    tasks, ratios = tasks_of(name, collection), {}
    own = ours(tasks)
    yield f"{name}: {summary('ours', own)}; {own.warned.sum()} fits warn"
    for peer in collection.peers:
        other = theirs(peer, every(PEERS[peer], tasks))
        same = own.loc[other.index]
        ratios[peer] = ratio = same.mean() / other.mean().replace(0, np.nan)
        losses = (same.mase - other.mase).nlargest(3).round(1).to_dict()
        yield (
            f"  {summary(peer, other)}; ours over theirs {ratio.mase:.3f} and "
            f"{ratio.scaled_crps:.3f}; we lose most on {losses}"
        )
    if collection.mase:
        yield f"  MASE over its target: {verdict(own.mase.mean() / collection.mase, most=1)}"
    if collection.cpu:
        cpu = ratios["AutoARIMA"].cpu
        yield f"  CPU time over AutoARIMA's: {verdict(cpu, most=collection.cpu)}"
    return own.mean(), ratios


def six_collections():
    means, against = {}, {}
    for name, collection in SIX.items():
        means[name], ratios = yield from compared(name, collection)
        against[name] = ratios["Chronos-2"]
    table, coverage = pd.DataFrame(against).T, pd.DataFrame(means).T.coverage.mean()
    yield f"M4 hourly's MASE over Chronos-2's: {verdict(table.mase['m4_hourly'], most=1)}"
    yield f"in geometric mean, MASE over Chronos-2's: {verdict(gmean(table.mase), most=0.95)}"
    yield f"and CRPS: {verdict(gmean(table.scaled_crps), most=0.97)}"
    yield f"90% intervals cover {coverage:.1%}: {'met' if 0.85 <= coverage <= 0.94 else 'MISSED'}"


def car_parts():
    _, ratios = yield from compared("car_parts", CAR_PARTS)
    for peer in ("AutoETS", "AutoARIMA"):
        yield f"CRPS over {peer}'s: {verdict(ratios[peer].scaled_crps, most=1)}"
    yield f"MASE over Chronos-2's: {verdict(ratios['Chronos-2'].mase, most=1.05)}"


def successive(table, origins, horizon, season):
    return {k: Task.of(table[:k], table[k : k + horizon], season) for k in origins}


def prices():
    """Twenty days, each a day ahead. We are given four weeks, and Chronos-2 all it can take."""
    for name, target in {"epf_np": 1.1, "epf_de": 0.75}.items():
        table = read(name)
        tasks = successive(table, np.flatnonzero(table.test)[::24], 24, 24)
        own = ours(tasks, rows=4 * WEEK)
        yield f"{name}: {summary('ours', own)}: {verdict(own.mase.mean() / target, most=1)}"
        yield f"  {summary('Chronos-2', theirs('Chronos-2', tasks, rows=8_192))}"


def demand():
    """Ten origins over the last year: two days from six weeks, and two weeks from all before."""
    cases = {"hourly": (365 * 24, 48, 24, 6 * WEEK), "daily": (365, 14, 7, None)}
    for name, (year, horizon, season, rows) in cases.items():
        table = read(f"vic_elec_{name}")
        origins = np.linspace(len(table) - year, len(table) - horizon, 10).astype(int)
        tasks = successive(table, origins, horizon, season)
        own = ours(tasks, rows).mean()
        yield (
            f"{name}: MAE {own.mae:.4g}, CRPS {own.crps:.4g}, coverage {own.coverage:.0%}; "
            f"{own.cpu:.0f} CPU s, over 20: {verdict(own.cpu / 20, most=1)}"
        )
        prophet, chronos = (theirs(peer, tasks, rows).mean() for peer in ("Prophet", "Chronos-2"))
        for score in ("mae", "crps"):
            ratio, aim = verdict(own[score] / prophet[score], most=1), own[score] / chronos[score]
            yield f"  {score.upper()} over Prophet's: {ratio}; over Chronos-2's: {aim:.2f}"
