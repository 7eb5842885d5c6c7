"""Smooth kernels of few inputs, as a linear model whose weights are integrated out.

With Φ the features, s their weights' sds and Σ the sites' variances, all follows from
A = I + s ΦᵀΣ⁻¹Φ s.
Unless θ changes the residuals, or the rows' variances unequally, one pass gives all the sums over
rows, and from then on an evaluation costs nothing per row.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks, evenly_spaced, nearest_others
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.evaluate import cross_covariance, prior_variance
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.solvers.base import BATCH_ENTRIES, Approximation, affordable_batch, squared_norms
from bayesgp.solvers.dense import factorise_in_place
from bayesgp.solvers.gaussian_draws import correlated_noise, refuse_too_many
from bayesgp.solvers.hilbert.features import (
    Block,
    Box,
    Finite,
    Sines,
    Standard,
    box_for,
    finite_width,
)
from bayesgp.solvers.inverse_based import Instance, InverseBasedSolver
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
#: Fixed variances down to this share of the values' own variance are far above the floor.
_LEAST_FIXED_SHARE = 1e-6


class _Sums(NamedTuple):
    """With Q the columns: ΦᵀΣ⁻¹Φ, QᵀΣ⁻¹Φ, QᵀΣ⁻¹Q and log |Σ|."""

    features: Array
    mixed: Array
    columns: Array
    log_determinant: float


class _Weights(NamedTuple):
    """s, the Cholesky factor L of A, the rows of L⁻¹ s ΦᵀΣ⁻¹Q, QᵀK⁻¹Q and log |K|."""

    scales: Array
    factor: Array
    whitened: Array
    form: Array
    log_determinant: float

    def means(self) -> Array:
        """The posterior mean of the weights over their sds, with a row for each column of Q."""
        rows = self.whitened[None].copy()
        lapack.solve(self.factor, rows, transpose=True)
        return rows[0]

    def whiten(self, features: Array) -> Array:
        """L⁻¹ s φ, for each row φ of `features`."""
        rows = np.ascontiguousarray(features * self.scales)[None]
        lapack.solve(self.factor, rows)
        return rows[0]


class HilbertSolver(InverseBasedSolver, Approximation):
    """Replaces each stationary term by sines that vanish on a box, and solves that linear model.

    `boxes` has one for each such term; `fineness` scales them when they are next sized.
    """

    name = "weight_space"
    #: Rows beyond the data's range get a wider box with the same frequencies, so need no check.
    probed_margin = 0.0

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
        self.batch_size = min(affordable_batch(int(size**2)), 8)
        self.task_bytes = int(24 * size**2) + 10**8

    @property
    def approximation(self) -> Approximation | None:
        return self if self._stationary else None

    @cached_property
    def _can_sum_once(self) -> bool:
        """Whether the variances keep one pattern, which the floor cannot change."""
        values, variances, are_alike = self.fixed
        if values is None or variances is None:
            return are_alike
        return bool(variances.min() >= _LEAST_FIXED_SHARE * values.var())

    @cached_property
    def _blocks(self) -> dict[str, Block]:
        return {
            name: Sines(term, self._boxes[name]) if width is None else Finite(term, width)
            for (name, term), width in zip(
                self.process.terms.items(), self._widths.values(), strict=True
            )
        }

    @cached_property
    def _spans(self) -> list[slice]:
        ends = np.cumsum([0, *(block.size for block in self._blocks.values())])
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    def _features(self, X: Array, of: Quantity) -> Array:
        return np.hstack(
            [
                block.features(X, of.column) if name in of.terms else np.zeros((len(X), block.size))
                for name, block in self._blocks.items()
            ]
        )

    def _strips(self, X: Array, of: Quantity) -> Iterator[tuple[slice, Array]]:
        for rows in blocks(len(X), max(BATCH_ENTRIES // self._spans[-1].stop, 256)):
            yield rows, self._features(X[rows], of)

    def _sums(self, columns: Array, noise: Array, gram: Array | None = None) -> _Sums:
        """One pass over the rows. `gram` is ΦᵀΣ⁻¹Φ, if that is known already."""
        noise, size = np.broadcast_to(noise, len(self.X)), self._spans[-1].stop
        weighted, pairs = columns.T / noise, list(itertools.combinations(self._spans, 2))
        mixed, across = np.zeros((len(weighted), size)), np.zeros((size, size))
        for rows, features in self._strips(self.X, self.f):
            mixed += weighted[:, rows] @ features
            for first, second in pairs if gram is None else ():
                across[first, second] += features[:, first].T / noise[rows] @ features[:, second]
        if gram is None:
            gram = across + across.T
            for span, block in zip(self._spans, self._blocks.values(), strict=True):
                gram[span, span] = block.gram(self.X, 1 / noise)
        return _Sums(gram, mixed, weighted @ columns, np.log(noise).sum())

    @property
    def _pattern(self) -> Array:
        """The fixed variances, or else a variance of 1."""
        return np.ones(1) if self.fixed.variances is None else self.fixed.variances

    @cached_property
    def _fixed_sums(self) -> _Sums:
        return self._sums(self.fixed_factors[0], self._pattern)

    def prepare(self) -> object:
        return self._fixed_sums if self._can_sum_once else self.fixed_factors

    def _sums_for(self, instance: Instance) -> tuple[_Sums, float]:
        """The sums, and the variance that they have yet to be divided by."""
        batch = instance.batch
        if not (self._can_sum_once and batch.has_fixed_pattern):
            return self._sums(instance.columns, instance.variances), 1.0
        sums = self._fixed_sums
        if not batch.has_fixed_residuals:
            sums = self._sums(instance.columns, self._pattern, sums.features)
        return sums, 1.0 if batch.has_fixed_variances else instance.variances.item()

    def weights(self, instance: Instance) -> _Weights:
        """The posterior of the basis functions' weights."""
        (sums, level), theta = self._sums_for(instance), instance.theta
        scales = np.exp(np.concatenate([b.log_variances(theta) for b in self._blocks.values()]) / 2)
        # Products of such weights would be subnormal numbers, which are slow.
        scales[scales**2 * np.diag(sums.features) < 1e-40 * level] = 0
        factor = (sums.features * (scales / level))[None]
        factor *= scales[:, None]
        [diagonal] = factorise_in_place(factor, 1.0)
        whitened = (sums.mixed * (scales / level))[None]
        lapack.solve(factor, whitened)
        form = sums.columns / level - whitened[0] @ whitened[0].T
        of_noise = sums.log_determinant + len(self.X) * np.log(level)
        return _Weights(scales, factor, whitened[0], form, of_noise + 2 * np.log(diagonal).sum())

    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterator[tuple[Array, float]]:
        return ((each.form, each.log_determinant) for each in map(self.weights, instances))

    def _project(
        self, fit: _Weights, whitened: Array, X: Array, of: Quantity
    ) -> tuple[Array, Array]:
        means, variances = np.empty((len(X), len(whitened))), np.empty(len(X))
        for rows, features in self._strips(X, of):
            V = fit.whiten(features)
            means[rows], variances[rows] = V @ whitened.T, squared_norms(V)
        return means, variances

    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        return self._solve(self.weights(instance), instance, rows, columns)

    def _solve(
        self, fit: _Weights, instance: Instance, rows: Array, columns: Array
    ) -> tuple[Array, Array]:
        noise, whitened = np.broadcast_to(instance.variances, len(self.X)), fit.whitened
        if columns is not instance.columns:
            strips = self._strips(self.X, self.f)
            whitened = fit.whiten(np.sum([columns[k].T / noise[k] @ phi for k, phi in strips], 0))
        means, variances = self._project(fit, whitened, self.X[rows], self.f)
        noise = noise[rows]
        return (columns[rows] - means) / noise[:, None], (1 - variances / noise) / noise

    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array | None]:
        """By Fisher's identity, the gradient in a weight's log variance is (E[(w/s)²] − 1)/2."""
        fit, batch = self.weights(instance), instance.batch
        squared_means = squared_norms(fit.means().T @ to_residuals)
        inverse = np.triu(fit.factor)
        lapack.invert_factor(inverse)
        excess = squared_means + squared_norms(inverse[0]) - 1
        parts = zip(self._blocks.values(), self._spans, strict=True)
        in_theta = np.sum(
            [b.pullback(instance.theta, excess[span] / 2) for b, span in parts], axis=0
        )
        if not (self._can_sum_once and batch.has_fixed_pattern):
            solved, diagonal = self._solve(fit, instance, np.arange(len(self.X)), instance.columns)
            return in_theta, (squared_norms(solved @ to_residuals) - diagonal) / 2
        if batch.has_fixed_variances:
            return in_theta, None
        # Scaling the noise and all the weights' variances alike only scales K.
        overall = np.vdot(to_residuals, fit.form @ to_residuals) - len(self.X)
        return in_theta, (overall - excess.sum()) / (2 * instance.variances)

    def _covers(self, X: Array) -> Array:
        return np.all([block.covers(X) for block in self._blocks.values()], axis=0)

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
        variances, covered = np.empty(means.shape[:2]), self._covers(X)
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
        fit = self.weights(instance)
        means, variances = self._project(fit, fit.whitened, X, of)
        if of.column is not None or not is_within:
            held = np.concatenate([phi**2 @ fit.scales**2 for _, phi in self._strips(X, of)])
            [whole] = prior_variance(of.with_itself, instance.batch.thetas, X)
            variances += np.maximum(whole - held, 0)
        return means, variances

    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        within = self._covers(X)
        solver = self if within.all() else self._wide
        return solver.draw_in_box(instance, X, of, ~within | (of.column is not None), count, rng)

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
        fit = self.weights(instance)
        weights = rng.standard_normal((1, count, len(fit.scales)))
        lapack.solve(fit.factor, weights, transpose=True)
        draws = np.hstack([weights[0] * fit.scales @ phi.T for _, phi in self._strips(X, of)])
        if len(rows := X[topped_up]):
            refuse_too_many(rows)
            [prior] = cross_covariance(of.with_itself, instance.batch.thetas, rows, rows)
            held = self._features(rows, of) * fit.scales
            draws[:, topped_up] += correlated_noise(prior - held @ held.T, count, rng)
        return draws

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """The basis suits the posterior alone, and a prior draw may be of any lengthscale."""
        return VecchiaSolver(self.process, self.X, self.fixed).draw_kernel(theta, X, count, rng)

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
        fit = self.weights(instance)
        weights = to_residual @ fit.means() * fit.scales
        fitted = np.concatenate([phi @ weights for _, phi in self._strips(self.X[pairs], self.f)])
        ours, theirs = (instance.columns[pairs] @ to_residual - fitted).reshape(2, -1)
        # Rows are often each other's nearest, which doubles the variance of the sum.
        is_real = ours @ theirs > 4 * np.sqrt(2) * np.linalg.norm(ours * theirs)
        return (
            float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)) if is_real else 0.0
        )

    def describe(self) -> str:
        return f"{self._spans[-1].stop:,} basis functions"
