"""Which hyperparameters owe their values to the prior. This is advice, and never fails a fit."""

import warnings

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.computation import LEAST_DRAWS
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.kernels.matern import Matern
from bayesgp.parameters.declare import Free
from bayesgp.trace.groups import thetas_in
from bayesgp.trace.posterior import Fit

#: A posterior that keeps this much of the prior's width, on the log scale, has learned little.
_UNLEARNED = 0.75
#: ArviZ's threshold for sensitivity to power-scaling the prior.
_SENSITIVE = 0.05
#: Above this ν, Matérn functions look alike (R&W 4.2.1); and the share of draws that earns a note.
_SMOOTH, _SMOOTH_SHARE = 3.5, 0.25


def log_draws(idata: xr.DataTree, fit: Fit) -> tuple[Array, Array]:
    """Of the hyperparameters' prior and posterior."""
    count = fit.process.hyperparameter_count
    prior = thetas_in(fit.process, idata, "prior")[:, :count]
    return np.log(np.maximum(prior, np.finfo(float).tiny)), np.log(fit.thetas[:, :count])


def prior_sensitivity(idata: xr.DataTree, fit: Fit) -> Finding:
    if fit.process.hyperparameter_count == 0:
        return not_applicable("every hyperparameter is fixed")
    if len(fit.thetas) < LEAST_DRAWS:
        return not_applicable('it needs the spread of a posterior, as from method="mcmc"')
    names, (prior, posterior) = np.array(fit.process.hyperparameter_names), log_draws(idata, fit)
    kept = posterior.std(axis=0) / prior.std(axis=0)
    sensitive = _power_scaling(idata, fit, posterior) > _SENSITIVE
    high, low = (_presses_upwards(s * prior, s * posterior, sensitive) for s in (1, -1))
    unlearned = (kept > _UNLEARNED) & ~high & ~low

    span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (kept.min(), kept.max())))
    evidence = [f"Posteriors keep {span} of their priors' width."]
    remedies = []
    for place in _smooth_orders(fit):
        high[place] = unlearned[place] = False
        nu = fit.thetas[:, place]
        evidence.append(
            f"{listing(names[[place]])} is above 7/2 in {np.mean(nu > _SMOOTH):.0%} of draws, "
            "where the data cannot tell values apart."
        )
        remedies.append(
            f"Read it only as a lower bound, {np.quantile(nu, 0.05):.2g} or more: "
            "bg.Matern52() or bg.SE() would serve as well."
        )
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


def _smooth_orders(fit: Fit) -> list[int]:
    """The places in theta of each free ν that may well be large."""
    leaves = fit.process.kernel._leaves() if fit.process.kernel else ()
    places = [k.nu.index for k in leaves if isinstance(k, Matern) and isinstance(k.nu, Free)]
    return [place for place in places if np.mean(fit.thetas[:, place] > _SMOOTH) > _SMOOTH_SHARE]


def _power_scaling(idata: xr.DataTree, fit: Fit, posterior: Array) -> Array:
    """How far each posterior moves when the priors are raised to a power near 1."""
    import arviz_stats

    log_prior = thetas_in(fit.process, idata, "log_prior")[:, : posterior.shape[1]].sum(axis=1)
    groups = {
        "posterior": xr.Dataset({"theta": (("chain", "draw", "entry"), posterior[None])}),
        "log_prior": xr.Dataset({"theta": (("chain", "draw"), log_prior[None])}),
    }
    if np.ptp(log_prior) == 0:  # uniform priors
        return np.zeros(posterior.shape[1])
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # xarray's, to ArviZ
        return arviz_stats.psense(xr.DataTree.from_dict(groups), group="prior")["theta"].to_numpy()


def _presses_upwards(prior: Array, posterior: Array, sensitive: Array) -> Array:
    """Deep in the prior's tail and held back by it, or piled against its bound."""
    near, far, farther, farthest = np.quantile(prior, [0.95, 0.975, 0.995, 0.9995], axis=0)
    # Power-scaling cannot see a bound. At one, the outer quantiles crowd together.
    bounded = farthest - farther < 0.25 * (farther - near)
    middle, outer = np.quantile(posterior, [0.5, 0.85], axis=0)
    return (sensitive & (middle > far)) | (bounded & (outer > far))
