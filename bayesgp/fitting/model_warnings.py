"""Warnings about the model that only a fit can bring out."""

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import warn
from bayesgp.data.copies import copies_in_words
from bayesgp.kernels.validity import TRIAL_DRAWS, covariance_faults
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.process.process import Process


def warn_about_model(marginal: MarginalLikelihood, thetas: Array) -> None:
    """Warn of a fault at these draws of θ, which have shape (chain, draw, entry)."""
    draws = np.concatenate(thetas)
    if marginal.data.copies:
        warn(f"{copies_in_words(marginal.data)}, so each counts once")
    if (kernel := marginal.solver.process.kernel) is not None:
        few = draws[evenly_spaced(len(draws), min(len(draws), TRIAL_DRAWS))]
        for message in covariance_faults(kernel, few, marginal.data.X):
            warn(f"at the posterior's draws, {message}")
    if not marginal.solver.fixed.are_iterated:
        _warn_about_floor(marginal, draws[0])


def _warn_about_floor(marginal: MarginalLikelihood, theta: Array) -> None:
    """The noise floor is meant to be invisible. Warn where it shapes the fit."""
    data, guess, thetas = marginal.modelled, marginal.likelihood.guess_of_f, theta[None]
    used, [floor] = (
        np.broadcast_to(marginal.site_variances(theta), len(guess)),
        marginal.floor(thetas),
    )
    if not (raised := np.flatnonzero(used < 2.4 * floor)).size:  # the sd has grown by 5%
        return
    spreads = _spreads(marginal.solver.process, data.X, guess)
    lowest, is_chosen = raised[used[raised].argmin()], marginal.likelihood.asks_for_noise(raised)
    if np.sqrt(used[lowest]) > (1e-4 if is_chosen else 1e-2) * spreads[lowest]:
        warn(
            f"the noise was raised to its floor, {np.sqrt(used[lowest]):.3g}, because the "
            "kernel's variance dwarfs y's: lower its amplitude, or use a LinearModel"
        )
        return
    exact = data.take(rows := raised[evenly_spaced(len(raised), min(len(raised), 500))])
    misfits = np.abs(marginal.condition(thetas).moments(exact.X)[0][0] - exact.y)
    if misfit := misfits[misfits > 1e-2 * spreads[rows]].max(initial=0):
        warn(
            "with so little noise this model cannot pass through the data (it misses by up to "
            f"{misfit:.3g}), so its intervals are too narrow: let the noise be estimated"
        )


def _spreads(process: Process, X: Array, guess: Array) -> Array:
    """For each row, the sd of the guess of f over its own output; infinite where that is 0."""
    sds = pd.Series(guess).groupby(process.outputs.codes(X)).transform("std", ddof=0).to_numpy()
    return np.where(sds > 0, sds, np.inf)
