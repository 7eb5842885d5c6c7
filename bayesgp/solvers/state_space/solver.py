"""One input, in linear time: Matérn terms and oscillators exactly, and cycles by a series."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.base.errors import Unsuitable, listing
from bayesgp.kernels.evaluate import prior_variance
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.memory import compiled
from bayesgp.solvers.base import Approximation
from bayesgp.solvers.gaussian_draws import distinct_rows
from bayesgp.solvers.inverse_based import Instance, InverseBasedSolver
from bayesgp.solvers.sites import FLOOR, FixedSites
from bayesgp.solvers.state_space.kalman import Rows, System, filtered, smoothed
from bayesgp.solvers.state_space.kinds import Kinds
from bayesgp.solvers.state_space.realisation import Realisation, States
from bayesgp.solvers.tolerance import Error

_MOST_HARMONICS = 192
#: For the estimate of the cost: a cycle of lengthscale 1/2 keeps about this many.
_USUAL_HARMONICS = 15
#: A variance under this share of its value before the smoother has lost too many digits.
_CANCELLED_SHARE = 1e-3
_DRAWN_ENTRIES = 2**22
#: A row costs the square of the states, and each level has states of its own.
_MOST_STATES_OF_LEVELS = 1_000
#: In place of the filter's gains and predicted variances, when they are not wanted.
_NOWHERE = np.empty((0, 0)), np.empty(0)


@compiled
def _realisation(process: Process, harmonics: int) -> Realisation:
    return Realisation(process.terms, harmonics)


class StateSpaceSolver(InverseBasedSolver, Approximation):
    """A cycle keeps those of its first `harmonics` that hold `least_share` of its variance."""

    name = "state_space"
    draws_errors = True

    def __init__(
        self,
        process: Process,
        X: Array,
        fixed: FixedSites,
        harmonics: int = 48,
        least_share: float = 1e-9,
    ) -> None:
        super().__init__(process, X, fixed, harmonics=harmonics, least_share=least_share)
        if len(columns := process.measured_columns) != 1:
            names = listing(process.schema.names_at(sorted(columns))) or "none"
            raise Unsuitable(f"the kernel must measure one input, and this one measures {names}")
        [self._column], self._least_share = columns, least_share
        self._realisation, self._held = _realisation(process, harmonics), dict[bytes, System]()
        if not self._realisation.is_truncated:
            self.settings = {}
        for kernel in self._realisation.level_kernels:
            _refuse_too_many(len(np.unique(X[:, sorted(kernel.columns)], axis=0)))
        self._kinds = Kinds(self._realisation.level_kernels, X)
        states = self._realisation.state_counts(self._kinds)
        usual = int(states @ (self._realisation.orders <= _USUAL_HARMONICS))
        if len(self._kinds) > 1:
            _refuse_too_many(usual)
        self.price_for(usual)

    @property
    def approximation(self) -> Approximation | None:
        return self if self._realisation.is_truncated else None

    def price_for(self, states: int) -> None:
        """Set the estimates of time and memory, for a filter with this many states."""
        self.cost = 1e-9 * len(self.X) * (20 + 10 * states + states**2 / 2)
        self.batch_size = int(np.clip(0.02 / self.cost, 1, 8))
        self.task_bytes = 16 * len(self.X) * (states + 2 * self.process.linear.width + 8)

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The rows in order of time, their times, and the fixed columns in that order."""
        order = np.argsort(self.X[:, self._column], kind="stable")
        return order, self._times(self.X)[order], self.fixed_factors[0][order]

    def _in_order(self, columns: Array) -> Array:
        order, _, fixed = self._sorted
        return fixed if columns is self.fixed_factors[0] else np.ascontiguousarray(columns[order])

    def prepare(self) -> object:
        return self._sorted_kinds, self._sorted

    @cached_property
    def _origin(self) -> float:
        return self.X[:, self._column].min()

    def _times(self, X: Array) -> Array:
        return X[:, self._column] - self._origin  # or a cycle's phase would lose digits

    @cached_property
    def _sorted_kinds(self) -> Array:
        kinds = self._kinds.of_rows
        return kinds[self._sorted[0]] if len(kinds) > 1 else kinds

    def _rows(self, instance: Instance) -> Rows:
        (order, times, _), noise = self._sorted, instance.variances
        return Rows(times, self._sorted_kinds, noise[order] if len(noise) > 1 else noise)

    def holding(self, thetas: Array) -> "StateSpaceSolver":
        self.prepare()  # or each copy would sort the rows again
        keys = (theta.tobytes() for theta in thetas)
        return self._sharing(_held=dict(zip(keys, self._systems(thetas), strict=True)))

    def _systems(self, thetas: Array) -> list[System]:
        """For f at the training rows."""
        if all(theta.tobytes() in self._held for theta in thetas):
            return [self._held[theta.tobytes()] for theta in thetas]
        return [
            each.system()
            for each in self._realisation.states(thetas, self._kinds, self._least_share)
        ]

    def _system(self, theta: Array) -> System:
        return self._systems(theta[None])[0]

    def _states(self, theta: Array, kinds: Kinds, extra_degree: int = 0) -> States:
        return next(self._realisation.states(theta[None], kinds, self._least_share, extra_degree))

    def _system_with(self, theta: Array, of: Quantity, kinds: Kinds) -> System:
        """For f at these kinds of row, and then for the quantity at each."""
        wanted = np.isin(self._realisation.names, list(of.terms))
        wanted &= of.column in (None, self._column)
        return self._states(theta, kinds).system(wanted, of.column is not None)

    def quadratic_forms(self, instances: Sequence[Instance]) -> Iterator[tuple[Array, float]]:
        systems = self._systems(np.array([instance.theta for instance in instances]))
        for instance, system in zip(instances, systems, strict=True):
            columns = self._in_order(instance.columns)
            yield filtered(system, self._rows(instance), columns, *_NOWHERE, False)

    def solve(self, instance: Instance, rows: Array, columns: Array) -> tuple[Array, Array]:
        system, values = self._system(instance.theta), self._in_order(columns).copy()
        smooth = _Smoothing(system, self._rows(instance), values)
        return smooth.inverse(_places(self._sorted[0])[rows])

    def pullback(self, instance: Instance, to_residuals: Array) -> tuple[Array, Array]:
        theta, order = instance.theta, self._sorted[0]
        states = self._states(theta, self._kinds, extra_degree=1)
        values = self._in_order(instance.columns) @ to_residuals
        smooth = _Smoothing(self._system(theta), self._rows(instance), values, states.system())
        alpha, diagonal = smooth.inverse(slice(None))
        in_variances = np.empty(len(order))
        in_variances[order] = (np.einsum("ij,ij->i", alpha, alpha) - diagonal) / 2
        return self._realisation.pullback(theta, self._kinds, states, smooth.moments), in_variances

    def _with_new(self, X: Array) -> "_Merged":
        times = np.append(self._sorted[1], self._times(X))
        order = np.argsort(times, kind="stable")
        kinds, is_new = self._kinds, order >= len(self.X)
        if self._realisation.level_kernels:
            kinds = Kinds(self._realisation.level_kernels, np.vstack([self.X[self._sorted[0]], X]))
        own = np.broadcast_to(kinds.of_rows, len(order))[order] + len(kinds) * is_new
        return _Merged(
            times[order], own.astype(np.int32), kinds, is_new, _places(order)[len(self.X) :]
        )

    def predict(self, instances: Sequence[Instance], X: Array, of: Quantity) -> tuple[Array, Array]:
        merged = self._with_new(X)
        times, places = merged.times, merged.places

        def at(instance: Instance) -> tuple[Array, Array]:
            rows = merged.rows(self._rows(instance).noise, np.inf)
            system = self._system_with(instance.theta, of, merged.kinds)
            values = np.zeros((len(times), instance.columns.shape[1]))
            values[~merged.is_new] = self._in_order(instance.columns)
            means, variances, filter_variances = _Smoothing(system, rows, values).predictions(
                places
            )
            # Just before precise data, the variance is a small difference of large ones. The
            # kernel is the same in reversed time, where those data come first.
            if (doubtful := variances < _CANCELLED_SHARE * filter_variances).any():
                rows = Rows(-times[::-1], rows.kinds[::-1].copy(), rows.noise[::-1].copy())
                smooth = _Smoothing(system, rows, np.empty((len(times), 0)))
                _, others, other_filter_variances = smooth.predictions(len(times) - 1 - places)
                variances = np.where(
                    doubtful & (other_filter_variances < filter_variances), others, variances
                )
            return means, variances

        means, variances = map(np.array, zip(*map(at, instances), strict=True))
        return means, variances

    def draw_residual(
        self, instance: Instance, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        """Matheron's rule: a draw from the prior, less its prediction from its own data."""
        merged, noise = self._with_new(X), self._rows(instance).noise
        system = self._system_with(instance.theta, of, merged.kinds)
        if not (variances := _variances(system)[merged.of_rows[merged.is_new]]).any():
            return np.zeros((count, len(X)))
        drawing, predicting = merged.rows(noise, FLOOR * variances), merged.rows(noise, np.inf)
        errors = []
        for draws in blocks(count, _DRAWN_ENTRIES // len(merged.times)):
            values = _drawn(system, drawing, draws.stop - draws.start, rng)
            errors.append(_Smoothing(system, predicting, values).errors[merged.places])
        return np.hstack(errors).T

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        kinds = Kinds(self._realisation.level_kernels, X)
        system = self._states(theta, kinds).system()
        held = _variances(system)[kinds.of_rows[0]]
        if held < (1 - 1e-6) * prior_variance(self.kernel, theta[None], X[:1]).item():
            return super().draw_kernel(theta, X, count, rng)  # a cycle too sharp for the series
        pairs = np.column_stack([self._times(X), np.broadcast_to(kinds.of_rows, len(X))])
        distinct, where = distinct_rows(pairs)
        times, own = distinct[:, 0].copy(), distinct[:, 1].astype(np.int32)
        return _drawn(system, Rows(times, own, FLOOR * _variances(system)[own]), count, rng)[
            where
        ].T

    def draw_at_rows(self, theta: Array, rng: np.random.Generator) -> Array:
        (order, times, _), system, kinds = self._sorted, self._system(theta), self._sorted_kinds
        rows = Rows(times, kinds, FLOOR * _variances(system)[kinds])
        return _drawn(system, rows, 1, rng)[_places(order), 0]

    def sized(self, thetas: Array, noise: Array) -> "StateSpaceSolver":
        if not len(thetas):
            return self
        solver = self.with_settings()
        solver.price_for(max(len(each.block_remainders) for each in self._systems(thetas)))
        return solver

    def finer(self) -> "StateSpaceSolver":
        return self.with_settings(
            harmonics=2 * self.settings["harmonics"], least_share=self._least_share / 1000
        )

    def refined(self, error: Error) -> "StateSpaceSolver":
        if self.settings["harmonics"] >= _MOST_HARMONICS:
            raise Unsuitable(f"a cycle takes at most {_MOST_HARMONICS} harmonics")
        return self.finer()

    def describe(self) -> str:
        return (
            f"up to {self.settings['harmonics']} harmonics of each cycle, less those with under "
            f"{self._least_share:.0e} of its variance"
        )


class _Merged(NamedTuple):
    """The training rows and some new ones, in order of time. New rows' kinds follow the others'."""

    times: Array
    of_rows: Array
    kinds: Kinds
    is_new: Array
    #: Where each of the new rows is.
    places: Array

    def rows(self, training_noise: Array, new_noise: Array | float) -> Rows:
        """For the filter. Each set's variances are in order of time."""
        noise = np.empty(len(self.times))
        noise[~self.is_new], noise[self.is_new] = training_noise, new_noise
        return Rows(self.times, self.of_rows, noise)


class _Smoothing:
    """A pass each way. `values` become `errors`, which at an unobserved row are from all others.

    `padded` is the system with one more state in each Jordan block, for the moments of a gradient.
    """

    def __init__(
        self, system: System, rows: Rows, values: Array, padded: System | None = None
    ) -> None:
        gains, self._filter_variances = (
            np.empty((len(values), len(system.block_remainders))),
            np.empty(len(values)),
        )
        filtered(system, rows, values, gains, self._filter_variances, False)
        self.errors, self._precisions = values, 1 / (self._filter_variances + rows.noise)
        seen = (
            np.flatnonzero(padded.block_remainders)
            if padded
            else np.arange(len(system.block_remainders))
        )
        self._explained, self.moments = smoothed(
            padded or system, seen, rows, values, gains, self._precisions
        )

    def inverse(self, observed: Array | slice) -> tuple[Array, Array]:
        """K⁻¹ values and K⁻¹'s diagonal."""
        precisions = self._precisions[observed]
        diagonal = precisions * (1 + precisions * self._explained[observed])
        return self.errors[observed] * precisions[:, None], diagonal

    def predictions(self, unobserved: Array) -> tuple[Array, Array, Array]:
        """Means, variances, and variances given earlier rows alone, where values were zero."""
        filter_variances = self._filter_variances[unobserved]
        return (
            -self.errors[unobserved],
            filter_variances - self._explained[unobserved],
            filter_variances,
        )


def _drawn(system: System, rows: Rows, count: int, rng: np.random.Generator) -> Array:
    values = rng.standard_normal((len(rows.times), count))
    filtered(system, rows, values, *_NOWHERE, True)
    return values


def _variances(system: System) -> Array:
    """The variance of each kind of observation, before any data."""
    return np.vecdot(system.left.real, system.right.real)


def _refuse_too_many(states: int) -> None:
    if states > _MOST_STATES_OF_LEVELS:
        raise Unsuitable(
            f"it takes {_MOST_STATES_OF_LEVELS:,} states, and these levels would need more"
        )


def _places(order: Array) -> Array:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
