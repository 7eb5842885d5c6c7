"""Starting points that the kernel's structure suggests, for modes that chance would miss."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.periodogram import periodogram
from bayesgp.inference.modes import Hints
from bayesgp.kernels.bound import Leaf
from bayesgp.parameters.settings import Free, free_places
from bayesgp.planning.choice import Problem
from bayesgp.process.process import Process

_PEAKS = 3


def hints_for(problem: Problem, prior_draws: Array, initvals: Mapping[str, Any] | None) -> Hints:
    """Starts for the search for modes. `prior_draws` of θ say which periods are worth trying."""
    process, X, y = problem.process, problem.likelihood.data.X, problem.likelihood.guess_of_f
    centre = np.median(prior_draws, axis=0)
    given = [problem.declarations.vector.filled(centre, initvals)] if initvals else []
    periods = [
        (place, period)
        for leaf in process.leaves
        for place in free_places(leaf.setting_for("period"))
        for period in _likely_periods(X[:, leaf.formula.on[0]], y, prior_draws[:, place])
    ]

    def starts(candidates: Array) -> list[Array]:
        tuned = [
            np.where(np.arange(len(base)) == index, period, base)
            for index, period in periods
            for base in (centre, candidates[0])
        ]
        return given + tuned

    return Hints(starts, lambda theta: _with_roles_swapped(process, theta))


def _likely_periods(x: Array, y: Array, prior_draws: Array) -> list[float]:
    """The periodogram's peaks within the prior's reach, and twice the strongest's period."""
    if len(np.unique(x)) < 5:
        return []
    detrended = y - np.polynomial.Polynomial.fit(x, y, 2)(x)
    frequencies, [power] = periodogram(x, detrended[None], oversampling=10, most_bins=2**17)
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    ranked = 1 / frequencies[peaks[np.argsort(-power[peaks])]]
    periods = list(
        ranked[(prior_draws.min() / 2 < ranked) & (ranked < 2 * prior_draws.max())][:_PEAKS]
    )
    # The strongest line may be the cycle's second harmonic.
    return periods + [2 * period for period in periods[:1]]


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
