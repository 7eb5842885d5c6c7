"""Whether `auto_gp` invents parts, its totals cover, and the `forecast` finding errs."""

import warnings

import numpy as np
import pandas as pd

import bayesgp as bg
from validation.common import fit, repeat

PAST, FUTURE, DATA_SETS, SERIES = 72, 12, 100, 4
DATES = pd.date_range("2000-01-01", periods=PAST + FUTURE, freq="MS")
STEPS = np.arange(PAST + FUTURE)


def white(rng):
    return rng.normal(size=len(STEPS))


def season(rng):
    return np.sin(2 * np.pi * (STEPS / 12 + rng.uniform()))


def by_least_squares(degree):
    """The true model's forecast, where the truth is noise about a polynomial."""
    return lambda y: np.polyval(np.polyfit(STEPS[:PAST], y, degree), STEPS[PAST:])


#: For each kind: how to make one, the true model's forecast, and the part that it has.
PLAIN = {
    "pure noise": (white, by_least_squares(0), None),
    "a random walk": (lambda rng: white(rng).cumsum(), lambda y: y[-1], "wander"),
    "a line": (
        lambda rng: rng.uniform(0.05, 0.5) * STEPS + white(rng),
        by_least_squares(1),
        "trend",
    ),
}


def choice_for(name, rng):
    """Whether it describes a false part, and its own; its coverage; its error, and the least."""
    make, best, own = PLAIN[name]
    y = make(rng)
    model = bg.auto_gp(DATES[:PAST], y[:PAST])
    found = bg.forecast(fit(model, rng, predictive=False, draws=250), FUTURE, ci_prob=0.9, cores=1)
    lines = str(model).split("Its parts:\n")[1].split("\n\n")[0].splitlines()
    described = {line.split()[0] for line in lines} - {"The", "log", "logit"}
    covered = (found.y_lower <= y[PAST:]) & (y[PAST:] <= found.y_upper)
    errors = (np.abs(y[PAST:] - each).mean() for each in (found.y_median.values, best(y[:PAST])))
    return bool(described - {own}), own in described, covered.mean().item(), *errors


def invented_structure():
    for name in PLAIN:
        false, true, coverage, ours, least = np.transpose(repeat(choice_for, name, DATA_SETS))
        error, excess = coverage.std() / np.sqrt(DATA_SETS), ours.mean() / least.mean() - 1
        doubt = (ours - (1 + excess) * least).std() / least.mean() / np.sqrt(DATA_SETS)
        yield (
            false.mean() <= 0.1 and coverage.mean() > 0.9 - 3 * error and excess < 0.06 + 2 * doubt,
            f"{name}: a false part in {false.mean():.0%}, its own in {true.mean():.0%}; the error "
            f"is {excess:.1%} ± {100 * doubt:.1f} above the true model's; 90% intervals cover "
            f"{coverage.mean():.1%} ± {100 * error:.1f}",
        )


def total_is_covered(shared, rng):
    """Each series is a walk with a season and noise, and all have this share of shocks alike."""

    def shocks():
        own = rng.normal(size=(SERIES, len(STEPS)))
        return np.sqrt(shared) * white(rng) + np.sqrt(1 - shared) * own

    y = 100 + 3 * season(rng) + 0.5 * shocks().cumsum(axis=1) + shocks()
    models = {str(k): bg.auto_gp(DATES[:PAST], each[:PAST]) for k, each in enumerate(y)}
    idata = fit(models, rng, predictive=False, draws=250)
    [found] = bg.total(idata, horizon=FUTURE, ci_prob=0.9, random_seed=rng).itertuples()
    return found.lower <= y[:, PAST:].sum() <= found.upper


def grand_totals():
    coverage = np.mean(repeat(total_is_covered, 0.5, DATA_SETS))
    error = np.sqrt(0.9 * 0.1 / DATA_SETS)
    yield (
        abs(coverage - 0.9) < 3 * error,
        f"{SERIES} series that share half of their shocks' variance: the 90% interval of a year's "
        f"grand total covers {coverage:.0%} ± {100 * error:.0f}",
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
