"""Any kernel, in linear time: each site depends only on its nearest rows among those before it.

That makes K⁻¹ = BᵀB, where a row of the sparse B is one small regression (Vecchia 1988; the
max-min order is from Guinness 2018).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.evaluate import (
    correlation_spacings,
    matched_covariance,
    matched_program,
    prior_variance,
    pullback_program,
)
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.numpy_graph import BoundProgram
from bayesgp.runtime.simd import LANES
from bayesgp.solvers.base import Approximation
from bayesgp.solvers.gaussian_draws import FEW_JOINT_ROWS
from bayesgp.solvers.inverse_based import Instance, InverseBasedSolver
from bayesgp.solvers.sites import FLOOR, FixedSites
from bayesgp.solvers.tolerance import MISLEADING, NEGLIGIBLE, Error
from bayesgp.solvers.vecchia.local_regressions import Local, Patch
from bayesgp.solvers.vecchia.neighbours import Metric, Neighbours, clusters

_MOST_NEIGHBOURS, _MOST_PREDICTORS = 100, 200
#: A joint draw conditions each new row on this many of the new rows before it.
_DRAWN_NEIGHBOURS = 40
_PATCH_ENTRIES = 500_000
#: Patches are kept up to this size, and built again for each batch beyond it.
_KEPT_BYTES = 2.5e9
#: Neighbours stop being near with more inputs than this. An input counts if it spans at least this
#: share of the spacings that the widest spans.
_FEW_INPUTS, _NOTABLE_WIDTH = 3, 0.1


class _Piece(NamedTuple):
    """A patch of training rows, and the kernel at its pairs."""

    patch: Patch
    covariances: BoundProgram


class VecchiaSolver(InverseBasedSolver, Approximation):
    """A training row has `neighbours`, and a new one `predictors`; `spacings` make the metric."""

    name = "vecchia"
    needs_sizing = True
    predicts_smoothly = False  # the neighbours change from place to place

    def __init__(
        self,
        process: Process,
        X: Array,
        fixed: FixedSites,
        neighbours: int = 20,
        predictors: int = 100,
        spacings: Sequence[float] | None = None,
    ) -> None:
        super().__init__(
            process, X, fixed, neighbours=neighbours, predictors=predictors, spacings=spacings
        )
        rows, used = len(self.X), self.kernel.columns
        measured, levels = sorted(process.measured_columns), sorted(used - process.measured_columns)
        self._extents = np.where(np.ptp(self.X, axis=0) > 0, np.ptp(self.X, axis=0), 1.0)
        self._metric = Metric(
            measured, spacings or self._extents[measured].tolist(), levels, process.places
        )
        self._count, self._predictors = min(neighbours, rows), min(predictors, rows)
        self.cost = 1e-9 * rows * (300 + self._count**2 + self._count**3 / 40)
        widths = self._extents[measured] / self._metric.spacings
        inputs = int(np.sum(widths >= _NOTABLE_WIDTH * widths.max(initial=0)))
        self.expected_shortfall = 10.0 ** max(inputs - _FEW_INPUTS, 0)
        self.batch_size = 8
        self._is_kept = rows * 5 * self._count**2 <= _KEPT_BYTES
        self.task_bytes = 10**8 + 40 * rows * self._count

    @property
    def approximation(self) -> Approximation:
        return self

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._metric, self.X)

    @cached_property
    def _members(self) -> list[Array]:
        members = np.column_stack([self._neighbours.earlier(self._count), range(len(self.X))])
        groups = clusters(self._metric, self.X, patch_rows(self._count))
        return [members[rows].astype(np.int32) for rows in groups]

    def _piece(self, members: Array) -> _Piece:
        patch = Patch(members)
        return _Piece(patch, matched_program(self.kernel).bind(*self._ends(patch)))

    def _ends(self, patch: Patch) -> tuple[Array, Array]:
        return self.X.take(patch.first, axis=0), self.X.take(patch.second, axis=0)

    @cached_property
    def _kept(self) -> list[_Piece]:
        return list(map(self._piece, self._members))

    def _pieces(self) -> Iterator[_Piece]:
        return iter(self._kept) if self._is_kept else map(self._piece, self._members)

    def prepare(self) -> object:
        return self.fixed_factors, self._pieces()

    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterator[tuple[Array, float]]:
        width = instances[0].columns.shape[1]
        forms, log_determinants = np.zeros((len(instances), width, width)), np.zeros(len(instances))
        for patch, covariances in self._pieces():
            for k, columns in enumerate(_columns_at(instances, patch.members)):
                local = patch.regress(covariances(instances[k].theta)[0], instances[k].variances)
                errors = _errors(local, columns)
                forms[k] += errors.T @ errors
                log_determinants[k] += np.log(local.variances).sum()
        return zip(forms, log_determinants, strict=True)

    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        theta, noise = instance.theta, instance.variances
        entries = [row_of_b(p.regress(at(theta)[0], noise)) for p, at in self._pieces()]
        B = sparse_rows(np.vstack(entries), np.vstack(self._members), len(self.X))
        return (B.T @ (B @ columns))[rows], np.bincount(B.indices, B.data**2)[rows]

    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array]:
        """A row b of B, with errors e = b·s, adds (Σe² − 1) b bᵀ/2 + b aᵀ to ∂ log p/∂K, where a
        is Σ e K⁻¹s over the neighbours alone."""
        theta, noise, sources = instance.theta, instance.variances, instance.columns @ to_residuals
        in_theta, in_variances = np.zeros_like(theta), np.zeros(len(self.X))
        for patch, covariances in self._pieces():
            [values], own = covariances(theta), sources.take(patch.members, axis=0)
            local = patch.regress(values, noise)
            errors, b = _errors(local, own), row_of_b(local)
            moments = np.vecdot(errors, errors), np.matvec(own[:, :-1], errors)
            of_kernel, of_noise = self._pull_back(patch, theta, values, noise, b, *moments)
            in_theta += of_kernel
            in_variances[patch.first[patch.first == patch.second]] += of_noise
        return in_theta, in_variances

    def _pull_back(
        self,
        patch: Patch,
        theta: Array,
        values: Array,
        noise: Array,
        b: Array,
        squares: Array,
        a: Array,
    ) -> tuple[Array, Array]:
        """A patch's gradient in θ and in its rows' noise, from Σe² and Σ e s. It overwrites a."""
        patch.regress(values, noise, a)
        q = (squares[:, None] - 1) / 2 * b
        q[:, :-1] += a
        totals = patch.pair_totals(b, q)
        [in_theta] = pullback_program(self.kernel, True)(*self._ends(patch), theta, totals)
        # A row's pair with itself holds its share of the diagonal.
        return in_theta, totals[patch.first == patch.second]

    def _regress_new(
        self, thetas: Array, X: Array, of: Quantity, members: Array, noise: list[Array]
    ) -> list[Local]:
        """Members from len(self.X) on are rows of X, where `of` is wanted."""
        patch, rows = Patch(members), len(self.X)
        kinds = (patch.first >= rows).astype(int) + (patch.second >= rows)
        covariances = np.empty((len(thetas), len(kinds)))
        for kind, kernel in enumerate([self.kernel, of.with_f, of.with_itself]):
            pairs = np.flatnonzero(kinds == kind)
            first = X[patch.first[pairs] - rows] if kind else self.X[patch.first[pairs]]
            second = X[patch.second[pairs] - rows] if kind == 2 else self.X[patch.second[pairs]]
            covariances[:, pairs] = matched_covariance(kernel, thetas, first, second)
        return list(map(patch.regress, covariances, noise))

    def _noise_with(self, training: Array | float, new: Array | float) -> Array:
        """The training rows' variances, and then the new rows', for which one entry may stand."""
        return np.append(np.broadcast_to(training, len(self.X)), new)

    def predict(self, instances: Sequence[Instance], X: Array, of: Quantity) -> tuple[Array, Array]:
        means = np.empty((len(instances), len(X), instances[0].columns.shape[1]))
        variances, thetas = np.empty(means.shape[:2]), np.array([each.theta for each in instances])
        noise = [self._noise_with(instance.variances, 0.0) for instance in instances]
        for rows in clusters(self._metric, X, patch_rows(self._predictors)):
            around = self._neighbours.around(X[rows], self._predictors)
            members = np.column_stack([around, len(self.X) + rows])
            regressions = self._regress_new(thetas, X, of, members, noise)
            for k, columns in enumerate(_columns_at(instances, around)):
                means[k, rows] = np.vecmat(regressions[k].weights, columns)
                variances[k, rows] = regressions[k].variances
        return means, variances

    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        return self._draw_in_turn(instance.theta, instance.variances, X, of, count, rng)

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        if len(X) <= FEW_JOINT_ROWS:
            return super().draw_kernel(theta, X, count, rng)
        return self._draw_in_turn(theta, None, X, self.f, count, rng)

    def _draw_in_turn(
        self,
        theta: Array,
        training_noise: Array | None,
        X: Array,
        of: Quantity,
        count: int,
        rng: np.random.Generator,
    ) -> Array:
        """Draw each row given its nearest among those already drawn, and among the training rows.

        Without the training rows' noise, the draws are from the prior, in this θ's own metric.
        """
        thetas, first = theta[None], len(self.X)
        predictors, metric = self._predictors, self._metric
        if training_noise is None:
            predictors, metric = 0, metric._replace(spacings=self._spacings(theta))
        shares = self.process.outputs.sizes_at(X) ** 2
        if not (variance := (prior_variance(of.with_itself, thetas, X) / shares).max()):
            return np.zeros((count, len(X)))
        of_training = 0.0 if training_noise is None else training_noise
        noise = [self._noise_with(of_training, FLOOR * variance * shares)]
        new = Neighbours(metric, X)
        earlier = new.earlier(min(_DRAWN_NEIGHBOURS, len(X)))
        weights, sd = np.empty(earlier.shape), np.empty(len(X))
        for rows in clusters(metric, X, patch_rows(predictors + _DRAWN_NEIGHBOURS)):
            drawn = np.column_stack([earlier[rows], rows])
            members = np.where(drawn < 0, -1, first + drawn)
            if predictors:
                members = np.hstack([self._neighbours.around(X[rows], predictors), members])
            [local] = self._regress_new(thetas, X, of, members, noise)
            weights[rows], sd[rows] = local.weights[:, predictors:], np.sqrt(abs(local.variances))
        links = sparse_rows(weights, earlier, len(X))[new.order][:, new.order]
        draws = sd[:, None] * rng.standard_normal((len(X), count))
        draws[new.order] = spsolve_triangular(-links, draws[new.order], unit_diagonal=True)
        return draws.T

    def sized(self, thetas: Array, noise: Array) -> "VecchiaSolver":
        return self.with_settings(spacings=self._spacings(np.median(thetas, axis=0)))

    def _spacings(self, theta: Array) -> list[float]:
        """The median over a few rows, since a kernel need not be the same everywhere."""
        starts = self.X[evenly_spaced(len(self.X), 1 if self.kernel.is_shift_invariant else 9)]
        spacings = partial(correlation_spacings, self.kernel, theta, starts)
        return [float(np.median(spacings(k, self._extents[k]))) for k in self._metric.measured]

    def finer(self) -> "VecchiaSolver":
        return self.with_settings(neighbours=2 * self._count, predictors=2 * self._predictors)

    def refined(self, error: Error) -> "VecchiaSolver":
        (likelihood, predictions), (_, mispredicts) = (
            error.exceeds(NEGLIGIBLE),
            error.exceeds(MISLEADING),
        )
        neighbours = min(self._count * (2 + likelihood) // 2, _MOST_NEIGHBOURS, len(self.X))
        predictors = min(self._predictors * (1 + predictions), _MOST_PREDICTORS, len(self.X))
        # If predictions cannot be mended, a better likelihood is in vain.
        if predictors == self._predictors and (mispredicts or neighbours == self._count):
            raise Unsuitable("it would need too many neighbours")
        return self.with_settings(neighbours=neighbours, predictors=predictors)

    def describe(self) -> str:
        return f"{self._count} neighbours to fit and {self._predictors} to predict"


def patch_rows(neighbours: int) -> int:
    """How many rows a patch takes, if each has so many neighbours."""
    return LANES * max(2 * _PATCH_ENTRIES // (LANES * (neighbours + 1) ** 2), 8)


def _columns_at(instances: Sequence[Instance], rows: Array) -> Iterator[Array]:
    """These rows of each instance's columns. Columns that they share are gathered just once."""
    source = gathered = np.empty(0)
    for instance in instances:
        if instance.columns is not source:
            source, gathered = instance.columns, instance.columns.take(rows, axis=0)
        yield gathered


def _errors(local: Local, values: Array) -> Array:
    """Each row's value less its prediction from its neighbours' `values`, in sds."""
    errors = values[:, -1] - np.vecmat(local.weights, values[:, :-1])
    return errors / np.sqrt(local.variances)[:, None]


def row_of_b(local: Local) -> Array:
    """Each regression as a row of B, over its neighbours and then its own row."""
    entries = np.column_stack([-local.weights, np.ones(len(local.weights))])
    return entries / np.sqrt(local.variances)[:, None]


def sparse_rows(entries: Array, columns: Array, size: int) -> sparse.csr_array:
    """A matrix of `size` columns, with these entries in each row. A column of −1 is none."""
    present = columns >= 0
    starts = np.append(0, np.cumsum(present.sum(axis=1)))
    return sparse.csr_array((entries[present], columns[present], starts), (len(entries), size))
