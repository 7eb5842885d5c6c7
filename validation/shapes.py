"""A constraint's posterior against an exact sampler, and the error rates of its check."""

from unittest.mock import patch

import numpy as np
from scipy import special

import bayesgp as bg
from bayesgp.model.known_slopes import POINTS_ON_A_LINE
from bayesgp.trace.posterior import Posterior
from validation.common import fit, repeat
from validation.families import PRIORS, log_normal, matern52

NAMES = "amplitude", "lengthscale", "noise"
#: The exact sampler demands that f rises from each of these places to the next.
GRID = np.linspace(0, 10, 101)
#: How far a mean may be from the exact one, in sds: the package's own limit for a small error.
MOST_GAP = 0.2


def small_case():
    """A rise between two flat stretches, on which the constraint has most to say."""
    x = np.linspace(0, 10, 12)
    return x, 2 * special.expit(1.5 * (x - 5)) - 1 + np.random.default_rng(0).normal(0, 0.25, 12)


def by_rejection(x, y, rng, settings=4_000, each=400):
    """Draws of log θ and of f on the grid, with weights: the free posterior's, if f never falls."""
    medians, sds = np.transpose([PRIORS[name] for name in NAMES])
    logs, kept = rng.normal(np.log(medians), sds, (settings, 3)), []
    gaps, rows = np.abs(np.subtract.outer(both := np.append(x, GRID), both)), len(x)
    for own in logs:
        amplitude, lengthscale, noise = np.exp(own)
        K = amplitude**2 * matern52(gaps / lengthscale) + 1
        root = np.linalg.cholesky(K + np.diag(np.append(np.full(rows, noise**2), 0 * GRID + 1e-11)))
        z = np.linalg.solve(root[:rows, :rows], y)
        weight = np.exp(-z @ z / 2) / root.diagonal()[:rows].prod()
        f = root[rows:, :rows] @ z + rng.normal(size=(each, len(GRID))) @ root[rows:, rows:].T
        if len(f := f[(np.diff(f) > 0).all(axis=1)]):
            kept.append([weight * len(f), *own, *f.mean(axis=0), *own**2, *(f**2).mean(axis=0)])
    weights, values = np.hsplit(np.array(kept), [1])
    mean, square = np.split(np.average(values, axis=0, weights=weights[:, 0]), 2)
    return mean, np.sqrt(square - mean**2), weights.sum() ** 2 / (weights**2).sum()


def our_moments(x, y, points, rng):
    """The mean and sd of log θ, and then of f on the grid; and the trace."""
    priors = {name: log_normal(*PRIORS[name]) for name in NAMES}
    kernel = bg.Matern52(amplitude=priors["amplitude"], lengthscale=priors["lengthscale"])
    with patch("bayesgp.model.known_slopes.POINTS_ON_A_LINE", points):
        model = bg.GP(
            x, y, kernel, mean_scale=1, noise=priors["noise"], increasing=0 if points else None
        )
    idata = fit(model, rng, predictive=False)
    logs, f = np.log([idata.posterior[n].values.ravel() for n in NAMES]), bg.predict(idata, GRID)
    return np.append(logs.mean(axis=1), f.f_mean), np.append(logs.std(axis=1), f.f_sd), idata


def against_rejection():
    (x, y), rng = small_case(), np.random.default_rng(1)
    mean, sd, effective = by_rejection(x, y, rng, settings=30_000)
    yield True, f"the exact sampler has {effective:,.0f} effective draws"
    for points in (0, 20, 40, 80, 160):
        *ours, idata = our_moments(x, y, points, rng)
        gaps, ratios = np.abs(ours[0] - mean) / sd, np.abs(ours[1] / sd - 1)
        measured = Posterior.of(idata).run.ep_error
        line = (
            f"{points} points: log θ's means within {gaps[:3].max():.2f} sd and sds within "
            f"{ratios[:3].max():.0%}; f's within {gaps[3:].max():.2f} sd and {ratios[3:].max():.0%}"
        )
        if measured is None:  # then the gap must be large, or the case would show nothing
            yield gaps.max() > 1, line
            continue
        # With more points than the package takes, a larger gap passes only if the fit reports it.
        is_reported = points > POINTS_ON_A_LINE and not measured.error.is_negligible
        yield gaps.max() < MOST_GAP or is_reported, f"{line}; it reports {measured[0]:.2f}"


CURVES = {
    "a rise between flat stretches": lambda x: special.expit(1.5 * (x - 5)),
    "no change at all": lambda x: 0 * x,
    "a rise, and then a fall of three noise sds": lambda x: np.interp(x, [0, 6, 10], [0, 1, 0.55]),
}


def is_contradicted(name, rng):
    x = rng.uniform(0, 10, 60)
    model = bg.GP(x, rng.normal(CURVES[name](x), 0.15), bg.Matern52(), increasing=0)
    idata = fit(model, rng, chains=2, draws=250, predictive=False)
    return not bg.check(idata, cores=1).findings["monotone"].ok


def contradiction():
    for name in CURVES:
        found = repeat(is_contradicted, name, 30)
        is_right = np.mean(found) >= 0.5 if "fall" in name else np.mean(found) <= 0.1
        yield is_right, f"{name}: monotone fails in {sum(found)} of {len(found)}"


GRADIENTS = {
    "right slopes": [1, 1],
    "slopes of the wrong sign": [-1, -1],
    "one column of the wrong sign": [1, -1],
}


def slopes_fail(name, rng):
    """Ten runs of a simulator that is a random sum of waves in two inputs."""
    X, waves = rng.uniform(0, 1, (10, 2)), rng.normal(0, 2.5, (2, 3))
    phases = X @ waves + rng.uniform(0, 2 * np.pi, 3)
    slopes = GRADIENTS[name] * (np.cos(phases) @ waves.T)
    model = bg.GP(X, np.sin(phases).sum(axis=1), slopes=dict(enumerate(slopes.T)))
    idata = fit(model, rng, chains=2, draws=250, predictive=False)
    return not bg.check(idata, cores=1).findings["slopes"].ok


def gradients():
    for name in GRADIENTS:
        found = repeat(slopes_fail, name, 50)
        is_right = np.mean(found) >= 0.5 if "wrong" in name else np.mean(found) <= 0.1
        yield is_right, f"{name}: slopes fails in {sum(found)} of {len(found)}"
