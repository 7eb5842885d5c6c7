"""One input, in linear time: Matérn terms exactly, and cycles by a series."""

from functools import cached_property

import numpy as np

from bayesgp.base.arrays import Array, blocks
from bayesgp.base.errors import Unsuitable, listing
from bayesgp.base.storable import is_foreign
from bayesgp.data.schema import Data
from bayesgp.process.process import Process
from bayesgp.process.quantity import Quantity
from bayesgp.runtime.memory import compiled
from bayesgp.solvers.covariance import prior_variance
from bayesgp.solvers.diagonal import FLOOR
from bayesgp.solvers.inverse_based import WhiteningSolver
from bayesgp.solvers.state_space.kalman import Rows, System, filtered, smoothed
from bayesgp.solvers.state_space.realisation import Realisation
from bayesgp.solvers.tolerance import Error

_MOST_HARMONICS = 192
#: For the estimate of the cost: a cycle of lengthscale 1/2 keeps about this many.
_USUAL_HARMONICS = 15
_CANCELLED = 1e-3
_DRAWN_ENTRIES = 2**22
_ALL_ALIKE = np.zeros(1, np.int8)
#: In place of the filter's gains and spreads, when they are not wanted.
_NOWHERE = np.empty((0, 0)), np.empty(0)


@compiled
def _waves(key: tuple[Process, int]) -> Realisation:
    process, harmonics = key
    return Realisation(process.terms, harmonics)


class StateSpaceSolver(WhiteningSolver):
    """A cycle keeps those of its first `harmonics` that hold `least_share` of its variance."""

    name = "state_space"

    def __init__(
        self, process: Process, data: Data, harmonics: int = 48, least_share: float = 1e-9
    ) -> None:
        super().__init__(process, data, harmonics=harmonics, least_share=least_share)
        columns = self.kernel._columns()
        if len(columns) != 1:
            names = listing(process.schema.names[k] for k in sorted(columns)) or "none"
            raise Unsuitable(f"the kernel must use one input, and this one uses {names}")
        for leaf in filter(is_foreign, self.kernel._leaves()):
            raise Unsuitable(f"{type(leaf).__name__} has no state-space form")
        [self._column], self._least_share = columns, least_share
        self._waves = waves = _waves((process, harmonics))
        self.is_exact = not waves.orders.any()
        if self.is_exact:
            self.settings = {}
        self._price(waves.lengths @ ((waves.orders <= _USUAL_HARMONICS) * (1 + (waves.orders > 0))))

    def _price(self, states: int) -> None:
        self.cost = 1e-9 * len(self.y) * (20 + 10 * states + states**2 / 2)
        self.batch = int(np.clip(0.02 / self.cost, 1, 8))
        self.task_bytes = 16 * len(self.y) * (states + 2 * self.process.linear.width + 8)

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The rows in order of time, their times, and their targets."""
        order = np.argsort(self.X[:, self._column], kind="stable")
        return order, self._times(self.X)[order], self.targets[order]

    def _prepare(self) -> object:
        return self._sorted

    @cached_property
    def _origin(self) -> float:
        return self.X[:, self._column].min()

    def _times(self, X: Array) -> Array:
        return X[:, self._column] - self._origin  # or a cycle's phase would lose digits

    def _rows(self, theta: Array) -> Rows:
        (order, times, _), [noise] = self._sorted, self.noise.variance(theta[None])
        return Rows(times, _ALL_ALIKE, noise[order] if len(noise) > 1 else noise.copy())

    def _system(self, theta: Array, of: Quantity) -> System:
        wanted = np.isin(self._waves.names, list(of.terms)) & (of.column in (None, self._column))
        return self._waves.states(theta, self._least_share).system(wanted, of.column is not None)

    def whiten(self, thetas: Array) -> tuple[Array, Array]:
        systems = (self._waves.states(theta, self._least_share).system() for theta in thetas)
        found = [
            filtered(system, self._rows(theta), self._sorted[2], *_NOWHERE, False)
            for system, theta in zip(systems, thetas, strict=True)
        ]
        grams, log_determinants = map(np.array, zip(*found, strict=True))
        return grams, log_determinants

    def solve(self, theta: Array, rows: Array, columns: Array | None = None) -> tuple[Array, Array]:
        order, _, targets = self._sorted
        values = targets.copy() if columns is None else np.ascontiguousarray(columns[order])
        smooth = _Smoothing(self._system(theta, self.f), self._rows(theta), values)
        return smooth.inverse(_places(order)[rows])

    def pullback(self, theta: Array, mixing: Array) -> Array:
        order, _, targets = self._sorted
        states = self._waves.states(theta, self._least_share, extra_degree=1)
        smooth = _Smoothing(
            self._system(theta, self.f), self._rows(theta), targets @ mixing, states.system()
        )
        alpha, diagonal = smooth.inverse(slice(None))
        on_diagonal = np.empty(len(order))
        on_diagonal[order] = (np.einsum("ij,ij->i", alpha, alpha) - diagonal) / 2
        through_noise = self.noise.pullback(theta, on_diagonal)
        return through_noise + self._waves.pullback(theta, states, smooth.moments)

    def _with_new(self, X: Array) -> tuple[Array, Array, Array]:
        """The times of the training rows and of X together, which are new, and where each is."""
        times = np.append(self._sorted[1], self._times(X))
        order = np.argsort(times, kind="stable")
        return times[order], order >= len(self.y), _places(order)[len(self.y) :]

    def _merged(self, theta: Array, times: Array, is_new: Array, new_noise: float) -> Rows:
        noise = np.full(len(times), new_noise)
        noise[~is_new] = self._rows(theta).noise
        return Rows(times, is_new.astype(np.int8), noise)

    def krige(self, thetas: Array, X: Array, of: Quantity) -> tuple[Array, Array]:
        times, is_new, places = self._with_new(X)
        values = np.zeros((len(times), self.targets.shape[1]))
        values[~is_new] = self._sorted[2]

        def at(theta: Array) -> tuple[Array, Array]:
            rows = self._merged(theta, times, is_new, np.inf)
            system = self._system(theta, of)
            means, variances, spreads = _Smoothing(system, rows, values.copy()).predictions(places)
            # Just before precise data, the variance is a small difference of large ones. The
            # kernel is the same in reversed time, where those data come first.
            if (doubtful := variances < _CANCELLED * spreads).any():
                rows = Rows(-times[::-1], rows.kinds[::-1].copy(), rows.noise[::-1].copy())
                smooth = _Smoothing(system, rows, np.empty((len(times), 0)))
                _, others, other_spreads = smooth.predictions(len(times) - 1 - places)
                variances = np.where(doubtful & (other_spreads < spreads), others, variances)
            return means, variances

        means, variances = map(np.array, zip(*map(at, thetas), strict=True))
        return means, variances

    def scatter(
        self, theta: Array, X: Array, of: Quantity, count: int, rng: np.random.Generator
    ) -> Array:
        """Matheron's rule: a draw from the prior, less its prediction from its own data."""
        (times, is_new, places), system = self._with_new(X), self._system(theta, of)
        if not (variance := _variance(system)):
            return np.zeros((count, len(X)))
        drawing, kriging = (
            self._merged(theta, times, is_new, noise) for noise in (FLOOR * variance, np.inf)
        )
        errors = []
        for draws in blocks(count, _DRAWN_ENTRIES // len(times)):
            values = _drawn(system, drawing, draws.stop - draws.start, rng)
            errors.append(_Smoothing(system, kriging, values).errors[places])
        return np.hstack(errors).T

    def draw_kernel(self, theta: Array, X: Array, count: int, rng: np.random.Generator) -> Array:
        times, where = np.unique(self._times(X), return_inverse=True)
        system = self._system(theta, self.f)
        if _variance(system) < (1 - 1e-6) * prior_variance(self.kernel, theta[None], X[:1]).item():
            return super().draw_kernel(theta, X, count, rng)  # a cycle too sharp for the series
        rows = Rows(times, _ALL_ALIKE, np.array([FLOOR * _variance(system)]))
        return _drawn(system, rows, count, rng)[where].T

    def sized(self, thetas: Array) -> "StateSpaceSolver":
        if self.is_exact or not len(thetas):
            return self
        solver = self.but()
        solver._price(max(len(self._system(theta, self.f).block_remainders) for theta in thetas))
        return solver

    def finer(self) -> "StateSpaceSolver":
        return self.but(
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


class _Smoothing:
    """A pass each way. `values` become `errors`, which at an unobserved row are from all others.

    `padded` is the system with a spare state in each chain, for the moments of a gradient.
    """

    def __init__(
        self, system: System, rows: Rows, values: Array, padded: System | None = None
    ) -> None:
        gains, self._spreads = (
            np.empty((len(values), len(system.block_remainders))),
            np.empty(len(values)),
        )
        filtered(system, rows, values, gains, self._spreads, False)
        self.errors, self._precisions = values, 1 / (self._spreads + rows.noise)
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
        spreads = self._spreads[unobserved]
        return -self.errors[unobserved], spreads - self._explained[unobserved], spreads


def _drawn(system: System, rows: Rows, count: int, rng: np.random.Generator) -> Array:
    values = rng.standard_normal((len(rows.times), count))
    filtered(system, rows, values, *_NOWHERE, True)
    return values


def _variance(system: System) -> float:
    """That of an observation of kind 1, before any data."""
    return float(system.left[1].real @ system.right[1].real)


def _places(order: Array) -> Array:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
