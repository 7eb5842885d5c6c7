"""Reasons to doubt that a trace stands for its posterior."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.base.errors import listing
from bayesgp.inference.result import LEAST_ESS, MOST_RHAT, Mixing
from bayesgp.trace.posterior import Fit
from bayesgp.trace.run import RunInfo

_LEAST_LAPLACE_EFFICIENCY = 0.1
_LEAST_LAPLACE_MASS = 0.8


def mixing_of(idata: xr.DataTree) -> Mixing:
    fit = Fit.of(idata)
    chains = idata["posterior"].sizes.get("chain", 1)
    return Mixing.of(fit.thetas.reshape(chains, -1, fit.process.size))


def modes_of(idata: xr.DataTree) -> list[dict[str, Any]]:
    """Each mode's `mass` and `values`, heaviest first."""
    return sorted(json.loads(idata.attrs.get("modes", "[]")), key=lambda mode: -mode["mass"])


def doubts(idata: xr.DataTree, tolerated_divergences: float = 0.0) -> Iterator[str]:
    """Each as its cause, a colon and its remedy. The tolerance is a share of the transitions."""
    notes, sampler = idata.attrs, idata.attrs["sampler"]
    if (status := notes.get("optimizer_status", "converged")) != "converged":
        yield f'the optimiser {status}: give initvals, or use method="mcmc"'
    if sampler == "laplace":
        if (mass := modes_of(idata)[0]["mass"]) < _LEAST_LAPLACE_MASS:
            yield (
                f"the posterior has several modes, and the one approximated holds about {mass:.0%} "
                'of it: use method="mcmc"'
            )
        elif notes["laplace_efficiency"] < _LEAST_LAPLACE_EFFICIENCY:
            yield 'the posterior is far from its Laplace approximation: use method="mcmc"'
    if sampler in ("nuts", "metropolis"):
        yield from _doubts_about_chains(idata, tolerated_divergences)


def _doubts_about_chains(idata: xr.DataTree, tolerated_divergences: float) -> Iterator[str]:
    notes, stats, mixing = idata.attrs, idata["sample_stats"], mixing_of(idata)
    names = np.array(Fit.of(idata).process.entry_names)
    if "diverging" in stats and stats["diverging"].mean() > tolerated_divergences:
        count = int(stats["diverging"].sum())
        yield (
            f"{count:,} of {stats['diverging'].size:,} transitions diverged: "
            "raise target_accept, or give tighter priors"
        )
    if (high := mixing.rhat > MOST_RHAT).any():
        yield (
            f"R-hat is up to {mixing.rhat.max():.3f}, above {MOST_RHAT}, for "
            f"{listing(names[high], 4)}: raise draws, or give tighter priors"
        )
    if (low := mixing.ess < LEAST_ESS).any():
        yield (
            f"the effective sample size is down to {mixing.ess.min():.0f}, under {LEAST_ESS}, for "
            f"{listing(names[low], 4)}: raise draws"
        )
    if RunInfo.from_attrs(notes).diagnostics.is_heavy_tailed:
        yield (
            f"the proposal misses part of the posterior (Pareto k {notes['pareto_k']:.2f}): "
            'use method="nuts", or give tighter priors'
        )
    if notes.get("missed_modes"):
        yield (
            "the posterior has several modes, and the NUTS chains do not move between them: "
            'use method="metropolis", or give priors that tell the modes apart'
        )
