"""Held-out error, density and coverage, with default priors."""

import numpy as np
import pandas as pd
from scipy import stats

import bayesgp as bg
from benchmarks import common


def scores(name, y, mean, log_density, lower, upper):
    rmse, covered = np.sqrt(np.mean((y - mean) ** 2)), np.mean((lower <= y) & (y <= upper))
    return f"{name:<28} RMSE {rmse:.2f}  NLPD {-np.mean(log_density):.3f}  95% covers {covered:.1%}"


def contest(title, training, test, kernel, peer):
    X, y = test[0], test[1].to_numpy()
    for method in ("mcmc", "map"):
        model = bg.GP(*training, kernel)
        idata = bg.fit(model, method, random_seed=1, progressbar=False, predictive=False)
        found = bg.predict(idata, X, y=y, ci_prob=0.95)
        columns = (found[name].values for name in ("y_mean", "log_density", "y_lower", "y_upper"))
        yield scores(f"{title}, {method}", y, *columns)
        if method == "mcmc":
            mixing = bg.convergence.mixing_of(idata)
            yield f"{'':<28} least ESS {mixing.ess.min():.0f}, R-hat {mixing.rhat.max():.3f}"
    normal = stats.norm(*peer.fit(*training).predict(X, return_std=True))
    yield scores(
        f"{title}, scikit-learn", y, normal.mean(), normal.logpdf(y), *normal.interval(0.95)
    )


def held_out():
    yield from contest("concrete", *common.concrete_halves(), None, common.sklearn_matern(8))
    table = pd.read_csv(common.data_file("co2_monthly_noaa.csv"))
    training, test = ((part[["t"]], part.co2) for part in (table[:545], table[545:732]))
    yield from contest("CO2", training, test, common.co2_kernel(), common.sklearn_co2(training[1]))
