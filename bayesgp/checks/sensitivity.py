"""Which hyperparameters owe their values to the prior. This is advice, and never fails a fit."""

import warnings

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.computation import LEAST_DRAWS, unconstrained_draws
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.parameters.settings import free_places
from bayesgp.trace.derived import correlations_of
from bayesgp.trace.groups import thetas_in
from bayesgp.trace.labels import paired_draws
from bayesgp.trace.posterior import Posterior

#: A posterior that keeps this much of the prior's unconstrained width has learned little.
_UNLEARNED = 0.75
#: ArviZ's threshold for sensitivity to power-scaling the prior.
_SENSITIVE = 0.05
#: Above this ν, Matérn functions look alike (R&W 4.2.1); and the share of draws that earns a note.
_SMOOTH, _SMOOTH_SHARE = 3.5, 0.25


def prior_sensitivity(posterior: Posterior) -> Finding:
    """The finding on hyperparameters that the data do not pin down, or press against the prior."""
    if not posterior.parameters.hyperparameters:
        return not_applicable("every hyperparameter is fixed")
    if factors := posterior.run.additions.factors:
        return not_applicable(f"it cannot tell the pull of {listing(factors)} from the data's")
    if len(posterior.thetas) < LEAST_DRAWS:
        return not_applicable('it needs the spread of a posterior, as from method="mcmc"')
    names = np.array(posterior.parameters.hyperparameter_names)
    prior, draws = unconstrained_draws(posterior)
    kept = draws.std(axis=0) / prior.std(axis=0)
    sensitive = _power_scaling(posterior) > _SENSITIVE
    supports = [entry.support for entry in posterior.parameters.hyperparameters]
    has_top = np.array([s.upper is not None for s in supports])
    has_bottom = np.array([s.lower is not None and not s.is_positive for s in supports])
    high = _presses_upwards(prior, draws, sensitive, has_top)
    low = _presses_upwards(-prior, -draws, sensitive, has_bottom)
    unlearned = (kept > _UNLEARNED) & ~high & ~low
    for matrix in correlations_of(posterior.process, posterior.parameters):
        for flags in (high, low, unlearned):  # its bounds are no choice, and its prior is flat
            flags[matrix.vine.span] = False

    span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (kept.min(), kept.max())))
    evidence = [f"Posteriors keep {span} of their priors' width."]
    remedies = []
    for place in _smooth_orders(posterior):
        high[place] = unlearned[place] = False
        nu = posterior.thetas[:, place]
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


def _smooth_orders(posterior: Posterior) -> list[int]:
    """The places in θ of each free ν that may well be large."""
    places = free_places(tuple(leaf.setting_for("smoothness") for leaf in posterior.process.leaves))
    return [
        place for place in places if np.mean(posterior.thetas[:, place] > _SMOOTH) > _SMOOTH_SHARE
    ]


def _power_scaling(posterior: Posterior) -> Array:
    """How far each posterior moves when the priors are raised to a power near 1."""
    import arviz_stats

    vector = posterior.parameters.without_latent
    paired = paired_draws(posterior.idata, "posterior", "log_prior")
    thetas, log_priors = (thetas_in(vector, group) for group in paired)
    draws = vector.unconstrain(thetas)
    log_prior, unmoved = log_priors.sum(axis=1), np.zeros(draws.shape[1])
    if np.ptp(log_prior) == 0:  # uniform priors
        return unmoved
    groups = {
        "posterior": xr.Dataset({"theta": (("chain", "draw", "entry"), draws[None])}),
        "log_prior": xr.Dataset({"theta": (("chain", "draw"), log_prior[None])}),
    }
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # xarray's, to ArviZ
            found = arviz_stats.psense(xr.DataTree.from_dict(groups), group="prior")
    except ValueError:  # stuck chains cannot be reweighted, and `convergence` reports them
        return unmoved
    return found["theta"].to_numpy()


def _presses_upwards(prior: Array, draws: Array, sensitive: Array, has_bound: Array) -> Array:
    """Whether each posterior is held back deep in the prior's tail, or piled at a bound."""
    near, far, farther, farthest = np.quantile(prior, [0.95, 0.975, 0.995, 0.9995], axis=0)
    # Power-scaling cannot see a bound. At one that the scale has kept, the outer quantiles crowd.
    bounded = has_bound | (farthest - farther < 0.25 * (farther - near))
    middle, outer = np.quantile(draws, [0.5, 0.85], axis=0)
    return (sensitive & (middle > far)) | (bounded & (outer > far))
