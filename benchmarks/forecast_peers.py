"""Other packages' forecasts. They need older libraries, so this runs in an environment of its own.

It reads a JSON request on standard input, and prints each series' quantiles and the mean time.
"""

import json
import logging
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd


def classical(name, probabilities, series):
    from statsforecast import models

    model = getattr(models, name)(season_length=series["season"])
    levels = [round(200 * abs(p - 0.5)) for p in probabilities]
    found = model.forecast(
        np.array(series["y"]), len(series["future"]), level=sorted({*levels} - {0})
    )
    return [
        found[f"{'lo' if p < 0.5 else 'hi'}-{level}" if level else "mean"]
        for p, level in zip(probabilities, levels, strict=True)
    ]


def prophet(probabilities, series):
    from prophet import Prophet

    model = Prophet().fit(pd.DataFrame({"ds": series["dates"], "y": series["y"]}))
    draws = model.predictive_samples(pd.DataFrame({"ds": series["future"]}))["yhat"]
    return np.quantile(draws, probabilities, axis=1)


def timed_forecast(name, probabilities, series):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    method = prophet if name == "Prophet" else partial(classical, name)
    return np.array(method(probabilities, series)).tolist(), time.perf_counter() - start


if __name__ == "__main__":
    request = json.load(sys.stdin)
    with ProcessPoolExecutor() as pool:
        each = partial(timed_forecast, request["peer"], request["probabilities"])
        json.dump(list(pool.map(each, request["series"])), sys.stdout)
