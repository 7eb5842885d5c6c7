"""Starting points that the kernel's structure suggests, for modes that chance would miss."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, centred_within, combinations_in
from bayesgp.inference.search import Hints
from bayesgp.kernels.bound import Leaf
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.parameters.settings import Free, free_places
from bayesgp.planning.choice import Problem
from bayesgp.planning.locations import LocationSearch
from bayesgp.planning.periods import PeriodSearch
from bayesgp.process.process import Change, Process

#: Enough draws from a period's prior to place the ends of its central 99.9%.
_PERIOD_DRAWS = 200_000
#: A scan sees a cycle's higher harmonics if its lengthscale is at this quantile of the prior.
_SHARP_QUANTILE = 0.2
#: A mean's period is started at this many of the periodogram's peaks.
_PEAKS = 8
#: A change is started at these quantiles of its location's prior.
_LOCATION_STARTS = [0.2, 0.8]
_MULTIPLES = np.array([1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3])


def hints_for(
    problem: Problem,
    marginal: MarginalLikelihood,
    prior_draws: Array,
    initvals: Mapping[str, Any] | None,
) -> Hints:
    """Where a search for modes of `marginal` should look, given draws of θ from the prior."""
    process, centre = problem.process, np.median(prior_draws, axis=0)
    given = [problem.declarations.vector.filled(centre, initvals)] if initvals else []
    X, scans, peaks = problem.likelihood.data.X, [], []
    for scanned in process.scanned_parameters:
        if isinstance(scanned, Change):
            locations = LocationSearch(scanned, problem.declarations, marginal)
            scans.append(locations.scan(centre))
            # Until the two sides differ, as they may not at the priors' centre, a scan is blind.
            peaks += [(scanned.place, at) for at in locations.quantiles(_LOCATION_STARTS)]
            continue
        column, place, part = scanned
        search = PeriodSearch(
            X,
            column,
            _within_levels(problem.likelihood.guess_of_f, X, process),
            np.abs(problem.declarations.draw_entry(place, _PERIOD_DRAWS)),
        )
        base, shape = centre.copy(), free_places(part.settings.get("lengthscale"))
        base[shape] = np.quantile(prior_draws[:, shape], _SHARP_QUANTILE, axis=0)
        scan = search.scan(place, base, marginal.solver.seconds)
        scans.append(replace(scan, relatives=partial(_harmonics, place, shape)))
        if not isinstance(part, Leaf):  # a mean has a phase, which a scan cannot hold fixed
            peaks += [(place, period) for period in search.peaks[:_PEAKS]]

    def starts(candidates: Array) -> list[Array]:
        tuned = [
            np.where(np.arange(len(base)) == place, value, base)
            for place, value in peaks
            for base in (centre, candidates[0])
        ]
        return given + tuned

    guesses = _with_guesses(prior_draws, problem.declarations.guesses)
    return Hints(starts, guesses, partial(_with_roles_swapped, process), scans=scans)


def _within_levels(guess: Array, X: Array, process: Process) -> Array:
    """The guess of f without levels' offsets and outputs' units, which would hide a cycle."""
    if not process.level_columns:
        return guess
    return centred_within(
        guess, combinations_in(X, process.level_columns)
    ) / process.outputs.sizes_at(X)


def _with_guesses(prior_draws: Array, guesses: Mapping[int, float]) -> list[Array]:
    """The prior's centre, moved to the guesses that its draws miss: to each alone, and to all.

    Under a vague prior all draws can lie on a plateau, from which no gradient leads to the peak.
    """
    lower, centre, upper = np.quantile(prior_draws, [0.1, 0.5, 0.9], axis=0)
    guessed = np.array([guesses.get(place, value) for place, value in enumerate(centre)])
    is_missed = (guessed < lower) | (guessed > upper)
    each = [np.arange(len(centre)) == place for place in np.flatnonzero(is_missed)]
    return [
        np.where(is_moved, guessed, centre)
        for is_moved in each + ([is_missed] if len(each) > 1 else [])
    ]


def _harmonics(place: int, shape: list[int], theta: Array) -> list[Array]:
    """A cycle also repeats over a multiple of its period, with a shape that much sharper."""
    related = np.tile(theta, (len(_MULTIPLES), 1))
    related[:, place] *= _MULTIPLES
    related[:, shape] /= _MULTIPLES[:, None]
    return list(related)


def _with_roles_swapped(process: Process, theta: Array) -> list[Array]:
    """Two terms of a sum can often trade the long scale for the short one."""
    terms = [term for term in process.terms.values() if isinstance(term, Leaf)]
    swapped = []
    for first, second in itertools.combinations(terms, 2):
        ours, theirs = _scale_places(first), _scale_places(second)
        if first.formula.on == second.formula.on and ours and len(ours) == len(theirs):
            swapped.append(theta.copy())
            swapped[-1][ours + theirs] = theta[theirs + ours]
    return swapped


def _scale_places(term: Leaf) -> list[int]:
    """The places in θ of its amplitude and lengthscales, if it has them and all are free."""
    lengthscale = term.setting_for("lengthscale")
    settings = (term.amplitude, *(lengthscale if isinstance(lengthscale, tuple) else [lengthscale]))
    return free_places(settings) if all(isinstance(s, Free) for s in settings) else []
