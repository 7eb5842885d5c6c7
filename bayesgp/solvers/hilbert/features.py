"""A kernel's terms as features with independent weights.

A stationary term takes the sines that vanish on a box around the data, with its spectral density
as their variances (Solin and Särkkä 2020). Each term has a box of its own.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor, blocks
from bayesgp.base.errors import Unsuitable
from bayesgp.kernels.bound import BoundKernel
from bayesgp.kernels.derivatives import along_column
from bayesgp.parameters.settings import value_of
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, gradient
from bayesgp.solvers.base import BATCH_ENTRIES

MOST_INPUTS = 3
#: The share of a margin in which predictions are as good as within the data.
_SAFE_SHARE = 0.1
_RADII = np.geomspace(1, 1e4, 400)


class Standard(NamedTuple):
    """What a box may leave out."""

    #: The correlation between a row at the data's edge and its mirror image.
    mirrored: float
    #: The data's signal-to-noise ratio at the highest frequency.
    faintest: float
    #: The share of the draws that it must suit.
    share: float


class Box(NamedTuple):
    """For each of a term's columns: where its sines vanish, and the highest frequency."""

    lowest: Sequence[float]
    highest: Sequence[float]
    margins: Sequence[float]
    cutoffs: Sequence[float]

    def scaled(self, margins: float, cutoffs: float) -> "Box":
        """This box, with its margins and highest frequencies multiplied by these factors."""
        return self._replace(
            margins=[margins * m for m in self.margins], cutoffs=[cutoffs * c for c in self.cutoffs]
        )

    @property
    def lengths(self) -> Array:
        """The distance between the two walls, for each column."""
        return np.subtract(self.highest, self.lowest) + 2 * np.array(self.margins)

    @property
    def counts(self) -> Array:
        """How many sines lie below the highest frequency, for each column."""
        return np.maximum(self.lengths * self.cutoffs / np.pi, 2.0)

    @property
    def size(self) -> float:
        """About how many sines there are: those within an ellipsoid."""
        return float(np.prod(self.counts) * (1, np.pi / 4, np.pi / 6)[len(self.lowest) - 1])


class Block(Protocol):
    """One term's features."""

    size: int

    def features(self, X: Array, column: int | None = None) -> Array:
        """Φ, of shape (rows, size), or its derivative along a column."""

    def gram(self, X: Array, weights: Array) -> Array:
        """Φᵀ diag(weights) Φ."""

    def covers(self, X: Array) -> Array:
        """Whether the term is accurate at each row."""

    def log_variances(self, theta: Array) -> Array:
        """The log prior variance of each feature's weight."""

    def pullback(self, theta: Array, in_logs: Array) -> Array:
        """The gradient in θ of Σ in_logs ∘ log variances."""


@compiled
def finite_width(term: BoundKernel) -> int | None:
    """The number of a term's exact features; None if it takes sines; else `Unsuitable`."""
    if term.features(pt.dmatrix()) is not None:
        return _finite_features(term, None)(np.ones((1, max(term.columns, default=0) + 1)))[
            0
        ].shape[1]
    if (spectrum := term.spectrum(pt.dvector())) is None:
        raise Unsuitable(f"{term.title} has no known spectral density")
    if len(term.columns) > MOST_INPUTS:
        raise Unsuitable(f"a term takes at most {MOST_INPUTS} inputs, not {len(term.columns)}")
    if spectrum.is_rough:
        raise Unsuitable(f"{term.title} is too rough: it needs ν > 1")
    return None


def box_for(term: BoundKernel, thetas: Array, X: Array, noise: Array, standard: Standard) -> Box:
    """A box wide enough for the long lengthscales in `thetas`, and fine enough for the short.

    `noise` holds a typical site variance for each θ. Frequencies that it drowns are left out.
    """
    columns = X[:, _on(term)]
    lowest, highest = columns.min(axis=0), columns.max(axis=0)
    needs = []
    for theta, variance in zip(thetas, noise, strict=True):
        scales, correlations, log_spectrum = _profile(term)(theta)
        density = len(X) / np.prod(np.maximum((highest - lowest) / scales, 1.0))
        is_needed = log_spectrum + np.log(density / variance) > np.log(standard.faintest)
        is_needed |= log_spectrum > log_spectrum[0] - 3  # a faint term still has its shape
        reach = _RADII[correlations > standard.mirrored].max(initial=1)
        needs.append([scales * reach / 2, _RADII[is_needed].max() / scales])
    margins, cutoffs = np.quantile(needs, standard.share, axis=0, method="higher")
    return Box(*(values.tolist() for values in (lowest, highest, margins, cutoffs)))


def _on(term: BoundKernel) -> list[int]:
    return list(term.leaves[0].formula.on)


def _log_variance(term: BoundKernel, theta: Tensor) -> Tensor:
    return 2 * pt.log(value_of(term.amplitude, theta))


@compiled
def _profile(term: BoundKernel) -> Program:
    """The program θ ↦ the lengthscales, and ρ and the log spectrum at each of `_RADII`."""
    theta, radii = pt.dvector("theta"), pt.as_tensor(_RADII)
    spectrum = term.spectrum(theta)
    assert spectrum is not None
    log_spectrum = _log_variance(term, theta) + spectrum.log_density(radii**2)
    return Program([theta], [spectrum.lengthscales, spectrum.correlation(radii), log_spectrum])


@compiled
def _log_variances(term: BoundKernel) -> tuple[Program, Program]:
    """The program from squared frequencies and θ to log variances, and its pullback."""
    squares, theta, in_logs = pt.dmatrix("squares"), pt.dvector("theta"), pt.dvector("in_logs")
    spectrum = term.spectrum(theta)
    log_power = pt.zeros(squares.shape[0]) if spectrum is None else spectrum.log_power(squares)
    values = _log_variance(term, theta) + log_power
    in_theta = gradient((in_logs * values).sum(), theta)
    return Program([theta], [values], [squares]), Program([theta, in_logs], [in_theta], [squares])


@compiled
def _finite_features(term: BoundKernel, column: int | None) -> Program:
    features = term.features(X := pt.dmatrix("X"))
    return Program([X], [features if column is None else along_column(features, X, column)])


class _Term:
    def __init__(self, term: BoundKernel, squared_frequencies: Array) -> None:
        self.size = len(squared_frequencies)
        self._values, self._pullback = (p.bind(squared_frequencies) for p in _log_variances(term))

    def log_variances(self, theta: Array) -> Array:
        return self._values(theta)[0]

    def pullback(self, theta: Array, in_logs: Array) -> Array:
        return self._pullback(theta, in_logs)[0]


class Finite(_Term):
    """A term that declares finitely many features, which are exact."""

    def __init__(self, term: BoundKernel, width: int) -> None:
        self._term = term
        super().__init__(term, np.empty((width, 0)))

    def features(self, X: Array, column: int | None = None) -> Array:
        return _finite_features(self._term, column)(X)[0]

    def gram(self, X: Array, weights: Array) -> Array:
        features = self.features(X)
        return features.T * weights @ features

    def covers(self, X: Array) -> Array:
        return np.ones(len(X), bool)


class Sines(_Term):
    """Products over the columns of √(2/L) sin(jπu), with u from 0 to 1 across the box."""

    def __init__(self, term: BoundKernel, box: Box) -> None:
        self._on, self._box, self._lengths = _on(term), box, box.lengths
        orders = 1 + np.indices(box.counts.astype(int).tolist()).reshape(len(self._on), -1).T
        self._orders = orders[(((orders - 0.5) / box.counts) ** 2).sum(axis=1) <= 1]
        super().__init__(term, (np.pi * self._orders / self._lengths) ** 2)

    def _angles(self, X: Array) -> Array:
        return np.pi * (X[:, self._on] - self._box.lowest + self._box.margins) / self._lengths

    def features(self, X: Array, column: int | None = None) -> Array:
        if column is not None and column not in self._on:
            return np.zeros((len(X), self.size))
        angles, factors = self._angles(X), []
        is_inside = ((angles > 0) & (angles < np.pi)).all(axis=1)
        for k, orders in enumerate(self._orders.T):
            j, length = np.arange(orders.max() + 1), self._lengths[k]
            phases = np.outer(angles[:, k], j)
            waves = (
                np.cos(phases) * (np.pi * j / length) if self._on[k] == column else np.sin(phases)
            )
            factors.append(
                (waves * (is_inside * np.sqrt(2 / length))[:, None]).take(orders, axis=1)
            )
        return reduce(np.multiply, factors)

    def gram(self, X: Array, weights: Array) -> Array:
        """2 sin(ja) sin(ka) = cos((j − k)a) − cos((j + k)a), so sums of cosines give it all."""
        shape = 2 * self._orders.max(axis=0) + 1
        sums = np.zeros((math.prod(shape[:-1]), shape[-1]))
        for rows in blocks(len(X), BATCH_ENTRIES // max(sums.shape)):
            angles, products = self._angles(X[rows]).T, weights[rows, None]
            *others, last = (
                np.cos(np.outer(a, range(n))) for a, n in zip(angles, shape, strict=True)
            )
            for cosines in others:
                products = (products[:, :, None] * cosines[:, None]).reshape(len(last), -1)
            sums += products.T @ last
        gram, sums = np.zeros((self.size, self.size)), sums.reshape(shape) / self._lengths.prod()
        for signs in itertools.product((-1, 1), repeat=len(shape)):
            index = (abs(j[:, None] + s * j) for j, s in zip(self._orders.T, signs, strict=True))
            gram += (-1) ** signs.count(1) * sums[*index]
        return gram

    def covers(self, X: Array) -> Array:
        slack, box = _SAFE_SHARE * np.array(self._box.margins), self._box
        return (
            (X[:, self._on] >= box.lowest - slack) & (X[:, self._on] <= box.highest + slack)
        ).all(1)
