"""Smooth kernels of few inputs, as a linear model whose weights are integrated out.

Unless θ changes the residuals, or the rows' variances unequally, one pass gives all the sums over
rows, and from then on an evaluation costs nothing per row.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced, nearest_others
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.evaluate import cross_covariance, prior_variance
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.solvers.base import Approximation, affordable_batch, squared_norms
from bayesgp.solvers.gaussian_draws import FEW_JOINT_ROWS, correlated_noise
from bayesgp.solvers.hilbert.expansion import Expansion, Sums, Weights
from bayesgp.solvers.hilbert.features import (
    Box,
    Finite,
    Sines,
    Standard,
    box_for,
    finite_width,
)
from bayesgp.solvers.inverse_based import Instance, InverseBasedSolver
from bayesgp.solvers.paths import PriorPaths
from bayesgp.solvers.sites import Batch, FixedSites, Sites
from bayesgp.solvers.tolerance import Error
from bayesgp.solvers.vecchia.solver import VecchiaSolver

_MOST_FEATURES = 3_000
#: A basis meets the first standard that it can within so many functions. Matérn spectra fall so
#: slowly that the strictest can take ten times as many as the check will ask for.
_STANDARDS = (
    (Standard(1e-5, 1e-3, 1.0), 600),
    (Standard(5e-3, 0.03, 0.75), 2_000),
    (Standard(2e-2, 0.1, 0.75), _MOST_FEATURES),
)
_MOST_WIDE_FEATURES = 10_000
_NEIGHBOUR_PAIRS = 100_000
_KEPT_FEATURE_BYTES = 5 * 10**8
#: Fixed variances down to this share of the values' own variance are far above the floor.
_LEAST_FIXED_SHARE = 1e-6


class HilbertSolver(InverseBasedSolver, Approximation):
    """Replaces each stationary term by sines that vanish on a box, and solves that linear model.

    `boxes` has one for each such term; `fineness` scales them when they are next sized.
    """

    name = "weight_space"
    #: Rows beyond the data's range get a wider box with the same frequencies, so need no check.
    probed_margin = 0.0
    draws_errors = True

    def __init__(
        self,
        process: Process,
        X: Array,
        fixed: FixedSites,
        boxes: Mapping[str, Sequence[Any]] | None = None,
        fineness: float = 1.0,
    ) -> None:
        super().__init__(process, X, fixed, boxes=boxes, fineness=fineness)
        self._widths = {name: finite_width(term) for name, term in process.terms.items()}
        self._stationary = {n: k for n, k in process.terms.items() if self._widths[n] is None}
        self._boxes = {name: Box(*box) for name, box in (boxes or {}).items()}
        self.needs_sizing = bool(self._stationary)
        exact = sum(filter(None, self._widths.values()))
        #: About how many basis functions there are.
        self.size = size = 1 + exact + sum(box.size for box in self._boxes.values())
        has_one_pass = self._can_sum_once and self.baseline.fixed_residuals is not None
        self.cost = 1e-9 * (
            size**3 / 100 + 4 * size**2 + (0 if has_one_pass else 6 * size * len(X))
        )
        if fixed.are_iterated:  # a cavity needs the variance of f at its row
            self.cost += 1e-9 * len(X) * size**2 / 100
        self.batch_size = min(affordable_batch(int(size**2)), 8)
        self.task_bytes = int(24 * size**2) + 10**8

    @property
    def approximation(self) -> Approximation | None:
        return self if self._stationary else None

    @cached_property
    def _can_sum_once(self) -> bool:
        """Whether the variances keep one pattern, which the floor cannot change."""
        values, variances, are_alike, *_ = self.fixed
        if values is None or variances is None:
            return are_alike
        return bool(variances.min() >= _LEAST_FIXED_SHARE * values.var())

    @cached_property
    def expansion(self) -> Expansion:
        """The basis functions of all the terms."""
        terms = self.process.terms.items()
        return Expansion(
            {
                name: Sines(term, self._boxes[name])
                if (width := self._widths[name]) is None
                else Finite(term, width)
                for name, term in terms
            }
        )

    @cached_property
    def _kept_strips(self) -> list[tuple[slice, Array]]:
        return list(self.expansion.strips(self.X, self.f))

    def _strips(self) -> Iterable[tuple[slice, Array]]:
        """The training rows' features. They are kept if they fit, and are needed again."""
        if not self._can_sum_once and 8 * self.size * len(self.X) <= _KEPT_FEATURE_BYTES:
            return self._kept_strips
        return self.expansion.strips(self.X, self.f)

    @property
    def _pattern(self) -> Array:
        """The fixed variances, or else a variance of 1."""
        return np.ones(1) if self.fixed.variances is None else self.fixed.variances

    @cached_property
    def _fixed_sums(self) -> Sums:
        return self.expansion.sums(self.X, self._strips(), self.fixed_factors[0], self._pattern)

    def prepare(self) -> object:
        return self._fixed_sums if self._can_sum_once else self.fixed_factors

    def _sums_for(self, instance: Instance) -> tuple[Sums, float]:
        """The sums, and the variance that they have yet to be divided by."""
        batch = instance.batch
        if not (self._can_sum_once and batch.has_fixed_pattern):
            columns, variances = instance.columns, instance.variances
            return self.expansion.sums(self.X, self._strips(), columns, variances), 1.0
        sums = self._fixed_sums
        if not batch.has_fixed_residuals:
            sums = self.expansion.sums(
                self.X, self._strips(), instance.columns, self._pattern, sums.features
            )
        return sums, 1.0 if batch.has_fixed_variances else instance.variances.item()

    def weights(self, instance: Instance) -> Weights:
        """The posterior of the basis functions' weights."""
        if (kept := instance.latest.get(self)) is not None:
            return kept
        scales = self.expansion.scales(instance.theta)
        weights = Weights.of(*self._sums_for(instance), scales, len(self.X))
        if instance.batch.keeps_work:
            instance.latest[self] = weights
        return weights

    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterator[tuple[Array, float]]:
        return ((each.form, each.log_determinant) for each in map(self.weights, instances))

    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        return self._solve(self.weights(instance), instance, rows, columns)

    def _solve(
        self, posterior: Weights, instance: Instance, rows: Array, columns: Array
    ) -> tuple[Array, Array]:
        is_whole = np.array_equal(rows, np.arange(len(self.X)))
        strips = self._strips() if is_whole else self.expansion.strips(self.X[rows], self.f)
        means, variances = posterior.project(self._whitened(posterior, instance, columns), strips)
        noise = np.broadcast_to(instance.variances, len(self.X))[rows]
        return (columns[rows] - means) / noise[:, None], (1 - variances / noise) / noise

    def _whitened(self, posterior: Weights, instance: Instance, columns: Array) -> Array:
        if columns is instance.columns:
            return posterior.whitened
        weighted = columns.T / instance.variances
        return posterior.whiten(np.sum([weighted[:, k] @ phi for k, phi in self._strips()], axis=0))

    def inverse_times(self, instance: Instance, columns: Array) -> Array:
        posterior = self.weights(instance)
        whitened = self._whitened(posterior, instance, columns)
        weights = posterior._replace(whitened=whitened).means() * posterior.scales
        fitted = np.vstack([phi @ weights.T for _, phi in self._strips()])
        return (columns - fitted) / instance.variances[:, None]

    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array | None]:
        """By Fisher's identity, the gradient in a weight's log variance is (E[(w/s)²] − 1)/2."""
        posterior, batch = self.weights(instance), instance.batch
        squared_means = squared_norms(posterior.means().T @ to_residuals)
        inverse = np.triu(posterior.factor)
        lapack.invert_factor(inverse)
        excess = squared_means + squared_norms(inverse[0]) - 1
        in_theta = self.expansion.pullback(instance.theta, excess / 2)
        if not (self._can_sum_once and batch.has_fixed_pattern):
            solved, diagonal = self._solve(
                posterior, instance, np.arange(len(self.X)), instance.columns
            )
            return in_theta, (squared_norms(solved @ to_residuals) - diagonal) / 2
        if batch.has_fixed_variances:
            return in_theta, None
        # Scaling the noise and all the weights' variances alike only scales K.
        overall = np.vdot(to_residuals, posterior.form @ to_residuals) - len(self.X)
        return in_theta, (overall - excess.sum()) / (2 * instance.variances)

    @cached_property
    def _wide(self) -> "HilbertSolver":
        """With twice the margins, f at the box's walls no longer depends on the data."""
        wide = self._scaled(margins=2, cutoffs=1)
        if wide.size > _MOST_WIDE_FEATURES:
            raise Unsuitable(
                f"to predict beyond the data's range, the weight_space solver would need "
                f"{wide.size:,.0f} basis functions, and it takes {_MOST_WIDE_FEATURES:,}: stay "
                'within the range, or fit with solver="vecchia"'
            )
        return wide

    def predict(self, instances: Sequence[Instance], X: Array, of: Quantity) -> tuple[Array, Array]:
        means = np.empty((len(instances), len(X), instances[0].columns.shape[1]))
        variances, covered = np.empty(means.shape[:2]), self.expansion.covers(X)
        for is_within in np.unique(covered):
            solver, rows = self if is_within else self._wide, covered == is_within
            for k, instance in enumerate(instances):
                means[k, rows], variances[k, rows] = solver.predict_in_box(
                    instance, X[rows], of, is_within
                )
        return means, variances

    def predict_in_box(
        self, instance: Instance, X: Array, of: Quantity, is_within: bool
    ) -> tuple[Array, Array]:
        """`predict` with this basis, at rows that all lie within the data's range, or all beyond.

        The prior variance that the basis lacks is added back where the data cannot have pinned it
        down: beyond their range, and in a derivative, which leans on the highest frequencies.
        """
        posterior = self.weights(instance)
        means, variances = posterior.project(posterior.whitened, self.expansion.strips(X, of))
        if of.column is not None or not is_within:
            held = np.concatenate(
                [phi**2 @ posterior.scales**2 for _, phi in self.expansion.strips(X, of)]
            )
            [whole] = prior_variance(of.with_itself, instance.batch.thetas, X)
            variances += np.maximum(whole - held, 0)
        return means, variances

    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        within = self.expansion.covers(X)
        if (topped_up := ~within | (of.column is not None)).sum() <= FEW_JOINT_ROWS:
            solver = self if within.all() else self._wide
            return solver.draw_in_box(instance, X, of, topped_up, count, rng)
        prior = PriorPaths(of, instance.theta, self.X, X, count, rng)
        errors = np.sqrt(instance.variances) * rng.standard_normal(prior.at_rows.shape)
        solved = self.inverse_times(instance, (prior.at_rows + errors).T)
        return prior.at_new - prior.covariance_times(solved.T)

    def draw_in_box(
        self,
        instance: Instance,
        X: Array,
        of: Quantity,
        topped_up: Array,
        count: int,
        rng: np.random.Generator,
    ) -> Array:
        """`draw_residual` with this basis. Rows in `topped_up` also get what the basis lacks."""
        posterior = self.weights(instance)
        weights = rng.standard_normal((1, count, len(posterior.scales)))
        lapack.solve(posterior.factor, weights, transpose=True)
        draws = np.hstack(
            [weights[0] * posterior.scales @ phi.T for _, phi in self.expansion.strips(X, of)]
        )
        if len(rows := X[topped_up]):
            [prior] = cross_covariance(of.with_itself, instance.batch.thetas, rows, rows)
            held = self.expansion.features(rows, of) * posterior.scales
            draws[:, topped_up] += correlated_noise(prior - held @ held.T, count, rng, np.ones(1))
        return draws

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """The basis suits the posterior alone, and a prior draw may be of any lengthscale."""
        return VecchiaSolver(self.process, self.X, self.fixed).draw_kernel(theta, X, count, rng)

    def draw_at_rows(self, theta: Array, rng: np.random.Generator) -> Array:
        weights = self.expansion.scales(theta) * rng.standard_normal(self.expansion.size)
        return np.concatenate([phi @ weights for _, phi in self._strips()])

    def _scaled(self, margins: float, cutoffs: float) -> "HilbertSolver":
        boxes = {name: box.scaled(margins, cutoffs) for name, box in self._boxes.items()}
        return self.with_settings(boxes=boxes)

    def sized(self, thetas: Array, noise: Array) -> "HilbertSolver":
        for standard, most in _STANDARDS:
            terms = self._stationary.items()
            boxes = {name: box_for(term, thetas, self.X, noise, standard) for name, term in terms}
            if sum(box.size for box in boxes.values()) <= most:
                break
        fineness = self.settings["fineness"]
        solver = self.with_settings(
            boxes={n: box.scaled(fineness, fineness) for n, box in boxes.items()}
        )
        if solver.size > _MOST_FEATURES:
            raise Unsuitable(
                f"these lengthscales need about {solver.size:,.0f} basis functions, and it takes "
                f"at most {_MOST_FEATURES:,}"
            )
        return solver

    def finer(self) -> "HilbertSolver":
        return self._scaled(margins=1.4, cutoffs=1.3)

    def refined(self, error: Error) -> "HilbertSolver":
        return self.with_settings(fineness=1.15 * self.settings["fineness"])

    def missed_detail(self, theta: Array, sites: Sites) -> float:
        """The correlation of nearest rows' residuals, if it is beyond chance."""
        columns = sorted(self.process.measured_columns)
        points = self.X[:, columns] / np.maximum(np.ptp(self.X[:, columns], axis=0), 1e-300)
        rows = evenly_spaced(len(points), min(len(points), _NEIGHBOUR_PAIRS))
        pairs = np.append(rows, nearest_others(points, rows)) % len(points)
        conditional = self.factorise(Batch(theta[None], sites, self.baseline), None)
        [instance], to_residual = conditional.instances, conditional.to_residuals[0, :, 0]
        posterior = self.weights(instance)
        weights = to_residual @ posterior.means() * posterior.scales
        fitted = np.concatenate(
            [phi @ weights for _, phi in self.expansion.strips(self.X[pairs], self.f)]
        )
        ours, theirs = (instance.columns[pairs] @ to_residual - fitted).reshape(2, -1)
        # Rows are often each other's nearest, which doubles the variance of the sum.
        is_real = ours @ theirs > 4 * np.sqrt(2) * np.linalg.norm(ours * theirs)
        return (
            float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)) if is_real else 0.0
        )

    def describe(self) -> str:
        return f"{self.expansion.size:,} basis functions"
