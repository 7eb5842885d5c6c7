"""Where the chains start: at typical row weights, and at the modes given those.

A Gaussian fit bends towards the outliers, and then they no longer look like any. A stiff curve
can take real detail for outliers instead. So the search alternates between the weights and the
kernel from both beginnings, and keeps the better end.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.fitting.gibbs.chains import Chains, Target, Tuning, log_gamma_density
from bayesgp.inference.density import Density
from bayesgp.inference.hamiltonian import Frame
from bayesgp.inference.metropolis.plateaus import find_plateaus
from bayesgp.inference.metropolis.proposal import Proposal
from bayesgp.inference.modes import Mode, is_multimodal, masses, typical_points
from bayesgp.inference.optimiser import maxima
from bayesgp.inference.search import find_modes
from bayesgp.inference.strategy import MOST_UNGUIDED_PARAMETERS
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.choice import Problem
from bayesgp.planning.held_weights import OF_TAILS, first_weights, holding_weights, student_noise
from bayesgp.planning.starting_points import hints_for
from bayesgp.pymc_bridge.log_density import PRIOR_DRAWS, log_posterior
from bayesgp.runtime.workers import Workers

_ROUNDS, _SETTLING_STEPS = 3, 12
#: A path costs four proposals. With more parameters than this, it goes further than they do.
_FEW_PARAMETERS = 8


class _Settled(NamedTuple):
    """A point, and what a few steps that hold its kernel still have found there."""

    point: Array
    row_weights: Array
    squares: Array


class Start:
    """Making one does the search."""

    def __init__(
        self,
        problem: Problem,
        marginal: MarginalLikelihood,
        initvals: Mapping[str, Any] | None,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._problem, self._solver = problem, marginal.solver
        self._rng, self._workers = rng, workers
        vector, noise = problem.declarations.vector, student_noise(problem)
        assert noise is not None
        vector.filled(np.ones(vector.size), initvals or {})  # refuses a bad name or value
        self._initvals = {k: v for k, v in (initvals or {}).items() if k not in OF_TAILS}
        self.modes: list[Mode] = []
        self.unsearched_prior: float | None = None

        weights, hyperparameters = (
            first_weights(problem),
            problem.declarations.before({"noise_weights"}),
        )
        whole, middle = None, np.empty(0)
        if hyperparameters.vector.size:
            whole = log_posterior(hyperparameters, self._holding(weights)[1])
            middle = np.median(whole.unconstrain(whole.draw_prior(PRIOR_DRAWS, rng)), axis=0)
        self.target = Target(marginal, noise, None, whole)
        self._best = self._settled(middle, weights)
        if problem.declarations.before(OF_TAILS).vector.size:
            self._search(weights)
            bent = self._settled(self._with_leading(middle, self.modes[0].point), weights)
            self._best = max(map(self._climbed, (self._best, bent)), key=self._score)
            self._search(self.row_weights, self._best.point)

    @property
    def row_weights(self) -> Array:
        """A typical weight for each row, at the best point that the search found."""
        return self._best.row_weights

    def _holding(self, weights: Array) -> tuple[Problem, MarginalLikelihood]:
        held = holding_weights(self._problem, weights)
        return held, MarginalLikelihood(self._solver, held.likelihood)

    def _density(self, weights: Array) -> Density:
        held, marginal = self._holding(weights)
        return log_posterior(held.declarations, marginal)

    def _search(self, weights: Array, *starts: Array) -> None:
        held, marginal = self._holding(weights)
        density = log_posterior(held.declarations, marginal)
        prior = density.draw_prior(PRIOR_DRAWS, self._rng)
        hints = hints_for(held, marginal, prior, self._initvals)
        more = [density.constrain(start[None, : density.size])[0] for start in starts]
        ours = replace(hints, is_rough=True, starts=lambda best: [*hints.starts(best), *more])
        self.modes = find_modes(density, ours, self._rng, self._workers)
        self.target = self.target._replace(leading=density)
        self.unsearched_prior = sum(scan.unsearched for scan in hints.scans) or None

    @staticmethod
    def _with_leading(point: Array, leading: Array) -> Array:
        return np.append(leading, point[len(leading) :])

    def _settled(self, point: Array, weights: Array) -> _Settled:
        chain, steps = Chains(self.target, point[None], weights, self._rng), _SETTLING_STEPS
        still, later = Tuning(None, self._first_root(), weights), np.arange(steps // 3, steps)
        with np.errstate(all="ignore"):
            record = chain.run(still, steps, 1, later, self._workers.checkpoint)
        return _Settled(chain.points[0], record.row_weights[0].mean(axis=0), chain.typical_squares)

    def _climbed(self, state: _Settled) -> _Settled:
        for _ in range(_ROUNDS):
            density = self._density(state.row_weights)
            start = state.point[: density.size], np.ones(density.size)
            [(_, peak)] = maxima(density, [start], self._workers, roughly=True)
            state = self._settled(self._with_leading(state.point, peak), state.row_weights)
        return state

    def _score(self, state: _Settled) -> float:
        """About the log posterior, with each log weight integrated out by Laplace's method."""
        density, weights = self._density(state.row_weights), state.row_weights
        _, df = self.target.scale_and_df(self.target.values(state.point[None]))
        of_weights = log_gamma_density(weights, df) + np.log(weights) - np.log(df + 1) / 2
        return density.value_and_gradient(state.point[: density.size])[0] + of_weights.sum()

    def points(self, count: int) -> Array:
        """Starts for so many chains, about the modes."""
        points = np.tile(self._best.point, (count, 1))
        if (leading := self.target.leading) is not None:
            about = typical_points(leading, self.modes, count, self._rng, self._workers)
            points[:, : leading.size] = about
        return points

    def _first_root(self) -> Array:
        """Each row tells about as much of the log scale as a Gaussian one, and far less of df."""
        noise, rows = self.target.noise, len(self._solver.X)
        free = [
            sd for own, sd in [(noise.level, 1.5), (noise.df, 4.0)] if not isinstance(own, float)
        ]
        return np.diag(free) / np.sqrt(rows + 16)

    @property
    def suits_paths(self) -> bool:
        """Whether step 1 follows paths. Proposals serve for longer if they must cross modes."""
        size = self.target.leading.size if self.target.leading else 0
        return size > _FEW_PARAMETERS and not (
            size <= MOST_UNGUIDED_PARAMETERS and is_multimodal(self.modes)
        )

    def tuning(self) -> Tuning:
        """What to try before there are any draws."""
        density, modes = self.target.leading, self.modes
        mover: Proposal | Frame | None = None
        if density is not None and self.suits_paths:
            mover = Frame((heaviest := modes[masses(modes).argmax()]).point, heaviest.root)
        elif density is not None:
            mover = Proposal.around(modes + find_plateaus(density, modes, self._workers))
        return Tuning(mover, self._first_root(), self._best.squares)
