"""Reasons to doubt that a trace stands for its posterior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.inference.result import CONVERGED, LEAST_ESS, MOST_RHAT, Mixing
from bayesgp.trace.derived import identified
from bayesgp.trace.groups import thetas_in
from bayesgp.trace.labels import draws_in
from bayesgp.trace.posterior import Posterior

_LEAST_LAPLACE_EFFICIENCY = 0.1
#: A fit that shows one mode is in doubt if that holds less of the posterior than this.
_LEAST_MASS = 0.8
_MCMC, _MORE_DRAWS, _TIGHTER_PRIORS = 'use method="mcmc"', "raise draws", "give tighter priors"


class Doubt(NamedTuple):
    """A cause for doubt, and the arguments of `fit` or the priors that could remove it."""

    cause: str
    remedies: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.cause}: {', or '.join(self.remedies)}"


def mixing_of(posterior: Posterior) -> Mixing:
    """R-hat and the effective sample size of each quantity that the posterior's draws identify."""
    return Mixing.of(_identified(posterior)[1])


def _identified(posterior: Posterior) -> tuple[list[str], Array]:
    draws, vector = draws_in(posterior.idata, "posterior"), posterior.sampled
    shape = draws.sizes["chain"], draws.sizes["draw"], vector.size
    return identified(posterior.process, vector, thetas_in(vector, draws).reshape(shape))


def doubts(posterior: Posterior, tolerated_divergences: float = 0.0) -> Iterator[Doubt]:
    """Each reason to doubt the run. The tolerance is a share of the transitions."""
    run, diagnostics = posterior.run, posterior.run.diagnostics
    if diagnostics.optimizer_status not in (None, CONVERGED):
        yield Doubt(f"the optimiser {diagnostics.optimizer_status}", ("give initvals", _MCMC))
    if diagnostics.laplace_efficiency is not None:
        if (mass := run.heaviest_modes[0].mass) < _LEAST_MASS:
            cause = "the posterior has several modes, and the one approximated holds about"
            yield Doubt(f"{cause} {mass:.0%} of it", (_MCMC,))
        elif diagnostics.laplace_efficiency < _LEAST_LAPLACE_EFFICIENCY:
            yield Doubt("the posterior is far from its Laplace approximation", (_MCMC,))
    if run.sampler == "map":
        yield from _doubts_about_rivals(posterior)
    if share := diagnostics.unsearched_prior:
        cause = f"the search for a period had to leave out the shortest {100 * share:.2g}% of its"
        yield Doubt(f"{cause} prior, which allows too many cycles to try", (_TIGHTER_PRIORS,))
    if run.has_chains and posterior.sampled.size:
        yield from _doubts_about_chains(posterior, tolerated_divergences)


def _doubts_about_rivals(posterior: Posterior) -> Iterator[Doubt]:
    """A single peak hides any other periods or locations that fit as well."""
    modes = posterior.run.modes
    names, masses = posterior.parameters.hyperparameter_names, [mode.mass for mode in modes]
    peaks = np.array([[mode.values[name] for name in names] for mode in modes])
    for scanned in posterior.process.scanned_parameters if modes else ():
        if (mass := scanned.are_rivals(peaks, posterior.data.X) @ masses) > 1 - _LEAST_MASS:
            cause = f"other values of {names[scanned.place]} fit too, and hold about {mass:.0%}"
            yield Doubt(f"{cause} of the posterior", (_MCMC, _TIGHTER_PRIORS))


def _doubts_about_chains(posterior: Posterior, tolerated_divergences: float) -> Iterator[Doubt]:
    diagnostics, stats = posterior.run.diagnostics, posterior.idata["sample_stats"]
    labels, draws = _identified(posterior)
    names, mixing = np.array(labels), Mixing.of(draws)
    if "diverging" in stats and (diverging := stats["diverging"]).mean() > tolerated_divergences:
        cause = f"{int(diverging.sum()):,} of {diverging.size:,} transitions diverged"
        yield Doubt(cause, ("raise target_accept", _TIGHTER_PRIORS))
    if (high := mixing.rhat > MOST_RHAT).any():
        cause = f"R-hat is up to {mixing.rhat.max():.3f}, above {MOST_RHAT}"
        yield Doubt(f"{cause}, for {listing(names[high], 4)}", (_MORE_DRAWS, _TIGHTER_PRIORS))
    if (low := mixing.ess < LEAST_ESS).any():
        cause = f"the effective sample size is down to {mixing.ess.min():.0f}, under {LEAST_ESS}"
        yield Doubt(f"{cause}, for {listing(names[low], 4)}", (_MORE_DRAWS,))
    if diagnostics.is_heavy_tailed:
        cause = f"the proposal misses part of the posterior (Pareto k {diagnostics.pareto_k:.2f})"
        nuts = ('use method="nuts"',) if len(posterior.run.modes) == 1 else ()
        yield Doubt(cause, (*nuts, _TIGHTER_PRIORS))
    if diagnostics.missed_modes:
        crossing = "use bg.fit" if posterior.run.sampler == "pymc" else 'use method="metropolis"'
        yield Doubt(
            "the posterior has several modes, and the chains do not move between them",
            (crossing, "give priors that tell the modes apart"),
        )
