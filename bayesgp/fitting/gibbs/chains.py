"""The steps of the chains. Row i's error is N(0, scale² / λ_i), with λ_i ~ Gamma(df/2, df/2).

In turn, and the order matters, since each step draws what the one before integrated out:

1. the kernel's parameters and the scale, given λ, with f integrated out;
2. the errors, given all that;
3. the scale and df, given the errors, with λ integrated out;
4. λ, given the errors.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.hamiltonian import FIRST_STEP, Frame, transition
from bayesgp.inference.metropolis.proposal import Proposal
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.likelihoods.noise import StudentTNoise
from bayesgp.parameters.settings import Free, free_places
from bayesgp.solvers.base import Conditional
from bayesgp.solvers.sites import Sites

#: Step 3 chooses among this many candidates, since a few cost little more than one.
_CANDIDATES = 12
#: A weight can underflow when df is tiny, and its row's variance must stay finite.
_LEAST_WEIGHT = 1e-30
#: A row's λ · typical squared error counts up to this, in case it has stopped being an outlier.
_MOST_SQUARE = 9.0
_NUDGE = 1e-6


class Target(NamedTuple):
    """The posterior that the chains sample. The densities serve only for their priors."""

    marginal: MarginalLikelihood
    noise: StudentTNoise
    #: Of the parameters that step 1 moves, and of those and df; None if there are none.
    leading: Density | None
    whole: Density | None

    @property
    def of_noise(self) -> list[int]:
        """The places in θ that step 3 moves."""
        return free_places((self.noise.level, self.noise.df))

    def values(self, points: Array) -> Array:
        """The hyperparameters at these points."""
        return self.whole.constrain(points) if self.whole else points

    def scale_and_df(self, thetas: Array) -> list[Array]:
        """The scale and df as columns, with a row for each θ. df's is empty if θ lacks it."""
        return [
            thetas[:, own.index : own.index + 1]
            if isinstance(own, Free)
            else np.full((len(thetas), 1), own)
            for own in (self.noise.level, self.noise.df)
        ]


class Tuning(NamedTuple):
    """What warm-up learns. It is frozen while draws are kept."""

    #: For step 1: independent proposals, or the frame of Hamiltonian paths, or None to hold still.
    mover: Proposal | Frame | None
    #: A root of the covariance of step 3's moves.
    root: Array
    #: Each row's typical squared error, in squared scales.
    squares: Array
    path_step: float = FIRST_STEP


class Record(NamedTuple):
    """Some chains' draws. Each field starts with the axes (chain, draw)."""

    points: Array
    #: The same, as step 1's proposal sees them.
    centred: Array
    #: At the kept positions only.
    row_weights: Array
    #: Draws of the linear part's weights.
    weights: Array
    #: log p(y | θ, λ) + log p(λ | df), and the share of step 1's proposals that were accepted.
    log_likelihood: Array
    acceptance: Array

    def extended(self, later: "Record") -> "Record":
        """Every other draw of these and as many later ones. Both must have all row weights."""
        return Record(
            *(np.concatenate(pair, axis=1)[:, 1::2] for pair in zip(self, later, strict=True))
        )


class Chains:
    """A few chains that step together, so that they share Python's overhead."""

    def __init__(
        self, target: Target, points: Array, row_weights: Array, rng: np.random.Generator
    ) -> None:
        self._target, self._rng, self._solver = target, rng, target.marginal.solver
        self.points, self.row_weights = points.copy(), np.tile(row_weights, (len(points), 1))
        self._thetas = target.values(self.points).copy()
        #: The sum of each row's squared errors so far, in squared scales, and how many it holds.
        self._square_sums, self._steps = np.zeros_like(self.row_weights), 0

    @property
    def typical_squares(self) -> Array:
        """Each row's mean squared error so far, in squared scales."""
        return self._square_sums.mean(axis=0) / self._steps

    def run(
        self, tuning: Tuning, draws: int, thin: int, kept: Array, tick: Callable[[], None]
    ) -> Record:
        """Take draws × thin steps. `kept` are the draws whose row weights are recorded."""
        count, rows = self.row_weights.shape
        width, slots = (
            self._target.marginal.solver.process.linear.width,
            {d: k for k, d in enumerate(kept)},
        )
        record = Record(
            np.empty((count, draws, self.points.shape[1])),
            np.empty((count, draws, self.points.shape[1])),
            np.empty((count, len(kept), rows)),
            self._rng.standard_normal((count, draws, width)),
            np.zeros((count, draws)),
            np.zeros((count, draws)),
        )
        for step, offer in enumerate(self._offers(tuning.mover, draws * thin)):
            tick()
            draw, shift = step // thin, self._shift(tuning.squares)
            if isinstance(tuning.mover, Proposal):
                conditional, members = self._propose(tuning.mover, offer, shift)
                record.acceptance[:, draw] += (members >= count) / thin
            else:
                if tuning.mover is not None:
                    chance = self._follow_paths(tuning.mover, tuning.path_step, shift)
                    record.acceptance[:, draw] += chance / thin
                conditional, members = self._condition(self._thetas), np.arange(count)
            if step % thin == thin - 1:
                mean, root = (each[members] for each in conditional.weights())
                record.weights[:, draw] = mean + np.matvec(root, record.weights[:, draw])
                record.points[:, draw], record.centred[:, draw] = self.points, self.points - shift
                of_weights = log_gamma_density(self.row_weights, self._scale_and_df[1])
                record.log_likelihood[:, draw] = conditional.log_likelihood[
                    members
                ] + of_weights.sum(axis=1)
                if draw in slots:
                    record.row_weights[:, slots[draw]] = self.row_weights
            squares = np.array([conditional.draw_errors(k, self._rng) for k in members]) ** 2
            self._move_noise(squares, tuning.root)
            self._draw_row_weights(squares)
        return record

    @property
    def _scale_and_df(self) -> list[Array]:
        return self._target.scale_and_df(self._thetas)

    def _shift(self, squares: Array) -> Array:
        """Where λ puts the log scale, which it pins down far more closely than the data do.

        Step 1 holds λ, so its proposal may follow any function of that, and is moved by this one.
        """
        shift = np.zeros_like(self.points)
        implied = np.minimum(self.row_weights * squares, _MOST_SQUARE).mean(axis=1, keepdims=True)
        shift[:, free_places(self._target.noise.level)] = np.log(implied) / 2
        return shift

    def _offers(self, proposal: Proposal | Frame | None, steps: int) -> list[tuple[Array, ...]]:
        """For each step: the chains' proposed points, before their shift, and log q at those."""
        density, count = self._target.leading, len(self.points)
        if not isinstance(proposal, Proposal) or density is None:
            return [()] * steps
        points = proposal.draw(density, steps * count, self._rng)
        found = points, proposal.log_density(points, density.log_prior(points))
        return list(zip(*(np.split(each, steps) for each in found), strict=True))

    def _propose(
        self, proposal: Proposal, offer: tuple[Array, ...], shift: Array
    ) -> tuple[Conditional, Array]:
        """Step 1, by Metropolis. Returns f's posterior, and each chain's place there."""
        count, density = len(self.points), self._target.leading
        assert density is not None
        (offered, of_offered), own = offer, slice(density.size)
        now, new = self.points[:, own], offered + shift[:, own]
        log_priors = density.log_prior(np.vstack([now, new, centred := now - shift[:, own]]))
        thetas = np.vstack([self._thetas[:, own], density.constrain(new)])
        conditional = self._condition(thetas)
        before, after = (conditional.log_likelihood + log_priors[:-count]).reshape(2, count)
        gain = after - of_offered - before + proposal.log_density(centred, log_priors[-count:])
        moves = gain + self._rng.exponential(size=count) > 0
        self.points[moves, own], self._thetas[moves, own] = new[moves], thetas[count:][moves]
        return conditional, np.arange(count) + count * moves

    def _follow_paths(self, frame: Frame, step: float, shift: Array) -> Array:
        """Step 1, by Hamiltonian Monte Carlo. Returns each chain's chance of acceptance."""
        density, level = self._target.leading, free_places(self._target.noise.level)
        assert density is not None

        def slopes(points: Array) -> tuple[Array, Array]:
            thetas, nudged = np.split(density.constrain(np.vstack([points, points + _NUDGE])), 2)
            sites = self._sites(thetas)
            found = self._target.marginal.solver.gradients(thetas, sites)
            in_theta = np.array([each.theta for each in found])
            for k, each in enumerate(found):
                if each.variances is not None:
                    in_theta[k, level] += 2 * each.variances @ sites.variances[k] / thetas[k, level]
            in_points = in_theta * (nudged - thetas) / _NUDGE
            heights = density.log_prior(points) + [each.log_likelihood for each in found]
            return heights, np.nan_to_num(in_points + density.prior_gradient(points))

        own = slice(density.size)
        frame = frame._replace(centre=frame.centre + shift[:, own])
        at = partial(frame.state, slopes)
        state, chance = transition(at, at(frame.z(self.points[:, own])), step, self._rng)
        self.points[:, own] = frame.points(state.z)
        self._thetas[:, own] = density.constrain(self.points[:, own])
        return chance

    def _sites(self, thetas: Array) -> Sites:
        """The sites of one θ for each chain, or of several such sets."""
        values, copies = self._target.marginal.solver.fixed.values, len(thetas) // len(self.points)
        assert values is not None
        scales, _ = self._target.scale_and_df(thetas)
        return Sites(values, scales**2 / np.tile(self.row_weights, (copies, 1)))

    def _condition(self, thetas: Array) -> Conditional:
        self._solver = self._solver.holding(thetas)  # many of them were met in the last step
        return self._solver.condition(thetas, self._sites(thetas), keeps_work=True)

    def _move_noise(self, squares: Array, root: Array) -> None:
        """Step 3. The point and the candidates lie about one centre, so none of them is special.

        Choosing among them by their densities is then a valid move (Tjelmeland 2004).
        """
        target, (count, size) = self._target, self.points.shape
        if target.whole is None or not (places := target.of_noise):
            return
        moves = self._rng.standard_normal((count, 1 + _CANDIDATES, len(places))) @ root.T
        points = np.repeat(self.points[:, None], 1 + _CANDIDATES, axis=1)
        points[..., places] += moves - moves[:, :1]
        thetas = target.whole.constrain(points := points.reshape(-1, size))
        scale, df = (each.reshape(count, -1) for each in target.scale_and_df(thetas))
        tails = np.log1p(squares[:, None] / (df * scale**2)[..., None]).sum(axis=2)
        heights = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df * scale**2) / 2
        log_densities = squares.shape[1] * heights - (df + 1) / 2 * tails
        log_densities += target.whole.log_prior(points).reshape(count, -1)
        luck = self._rng.gumbel(size=df.shape)
        chosen = (np.fmax(log_densities, -np.inf) + luck).argmax(axis=1)
        chosen += (1 + _CANDIDATES) * np.arange(count)
        self.points, self._thetas = points[chosen], thetas[chosen]

    def _draw_row_weights(self, squares: Array) -> None:
        scale, df = self._scale_and_df
        self._square_sums, self._steps = self._square_sums + squares / scale**2, self._steps + 1
        drawn = self._rng.standard_gamma((df + 1) / 2, squares.shape)
        self.row_weights = np.maximum(2 * drawn / (df + squares / scale**2), _LEAST_WEIGHT)


def log_gamma_density(weights: Array, df: Array) -> Array:
    """The log density of Gamma(df/2, df/2), entry by entry."""
    half = df / 2
    return half * np.log(half) - gammaln(half) + (half - 1) * np.log(weights) - half * weights
