"""Smooth kernels of few inputs, as a linear model whose weights are integrated out.

With Φ the features, s their weights' sds and Σ the noise, all follows from A = I + s ΦᵀΣ⁻¹Φ s.
Unless theta changes the rows' noise unequally, one pass gives ΦᵀΦ, and from then on an evaluation
costs nothing per row.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks, evenly_spaced, nearest_others
from bayesgp.base.errors import Unsuitable
from bayesgp.data.schema import Data
from bayesgp.kernels.dot_product import Features
from bayesgp.kernels.stationary import Stationary
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime import lapack
from bayesgp.solvers.base import BATCH_ENTRIES, batch_size, squared_norms
from bayesgp.solvers.covariance import cross_covariance, prior_variance
from bayesgp.solvers.dense import factorise
from bayesgp.solvers.gaussian_draws import correlated_noise, refuse_too_many
from bayesgp.solvers.hilbert.features import (
    Block,
    Box,
    Finite,
    Sines,
    Standard,
    box_for,
    check_term,
)
from bayesgp.solvers.inverse_based import WhiteningSolver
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
#: Fixed error bars down to this share of y's variance are far above the floor.
_LEAST_FROZEN = 1e-6


class _Sums(NamedTuple):
    """With Q the targets: ΦᵀΣ⁻¹Φ, QᵀΣ⁻¹Φ, QᵀΣ⁻¹Q and log |Σ|."""

    features: Array
    mixed: Array
    targets: Array
    log_determinant: float


class _Weights(NamedTuple):
    """s, the Cholesky factor L of A, the rows of L⁻¹ s ΦᵀΣ⁻¹Q, QᵀK⁻¹Q and log |K|."""

    scales: Array
    factor: Array
    whitened: Array
    gram: Array
    log_determinant: float

    def means(self) -> Array:
        """Of the weights over their sds, a row for each target."""
        rows = self.whitened[None].copy()
        lapack.solve(self.factor, rows, transpose=True)
        return rows[0]

    def whiten(self, features: Array) -> Array:
        rows = np.ascontiguousarray(features * self.scales)[None]
        lapack.solve(self.factor, rows)
        return rows[0]


class HilbertSolver(WhiteningSolver):
    """`boxes` has one for each stationary term; `fineness` scales them when they are next sized."""

    name = "weight_space"
    probed_margin = 0.0  # beyond the range, the wide basis is as accurate as this one is within it

    def __init__(
        self,
        process: Process,
        data: Data,
        boxes: Mapping[str, Sequence[Any]] | None = None,
        fineness: float = 1.0,
    ) -> None:
        super().__init__(process, data, boxes=boxes, fineness=fineness)
        for term in process.terms.values():
            check_term(term)
        self._stationary = {n: k for n, k in process.terms.items() if isinstance(k, Stationary)}
        self._boxes = {name: Box(*box) for name, box in (boxes or {}).items()}
        self.is_exact, self.needs_sizing = not self._stationary, bool(self._stationary)
        finite = [k.feature_map.width for k in process.terms.values() if isinstance(k, Features)]
        self._size = size = 1 + sum(finite) + sum(box.size for box in self._boxes.values())
        self.cost = 1e-9 * (size**3 / 100 + 4 * size**2 + 6 * size * len(self.y) * self._varies)
        self.batch = min(batch_size(int(size**2)), 8)
        self.task_bytes = int(24 * size**2) + 10**8

    @cached_property
    def _varies(self) -> bool:
        """Whether the sums must be taken afresh for each theta."""
        noise = self.process.noise
        if not (noise._differs_by_row and noise._is_fixed):
            return noise._differs_by_row
        return bool(self.noise.stated().min() < _LEAST_FROZEN * self.y.var())

    @cached_property
    def _blocks(self) -> dict[str, Block]:
        return {
            name: Sines(term, self._boxes[name]) if isinstance(term, Stationary) else Finite(term)
            for name, term in self.process.terms.items()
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

    def _sums(self, noise: Array) -> _Sums:
        noise, size = np.broadcast_to(noise, len(self.y)), self._spans[-1].stop
        weighted = self.targets.T / noise
        gram, mixed = np.zeros((size, size)), np.zeros((len(weighted), size))
        for rows, features in self._strips(self.X, self.f):
            mixed += weighted[:, rows] @ features
            for first, second in itertools.combinations(self._spans, 2):
                gram[first, second] += features[:, first].T / noise[rows] @ features[:, second]
        gram += gram.T
        for span, block in zip(self._spans, self._blocks.values(), strict=True):
            gram[span, span] = block.gram(self.X, 1 / noise)
        return _Sums(gram, mixed, weighted @ self.targets, np.log(noise).sum())

    @cached_property
    def _frozen(self) -> _Sums:
        """For the error bars, or else for a noise of 1."""
        return self._sums(self.noise.stated() if self.process.noise._differs_by_row else np.ones(1))

    def _prepare(self) -> object:
        return self.targets if self._varies else self._frozen

    def _level(self, theta: Array) -> float:
        """The noise variance that the sums have not been divided by."""
        return (
            1.0 if self.process.noise._differs_by_row else self.noise.variance(theta[None]).item()
        )

    def _weights(self, theta: Array) -> _Weights:
        sums = self._sums(self.noise.variance(theta[None])[0]) if self._varies else self._frozen
        scales = np.exp(np.concatenate([b.log_variances(theta) for b in self._blocks.values()]) / 2)
        level = self._level(theta)
        # Products of such weights would be subnormal numbers, which are slow.
        scales[scales**2 * np.diag(sums.features) < 1e-40 * level] = 0
        factor = (sums.features * (scales / level))[None]
        factor *= scales[:, None]
        [diagonal] = factorise(factor, 1.0)
        whitened = (sums.mixed * (scales / level))[None]
        lapack.solve(factor, whitened)
        gram = sums.targets / level - whitened[0] @ whitened[0].T
        of_noise = sums.log_determinant + len(self.y) * np.log(level)
        return _Weights(scales, factor, whitened[0], gram, of_noise + 2 * np.log(diagonal).sum())

    def whiten(self, thetas: Array) -> tuple[Array, Array]:
        pairs = ((weights.gram, weights.log_determinant) for weights in map(self._weights, thetas))
        grams, log_determinants = map(np.array, zip(*pairs, strict=True))
        return grams, log_determinants

    def _project(
        self, fit: _Weights, whitened: Array, X: Array, of: Quantity
    ) -> tuple[Array, Array]:
        means, variances = np.empty((len(X), len(whitened))), np.empty(len(X))
        for rows, features in self._strips(X, of):
            V = fit.whiten(features)
            means[rows], variances[rows] = V @ whitened.T, squared_norms(V)
        return means, variances

    def solve(self, theta: Array, rows: Array, columns: Array | None = None) -> tuple[Array, Array]:
        fit, noise = self._weights(theta), self.noise.variance(theta[None])[0]
        noise, whitened = np.broadcast_to(noise, len(self.y)), fit.whitened
        if columns is None:
            columns = self.targets
        else:
            strips = self._strips(self.X, self.f)
            whitened = fit.whiten(np.sum([columns[k].T / noise[k] @ phi for k, phi in strips], 0))
        means, variances = self._project(fit, whitened, self.X[rows], self.f)
        noise = noise[rows]
        return (columns[rows] - means) / noise[:, None], (1 - variances / noise) / noise

    def pullback(self, theta: Array, mixing: Array) -> Array:
        """By Fisher's identity, the slope in a weight's log variance is (E[(w/s)²] − 1)/2."""
        fit = self._weights(theta)
        squared_means = squared_norms(fit.means().T @ mixing)
        inverse = np.triu(fit.factor)
        lapack.invert_factor(inverse)
        excess = squared_means + squared_norms(inverse[0]) - 1
        parts = zip(self._blocks.values(), self._spans, strict=True)
        slope = np.sum([block.pullback(theta, excess[span] / 2) for block, span in parts], axis=0)
        if self._varies:
            solved, diagonal = self.solve(theta, np.arange(len(self.y)))
            return slope + self.noise.pullback(
                theta, (squared_norms(solved @ mixing) - diagonal) / 2
            )
        if self.process.noise._differs_by_row:
            return slope
        # Scaling the noise and all the weights' variances alike only scales K.
        overall = np.vdot(mixing, fit.gram @ mixing) - len(self.y)
        on_diagonal = (overall - excess.sum()) / (2 * self._level(theta))
        return slope + self.noise.pullback(theta, np.array([on_diagonal]))

    def _covers(self, X: Array) -> Array:
        return np.all([block.covers(X) for block in self._blocks.values()], axis=0)

    @cached_property
    def _wide(self) -> "HilbertSolver":
        """With twice the margins, f at the box's walls no longer depends on the data."""
        wide = self._scaled(margins=2, cutoffs=1)
        if wide._size > _MOST_WIDE_FEATURES:
            raise Unsuitable(
                f"to predict beyond the data's range, the weight_space solver would need "
                f"{wide._size:,.0f} basis functions, and it takes {_MOST_WIDE_FEATURES:,}: stay "
                'within the range, or fit with solver="vecchia"'
            )
        return wide

    def _lacking(self, theta: Array, scales: Array, X: Array, of: Quantity) -> Array:
        """The part of the prior's variance that the basis does not hold."""
        held = np.concatenate([phi**2 @ scales**2 for _, phi in self._strips(X, of)])
        return np.maximum(prior_variance(of.with_itself, theta[None], X)[0] - held, 0)

    def krige(self, thetas: Array, X: Array, of: Quantity) -> tuple[Array, Array]:
        """What the basis lacks is added back where the data cannot have pinned it down: beyond
        their range, and in a slope, which leans on the highest frequencies."""
        means = np.empty((len(thetas), len(X), self.targets.shape[1]))
        variances, covered = np.empty((len(thetas), len(X))), self._covers(X)
        for is_within in np.unique(covered):
            solver, rows = self if is_within else self._wide, covered == is_within
            for k, theta in enumerate(thetas):
                fit = solver._weights(theta)
                means[k, rows], variances[k, rows] = solver._project(fit, fit.whitened, X[rows], of)
                if of.column is not None or not is_within:
                    variances[k, rows] += solver._lacking(theta, fit.scales, X[rows], of)
        return means, variances

    def scatter(
        self, theta: Array, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        within = self._covers(X)
        solver = self if within.all() else self._wide
        fit = solver._weights(theta)
        weights = rng.standard_normal((1, count, len(fit.scales)))
        lapack.solve(fit.factor, weights, transpose=True)
        draws = np.hstack([weights[0] * fit.scales @ phi.T for _, phi in solver._strips(X, of)])
        if (rows := ~within | (of.column is not None)).any():
            refuse_too_many(X[rows])
            [prior] = cross_covariance(of.with_itself, theta[None], X[rows], X[rows])
            held = solver._features(X[rows], of) * fit.scales
            draws[:, rows] += correlated_noise(prior - held @ held.T, count, rng)
        return draws

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        """The basis suits the posterior alone, and a prior draw may be of any lengthscale."""
        return VecchiaSolver(self.process, self.data).draw_kernel(theta, X, count, rng)

    def _scaled(self, margins: float, cutoffs: float) -> "HilbertSolver":
        return self.but(boxes={n: box.scaled(margins, cutoffs) for n, box in self._boxes.items()})

    def sized(self, thetas: Array) -> "HilbertSolver":
        noise = np.array([np.median(self.noise.variance(theta[None])) for theta in thetas])
        for standard, most in _STANDARDS:
            terms = self._stationary.items()
            boxes = {name: box_for(term, thetas, self.X, noise, standard) for name, term in terms}
            if sum(box.size for box in boxes.values()) <= most:
                break
        fineness = self.settings["fineness"]
        solver = self.but(boxes=boxes)._scaled(fineness, fineness)
        if solver._size > _MOST_FEATURES:
            raise Unsuitable(
                f"these lengthscales need about {solver._size:,.0f} basis functions, and it takes "
                f"at most {_MOST_FEATURES:,}"
            )
        return solver

    def finer(self) -> "HilbertSolver":
        return self._scaled(margins=1.4, cutoffs=1.3)

    def refined(self, error: Error) -> "HilbertSolver":
        return self.but(fineness=1.15 * self.settings["fineness"])

    def missed_detail(self, theta: Array) -> float:
        """The correlation of nearest rows' residuals, if it is beyond chance."""
        columns = sorted(self.process.measured_columns)
        points = self.X[:, columns] / np.maximum(np.ptp(self.X[:, columns], axis=0), 1e-300)
        rows = evenly_spaced(len(points), min(len(points), _NEIGHBOUR_PAIRS))
        pairs = np.append(rows, nearest_others(points, rows)) % len(points)
        [mixing], fit = self.condition(theta[None]).mixing, self._weights(theta)
        weights = mixing[:, 0] @ fit.means() * fit.scales
        fitted = np.concatenate([phi @ weights for _, phi in self._strips(self.X[pairs], self.f)])
        ours, theirs = (self.targets[pairs] @ mixing[:, 0] - fitted).reshape(2, -1)
        # Rows are often each other's nearest, which doubles the variance of the sum.
        is_real = ours @ theirs > 4 * np.sqrt(2) * np.linalg.norm(ours * theirs)
        return (
            float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)) if is_real else 0.0
        )

    def describe(self) -> str:
        return f"{self._spans[-1].stop:,} basis functions"
