"""Which hyperparameters owe their values to the prior. This is advice, and never fails a fit."""

import warnings

import numpy as np
import xarray as xr

from bayesgp.checks.computation import LEAST_DRAWS
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.common import Array, listing
from bayesgp.trace import Fit, thetas_in

#: A posterior that keeps this much of the prior's width, on the log scale, has learned little.
_UNLEARNED = 0.75
#: ArviZ's threshold for sensitivity to power-scaling the prior.
_SENSITIVE = 0.05


def log_draws(idata: xr.DataTree, fit: Fit) -> tuple[Array, Array]:
    """Of the prior and of the posterior."""
    prior = thetas_in(fit.process, idata, "prior")
    return np.log(np.maximum(prior, np.finfo(float).tiny)), np.log(fit.thetas)


def prior_sensitivity(idata: xr.DataTree, fit: Fit) -> Finding:
    if fit.process.size == 0:
        return not_applicable("every hyperparameter is fixed")
    if len(fit.thetas) < LEAST_DRAWS:
        return not_applicable('it needs the spread of a posterior, as from method="mcmc"')
    names, (prior, posterior) = np.array(fit.process.entry_names), log_draws(idata, fit)
    kept = posterior.std(axis=0) / prior.std(axis=0)
    sensitive = _power_scaling(idata, fit) > _SENSITIVE
    high, low = (_presses_upwards(s * prior, s * posterior, sensitive) for s in (1, -1))
    unlearned = (kept > _UNLEARNED) & ~high & ~low

    evidence = [f"Posteriors keep {kept.min():.0%} to {kept.max():.0%} of their priors' width."]
    remedies = []
    for side, pressing in [("upper", high), ("lower", low)]:
        if pressing.any():
            evidence.append(
                f"The data press {listing(names[pressing], 5)} against the {side} end of the prior."
            )
    if (high | low).any():
        remedies.append(
            "If you chose that prior, widen it; if not, the kernel may not suit the data."
        )
    if unlearned.any():
        evidence.append(f"The data do not pin down {listing(names[unlearned], 5)}.")
        remedies.append(
            "Where the data are silent, give a prior that you believe, or fix the value."
        )
    return Finding("note" if remedies else "ok", " ".join(evidence), " ".join(remedies))


def _power_scaling(idata: xr.DataTree, fit: Fit) -> Array:
    """How far each posterior moves when the priors are raised to a power near 1."""
    import arviz_stats

    log_prior = thetas_in(fit.process, idata, "log_prior").sum(axis=1)
    groups = {
        "posterior": xr.Dataset({"theta": (("chain", "draw", "entry"), np.log(fit.thetas)[None])}),
        "log_prior": xr.Dataset({"theta": (("chain", "draw"), log_prior[None])}),
    }
    if np.ptp(log_prior) == 0:  # uniform priors
        return np.zeros(fit.process.size)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # xarray's, to ArviZ
        return arviz_stats.psense(xr.DataTree.from_dict(groups), group="prior")["theta"].to_numpy()


def _presses_upwards(prior: Array, posterior: Array, sensitive: Array) -> Array:
    """Deep in the prior's tail and held back by it, or piled against its bound."""
    near, far, farther, farthest = np.quantile(prior, [0.95, 0.975, 0.995, 0.9995], axis=0)
    # Power-scaling cannot see a bound. At one, the outer quantiles crowd together.
    bounded = farthest - farther < 0.25 * (farther - near)
    middle, outer = np.quantile(posterior, [0.5, 0.85], axis=0)
    return (sensitive & (middle > far)) | (bounded & (outer > far))
