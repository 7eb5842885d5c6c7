"""Whether `auto_gp` invents structure, and how often the `forecast` finding errs."""

import warnings

import numpy as np
import pandas as pd

import bayesgp as bg
from validation.common import fit, repeat

PAST, FUTURE, DATA_SETS = 72, 12, 100
DATES = pd.date_range("2000-01-01", periods=PAST + FUTURE, freq="MS")
STEPS = np.arange(PAST + FUTURE)


def white(rng):
    return rng.normal(size=len(STEPS))


def season(rng):
    return np.sin(2 * np.pi * (STEPS / 12 + rng.uniform()))


PLAIN = {
    "pure noise": white,
    "a random walk": lambda rng: white(rng).cumsum(),
    "a line": lambda rng: rng.uniform(0.05, 0.5) * STEPS + white(rng),
}


def choice_for(name, rng):
    """Whether the model has a cycle, whether it has a trend, and its 90% intervals' coverage."""
    y = PLAIN[name](rng)
    model = bg.auto_gp(DATES[:PAST], y[:PAST])
    found = bg.forecast(fit(model, rng, predictive=False, draws=250), FUTURE, ci_prob=0.9, cores=1)
    title = str(model).splitlines()[0]
    covered = (found.y_lower <= y[PAST:]) & (y[PAST:] <= found.y_upper)
    return "Periodic" in title, "'slope'" in title or "'line'" in title, covered.mean().item()


def invented_structure():
    for name in PLAIN:
        cycles, trends, coverage = np.transpose(repeat(choice_for, name, DATA_SETS))
        invented = np.maximum(cycles, trends * (name != "a line")).mean()
        error = coverage.std() / np.sqrt(DATA_SETS)
        yield (
            invented <= 0.1 and coverage.mean() > 0.9 - 3 * error,
            f"{name}: a cycle in {cycles.mean():.0%}, a trend in {trends.mean():.0%}; 90% "
            f"intervals cover {coverage.mean():.1%} ± {100 * error:.1f}",
        )


def stationary(rng):
    lags = np.sqrt(5) * np.abs(STEPS[:, None] - STEPS) / rng.uniform(3, 15)
    covariance = (1 + lags + lags**2 / 3) * np.exp(-lags) + 0.1 * np.eye(len(STEPS))
    return bg.GP(DATES, np.linalg.cholesky(covariance) @ white(rng))


def trend_and_season(rng):
    return 0.1 * STEPS + 2 * season(rng) + 0.2 * white(rng).cumsum() + 0.3 * white(rng)


SOUND = {
    "Matérn 5/2, by the default kernel": stationary,
    "a random walk, by Matern12": lambda rng: bg.GP(DATES, white(rng).cumsum(), bg.Matern12()),
    "a trend and a season, by auto_gp": lambda rng: bg.auto_gp(DATES, trend_and_season(rng)),
}
FAULTY = {
    "a trend and a season, by the default kernel": lambda rng: bg.GP(DATES, trend_and_season(rng)),
    "a random walk, by a line": lambda rng: bg.LinearModel(DATES, white(rng).cumsum()),
}


def is_failed(name, rng):
    # Laplace's method keeps the 3,000 fits of this study to minutes.
    idata = fit((SOUND | FAULTY)[name](rng), rng, "laplace", draws=100, predictive=False)
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):
        return not bg.check(idata, horizon=FUTURE, cores=1).findings["forecast"].ok


def forecast_finding():
    for name in SOUND | FAULTY:
        rate = np.mean(repeat(is_failed, name, DATA_SETS))
        yield rate <= 0.1 if name in SOUND else rate >= 0.5, f"{name}: it fails {rate:.0%}"
