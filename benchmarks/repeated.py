"""What follows a fit, or is done again and again."""

import numpy as np
import pandas as pd

import bayesgp as bg
from benchmarks.common import concrete_halves, data_file, sklearn_matern, timed, verdict
from benchmarks.scale import series
from benchmarks.tables import few_matter

QUIET = {"random_seed": 1, "progressbar": False}


def predictive():
    from models.mauna_loa import kernel

    co2 = pd.read_csv(data_file("co2_monthly_1958_2003.csv"))
    models = {
        "Mauna Loa": bg.GP(co2[["t"]], co2.co2, kernel(year=1)),
        "concrete": bg.GP(*concrete_halves()[0]),
    }
    for name, model in models.items():
        bg.fit(model, "map", **QUIET)
        on, off = (timed(bg.fit, model, predictive=flag, **QUIET)[0] for flag in (True, False))
        yield f"{name}: {on:.1f} s against {off:.1f} s, " + verdict(on / off, most=1.3)


def one_row():
    X, y = few_matter(101, 4)
    (X, new), y = np.vsplit(X, [100]), y[:100]
    idata, peer = bg.fit(bg.GP(X, y), **QUIET), sklearn_matern(4)[-1].fit(X, y)
    predictor = bg.Predictor(idata)
    calls = [
        lambda: peer.predict(new, return_std=True),
        lambda: predictor.moments(new),
        lambda: bg.predict(idata, new),
    ]
    theirs, quick, full = (np.median([timed(call)[0] for _ in range(100)]) for call in calls)
    yield f"scikit-learn: {1e3 * theirs:.2f} ms"
    yield f"Predictor.moments: {1e3 * quick:.2f} ms, " + verdict(quick / theirs, most=5)
    yield f"predict: {1e3 * full:.1f} ms, " + verdict(full / theirs, most=60)


def check():
    idata = bg.fit(bg.GP(*series(20_000)), **QUIET)
    seconds, _ = timed(bg.check, idata)
    yield f"20,000 rows: {seconds:.1f} s, " + verdict(35 / seconds, least=3) + " against 35 s"
