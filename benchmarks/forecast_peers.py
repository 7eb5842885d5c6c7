"""Other packages' forecasts. They need older libraries, so this runs in an environment of its own.

It reads a JSON request on standard input, and prints each series' quantiles and its CPU time.
"""

import json
import logging
import os
import sys
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd


def classical(name, probabilities, series):
    from statsforecast import models

    model = getattr(models, name)(season_length=series["season"])
    levels = [round(200 * abs(p - 0.5)) for p in probabilities]
    horizon = len(series["future"]["date"])
    found = model.forecast(np.array(series["y"]), horizon, level=sorted({*levels} - {0}))
    return [
        found[f"{'lo' if p < 0.5 else 'hi'}-{level}" if level else "mean"]
        for p, level in zip(probabilities, levels, strict=True)
    ]


def inputs(columns):
    return {name: np.array(values, float) for name, values in columns.items() if name != "date"}


def prophet(probabilities, series):
    from prophet import Prophet

    model = Prophet()
    for name in inputs(series["past"]):
        model.add_regressor(name)
    past, future = (
        pd.DataFrame(series[part]).rename(columns={"date": "ds"}) for part in ("past", "future")
    )
    draws = model.fit(past.assign(y=series["y"])).predictive_samples(future)["yhat"]
    return np.quantile(draws, probabilities, axis=1)


@cache
def chronos_pipeline():
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained("amazon/chronos-2")


def chronos(probabilities, series):
    task = {
        "target": np.array(series["y"], float),
        "past_covariates": inputs(series["past"]),
        "future_covariates": inputs(series["future"]),
    }
    [quantiles], _ = chronos_pipeline().predict_quantiles(
        [task], len(series["future"]["date"]), probabilities
    )
    return quantiles[0].numpy().T


def cpu_time():
    return sum(os.times()[:4])  # Prophet works in a child process


def timed_forecast(method, series):
    start = cpu_time()
    return np.array(method(series)).tolist(), cpu_time() - start


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    request = json.load(sys.stdin)
    peer = request["peer"]
    method = {"Prophet": prophet, "Chronos-2": chronos}.get(peer, partial(classical, peer))
    method = partial(method, request["probabilities"])
    method(request["series"][0])  # loading and compiling are not timed
    json.dump([timed_forecast(method, series) for series in request["series"]], sys.stdout)
