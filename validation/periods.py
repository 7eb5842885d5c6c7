"""Whether a free period gets its true posterior, aliases and all, against quadrature."""

import time
import warnings
from typing import NamedTuple

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.special import logsumexp

import bayesgp as bg
from validation.common import repeat

ROWS, DATA_SETS = 30, 17
PRIOR = stats.lognorm(1, scale=np.e)
#: The reference's own error in a probability, from its finite grids.
QUADRATURE_ERROR = 0.02


def nightly(rng):
    return np.sort(rng.choice(100, ROWS, replace=False)) + 0.05 * rng.normal(size=ROWS)


def seasonal(rng):
    nights = np.append(np.arange(60), 365 + np.arange(60))
    return np.sort(rng.choice(nights, ROWS, replace=False)) + 0.05 * rng.normal(size=ROWS)


def at_random(rng):
    return np.sort(rng.uniform(0, 100, ROWS))


TIMES = {"nightly": nightly, "seasonal": seasonal, "random": at_random}
#: The median spacing is 2 to 3 days.
PERIODS = {"below the spacing": (0.3, 2), "above the spacing": (3, 25)}


def simulate(case, rng):
    """A sine with some of its second harmonic, under noise that is from faint to as large."""
    x = TIMES[case[0]](rng)
    angle = 2 * np.pi * (x / stats.loguniform(*PERIODS[case[1]]).rvs(random_state=rng))
    first, second = rng.uniform(0, 2 * np.pi, 2)
    f = np.sin(angle + first) + rng.uniform(0, 0.7) * np.sin(2 * angle + second)
    return x, f + stats.loguniform(0.07, 0.8).rvs(random_state=rng) * rng.normal(size=ROWS)


def log_posterior(frequencies, x, y, log_lengthscales, amplitude_step=0.6):
    """log p(frequency | y) + a constant, under the default priors that the manual gives.

    One eigendecomposition of the correlations serves every amplitude and noise on their grids.
    """
    y = (y - y.mean()) / y.std()
    grids = np.arange(-3.3, 2.5, amplitude_step), np.arange(-4.4, 0.7, 0.2)
    amplitude, noise = np.exp(np.meshgrid(*grids))
    prior = stats.norm.logpdf(np.log(amplitude)) + stats.halfnorm.logpdf(noise) + np.log(noise)
    prior += np.log(amplitude_step * (log_lengthscales[1] - log_lengthscales[0]))
    a2, n2 = (np.ravel(sd**2)[:, None] for sd in (amplitude, noise))

    def given_lengthscale(sines, log_lengthscale):
        values, vectors = np.linalg.eigh(np.exp(-2 * sines / np.exp(2 * log_lengthscale)))
        precisions = 1 / (a2 * np.maximum(values, 0)[:, None] + n2)
        data, ones = y @ vectors, vectors.sum(axis=1)
        products = np.stack([data * data, data * ones, ones * ones], axis=2)
        yy, y1, one = np.moveaxis(precisions @ products, 2, 0)
        level = 1 / 3**2 + one  # the precision of the constant mean
        twice = np.log(precisions.prod(axis=2) / level) - yy + y1**2 / level
        return logsumexp(twice / 2 + prior.ravel(), axis=1) - (log_lengthscale / 0.75) ** 2 / 2

    parts = []
    for part in np.array_split(frequencies, len(frequencies) // 100 + 1):
        sines = np.sin(np.pi * part[:, None, None] * (x[:, None] - x)) ** 2
        parts.append(logsumexp([given_lengthscale(sines, s) for s in log_lengthscales], axis=0))
    return np.concatenate(parts) + PRIOR.logpdf(1 / frequencies) - 2 * np.log(frequencies)


def quadrature(x, y):
    """Frequencies, and the posterior probability below each.

    A first pass with two lengthscales finds where the mass may be. There the grid is halved until
    it is fine, with ten lengthscales. Elsewhere the first pass stands, scaled to match the second.
    A sharp cycle pins its lengthscale down to 15%, so the heaviest points get finer grids still.
    """
    lowest, highest = 1 / PRIOR.ppf([0.9999, 0.0002])
    f = np.arange(lowest, highest, 1 / (12 * np.ptp(x)))
    rough = log_posterior(f, x, y, [-0.9, 0.2])
    chosen = np.argsort(-rough)[:1_200]
    chosen = np.unique(np.clip([chosen - 1, chosen, chosen + 1], 0, len(f) - 1))
    lengthscales = np.arange(-2.25, 2.3, 0.5)
    fine = log_posterior(f[chosen], x, y, lengthscales)
    log_p = rough + np.median(fine - rough[chosen])
    log_p[chosen] = fine
    for _ in range(8):
        # Inside an interval, the density rises above its ends by less than it changes nearby.
        change = np.abs(np.diff(log_p, prepend=log_p[0], append=log_p[-1]))
        change = np.max([change[:-2], change[1:-1], change[2:]], axis=0)
        log_mass = np.maximum(log_p[1:], log_p[:-1]) + np.log(np.diff(f))
        stake = np.where(change > 0.4, log_mass + change / 2, -np.inf)
        split = np.argsort(-stake)[: min((stake > logsumexp(log_mass) - 10).sum(), 300)]
        middles = (f[split] + f[split + 1]) / 2
        log_p = np.insert(log_p, split + 1, log_posterior(middles, x, y, lengthscales))
        f = np.insert(f, split + 1, middles)
    heaviest = np.argsort(-log_p - np.log(np.gradient(f)))[:600]
    log_p[heaviest] = log_posterior(f[heaviest], x, y, np.arange(-2.25, 2.3, 0.25), 0.3)
    below = cumulative_trapezoid(np.exp(log_p - log_p.max()), f, initial=0)
    return f, below / below[-1]


class Outcome(NamedTuple):
    seconds: float
    has_warned: bool
    #: The Kolmogorov distance from quadrature, and the most that a right fit gives 9,999 in 10,000.
    distance: float
    limit: float


def judge(x, y, reference, rng):
    start = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always", category=bg.FitWarning) as caught:
        model = bg.GP(x, y, bg.Periodic(period=pm.LogNormal.dist(1, 1)))
        idata = bg.fit(model, random_seed=rng, cores=1, progressbar=False)
    seconds, period = time.perf_counter() - start, idata.posterior["period"]
    distance = stats.kstest(1 / period.values.ravel(), lambda f: np.interp(f, *reference)).statistic
    limit = stats.kstwobign.isf(1e-4) / np.sqrt(az.ess(period.values)) + QUADRATURE_ERROR
    return Outcome(seconds, bool(caught), distance, limit)


def outcome(case, rng):
    x, y = simulate(case, rng)
    return judge(x, y, quadrature(x, y), rng)


def free_period():
    every = []
    for case in [(times, periods) for times in TIMES for periods in PERIODS]:
        every += (outcomes := repeat(outcome, case, DATA_SETS))
        quiet = [each for each in outcomes if not each.has_warned]
        wrong = sum(each.distance > each.limit for each in quiet)
        yield (
            not wrong,
            f"{case[0]} times, period {case[1]}: {len(quiet)} of {len(outcomes)} converge, "
            f"{wrong} of them wrongly; largest distance {max(e.distance for e in quiet):.3f}; "
            f"median {np.median([each.seconds for each in outcomes]):.1f} s",
        )
    converged = np.mean([not each.has_warned for each in every])
    yield converged >= 0.9, f"{converged:.0%} of {len(every)} fits converge"
    seconds = np.quantile([each.seconds for each in every], [0.5, 1])
    yield (
        seconds[0] < 15,
        "the median fit takes {:.1f} s on one core, the longest {:.0f} s".format(*seconds),
    )
