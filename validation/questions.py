"""Whether the intervals of `effects` and `total` cover, and how often `new_groups` errs."""

import warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import bayesgp as bg
from validation.common import fit, repeat

DATA_SETS, ROWS, SUBJECTS, VISITS = 150, 60, 16, 5
CELLS = pd.DataFrame(np.mgrid[0.5:10, 0.5:10].reshape(2, -1).T, columns=["east", "north"])
#: For each kind of data: the link's inverse, how y is drawn about it, and the model's options.
KINDS = {
    "Gaussian": (lambda f: f, lambda mu, rng: rng.normal(mu, 0.4), {}),
    "counts": (np.exp, lambda mu, rng: rng.poisson(mu), {"likelihood": bg.Poisson()}),
}


def is_inside(table, truth):
    return table.lower.item() <= truth <= table.upper.item()


def survey(kind, rng):
    """A random field is measured in treated and untreated places, and summed over a grid."""
    inverse, draw, options = KINDS[kind]
    data = pd.DataFrame(rng.uniform(0, 10, (ROWS, 2)), columns=CELLS.columns)
    places = pd.concat([data, CELLS])
    lags = np.sqrt(5) * cdist(places, places) / rng.uniform(2, 6)
    covariance = rng.uniform(0.3, 0.8) ** 2 * (1 + lags + lags**2 / 3) * np.exp(-lags)
    field = 1.5 + rng.multivariate_normal(np.zeros(len(places)), covariance)
    f, effect = field[:ROWS], rng.normal(0, 0.5)
    data["treated"] = rng.integers(0, 2, ROWS)
    data["y"] = draw(inverse(f + effect * data.treated), rng)
    model = bg.from_formula("y ~ treated + s(east, north)", data, **options)
    idata = fit(model, rng, draws=250, predictive=False)
    asked = {"ci_prob": 0.9, "random_seed": rng, "progressbar": False}
    with warnings.catch_warnings(action="ignore"):  # the grid's edge is beyond the data
        change = bg.effects(idata, "treated", **asked)
        total = bg.total(idata, CELLS.assign(treated=0), of="mu", **asked)
    return (
        is_inside(change, np.mean(inverse(f + effect) - inverse(f))),
        is_inside(total, inverse(field[ROWS:]).sum()),
    )


def trial(formula, rng):
    """Subjects grow at rates of their own. The effect is the population's, at the last visit."""
    subject, time = np.divmod(np.arange(SUBJECTS * VISITS), VISITS)
    start, rate = rng.normal([10, 1], [0.5, 0.5], (SUBJECTS, 2))[subject].T
    data = pd.DataFrame({"subject": subject, "time": time, "arm": np.where(subject % 2, "b", "a")})
    data["y"] = rng.normal(start + (rate + 0.3 * (subject % 2)) * time, 0.3)
    idata = fit(bg.from_formula(formula, data), rng, draws=250)
    last = data[data.time == VISITS - 1]
    change = bg.effects(idata, "arm", X=last, ci_prob=0.9, random_seed=rng, progressbar=False)
    return is_inside(change, 0.3 * (VISITS - 1)), not bg.check(idata).findings["new_groups"].ok


def covers(title, coverage):
    error = np.sqrt(0.9 * 0.1 / DATA_SETS)
    line = f"{title}: 90% intervals cover {coverage:.1%} ± {100 * error:.1f}"
    return 0.85 <= coverage <= 0.95, line


def coverage():
    for kind in KINDS:
        effect, total = np.mean(repeat(survey, kind, DATA_SETS), axis=0)
        yield covers(f"{kind}, a treatment's effect", effect)
        yield covers(f"{kind}, a map's total", total)


def growth():
    effect, alarms = np.mean(repeat(trial, "y ~ time * arm + (time | subject)", DATA_SETS), axis=0)
    yield covers("random slopes, the population's effect", effect)
    yield alarms <= 0.1, f"new_groups fails {alarms:.1%} of those"
    effect, alarms = np.mean(repeat(trial, "y ~ time * arm + (1 | subject)", 50), axis=0)
    yield alarms >= 0.5, f"without the slopes, {effect:.0%} cover, and it fails {alarms:.0%}"
