"""Simulation-based calibration: a truth drawn from the prior ranks uniformly in its posterior."""

import numpy as np
from scipy import stats

import bayesgp as bg
from validation.common import alarm_rate, failed_checks, fit, repeat
from validation.families import FAMILIES

ROWS, DRAWS, BINS = 30, 99, 10
#: With some eighty tests, a sound package fails one of the studies about 8% of the time.
LEVEL = 0.001


def ranks(family, rng, other_priors, **options):
    """Among evenly spaced draws, of each hyperparameter and of f at a new input; and the trace."""
    truth, x, f, y = family.simulate(ROWS + 1, rng)
    idata = fit(family.build(x[1:], y[1:], **other_priors), rng, **options)
    drawn = bg.sample_functions(idata, x[:1], draws=DRAWS, random_seed=rng)
    found = {name: int((drawn.posterior[name] < value).sum()) for name, value in truth.items()}
    return found | {"f": int((drawn.predictions.f < f[0]).sum())}, idata


def p_values(found):
    """Of χ² tests that each quantity's ranks are uniform."""
    binned = {name: [one[name] * BINS // (DRAWS + 1) for one in found] for name in found[0]}
    return {
        name: stats.chisquare(np.bincount(b, minlength=BINS)).pvalue for name, b in binned.items()
    }


def describe(title, found):
    shown = ", ".join(f"{name} {p:.2g}" for name, p in p_values(found).items())
    return f"{title}, {len(found)} data sets: p = {shown}"


def ranks_and_alarms(name, rng):
    found, idata = ranks(FAMILIES[name], rng, {})
    return found, failed_checks(idata)


def core():
    for name in ("SE", "Matérn 5/2", "RQ", "linear"):
        found, failures = zip(*repeat(ranks_and_alarms, name, 300), strict=True)
        yield min(p_values(found).values()) > LEVEL, describe(name, found)
        yield alarm_rate(name, failures)


def ranks_in_less_time(name, rng):
    """Where NUTS runs, one short chain: the ranks use only every fifth of its draws."""
    options = {"chains": 1, "draws": 500, "tune": 250} if name == "varying" else {}
    found, idata = ranks(FAMILIES[name], rng, {}, predictive=False, **options)
    # The chain is too short for the convergence check, but the residuals' checks apply.
    return found, [check for check in failed_checks(idata) if check != "convergence"]


EXTENSIONS = {"Matérn, free ν": 150, "known noise": 150, "varying": 50}


def extensions():
    for name, count in EXTENSIONS.items():
        found, failures = zip(*repeat(ranks_in_less_time, name, count), strict=True)
        yield min(p_values(found).values()) > LEVEL, describe(name, found)
        yield alarm_rate(name, failures)


def ranks_under_a_wrong_prior(name, rng):
    return ranks(FAMILIES[name], rng, {"lengthscale": (5.0, 0.5)}, predictive=False)[0]


def wrong_prior():
    found = repeat(ranks_under_a_wrong_prior, "SE", 100)
    title = "SE, with the lengthscale's prior 2.5 times too long"
    yield p_values(found)["lengthscale"] < LEVEL, describe(title, found)


def covered(name, rng):
    """The share of 50 new rows inside the 95% intervals of f and y, by MCMC and by MAP."""
    _, x, f, y = FAMILIES[name].simulate(65, rng)
    model, shares = FAMILIES[name].build(x[:15], y[:15]), []
    for method in ("mcmc", "map"):
        found = bg.predict(
            fit(model, rng, method, predictive=False), x[15:], ci_prob=0.95, draws=500
        )
        for kind, truth in [("f", f[15:]), ("y", y[15:])]:
            inside = (found[f"{kind}_lower"] < truth) & (truth < found[f"{kind}_upper"])
            shares.append(float(inside.mean()))
    return shares


def coverage():
    shares = np.array(repeat(covered, "SE", 150))
    titles = ["MCMC, f", "MCMC, y", "MAP, f", "MAP, y"]
    for title, mean, error in zip(titles, shares.mean(axis=0), stats.sem(shares), strict=True):
        passed = title.startswith("MAP") or abs(mean - 0.95) < 3.3 * error
        yield passed, f"{title}: 95% intervals at 15 rows cover {mean:.1%} ± {error:.1%}"
