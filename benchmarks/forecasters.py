"""Our forecasts and our peers', their scores, and checkpoints from which a long run resumes."""

import json
import os
import subprocess
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

import bayesgp as bg
from bayesgp.prediction.moments import predictive_mixture
from bayesgp.prediction.new_rows import read_rows
from bayesgp.process.quantity import quantity_of
from bayesgp.trace.posterior import Posterior

#: Every method's CRPS is twice its mean pinball loss at these quantiles.
PROBABILITIES = np.arange(1, 20) / 20
CHECKPOINTS = joblib.Memory("run/checkpoints", verbose=0)


class Task(NamedTuple):
    """The inputs and values of the past and of the future, and the steps in a season."""

    past: pd.DataFrame
    y: pd.Series
    future: pd.DataFrame
    actual: np.ndarray
    season: int

    @classmethod
    def of(cls, past, future, season):
        inputs = past.columns.difference(["series", "y", "test"], sort=False)
        return cls(past[inputs], past.y, future[inputs], future.y.to_numpy(), season)

    @property
    def scale(self):
        """The seasonal naive forecast's mean absolute error in the past."""
        return self.y.diff(self.season).abs().mean()

    def last(self, rows):
        """The same task, given only so many rows of the past."""
        return self._replace(past=self.past[-rows:], y=self.y[-rows:])


def forecast(past, y, future, cores=1):
    """With default arguments: the quantiles, the CPU time, and whether the fit warned."""
    start = time.process_time()
    with warnings.catch_warnings(record=True, action="always", category=bg.FitWarning) as seen:
        idata = bg.fit(bg.auto_gp(past, y), random_seed=0, cores=cores, progressbar=False)
    posterior = Posterior.of(idata)
    rows = read_rows(posterior, quantity_of(posterior.process), future, None, {})
    mixture = predictive_mixture(posterior, rows)
    quantiles = np.array([mixture.quantile(p) for p in PROBABILITIES])
    return quantiles, time.process_time() - start, bool(seen)


@cache
def source_hash():
    return joblib.hash([path.read_text() for path in sorted(Path(*bg.__path__).rglob("*.py"))])


@CHECKPOINTS.cache
def _checkpointed(task, source):
    return forecast(task.past, task.y, task.future)


def our_forecast(task):
    """A checkpoint holds only for the source that made it."""
    return _checkpointed(task, source_hash())


@CHECKPOINTS.cache
def peer_forecasts(peer, tasks):
    def columns(table):
        return table.astype({"date": str}).to_dict("list")

    series = [
        {"past": columns(t.past), "y": [*t.y], "future": columns(t.future), "season": t.season}
        for t in tasks
    ]
    request = json.dumps({"peer": peer, "probabilities": list(PROBABILITIES), "series": series})
    python = os.environ.get("BAYESGP_PEERS", ".venv-peers/bin/python")
    command = [python, str(Path(__file__).with_name("forecast_peers.py"))]
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.run(
        command, input=request, text=True, stdout=subprocess.PIPE, check=True, env=one_core
    )
    return [(np.array(quantiles), seconds) for quantiles, seconds in json.loads(printed.stdout)]


def scores(quantiles, y):
    """The median's mean absolute error, the CRPS, and the coverage of the 90% interval."""
    errors = y - quantiles
    crps = 2 * np.mean((PROBABILITIES[:, None] - (errors < 0)) * errors)
    coverage = np.mean((errors[0] >= 0) & (errors[-1] <= 0))
    return {"mae": np.abs(errors[9]).mean(), "crps": crps, "coverage": coverage}


def _table(tasks, forecasts):
    rows = [
        scores(quantiles, task.actual) | {"scale": task.scale, "cpu": cpu, "warned": any(warned)}
        for task, (quantiles, cpu, *warned) in zip(tasks.values(), forecasts, strict=True)
    ]
    table = pd.DataFrame(rows, index=list(tasks))
    return table.assign(mase=table.mae / table.scale, scaled_crps=table.crps / table.scale)


def ours(tasks, rows=None):
    """A row of scores for each named task, forecast from at most its last `rows`."""
    given = [task.last(rows) if rows else task for task in tasks.values()]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return _table(tasks, pool.map(our_forecast, given))


def theirs(peer, tasks, rows=None):
    """The same for a peer."""
    given = [task.last(rows) if rows else task for task in tasks.values()]
    return _table(tasks, peer_forecasts(peer, given))
