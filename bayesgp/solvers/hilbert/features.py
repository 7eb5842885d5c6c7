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
from bayesgp.base.storable import is_foreign
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.derivatives import along_column
from bayesgp.kernels.dot_product import Constant, Features
from bayesgp.kernels.matern import Matern
from bayesgp.kernels.stationary import Stationary
from bayesgp.parameters.declare import value_of
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program, gradient
from bayesgp.solvers.base import BATCH_ENTRIES

MOST_INPUTS = 3
#: The share of a margin in which predictions are as good as within the data.
_SAFE = 0.1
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
        return self._replace(
            margins=[margins * m for m in self.margins], cutoffs=[cutoffs * c for c in self.cutoffs]
        )

    @property
    def lengths(self) -> Array:
        return np.subtract(self.highest, self.lowest) + 2 * np.array(self.margins)

    @property
    def counts(self) -> Array:
        return np.maximum(self.lengths * self.cutoffs / np.pi, 2.0)

    @property
    def size(self) -> float:
        """About how many sines there are: those within an ellipsoid."""
        return float(np.prod(self.counts) * (1, np.pi / 4, np.pi / 6)[len(self.lowest) - 1])


class Block(Protocol):
    """One term's features."""

    size: int

    def features(self, X: Array, column: int | None = None) -> Array:
        """Or their derivatives along a column."""

    def gram(self, X: Array, weights: Array) -> Array:
        """Φᵀ diag(weights) Φ."""

    def covers(self, X: Array) -> Array:
        """Whether the term is accurate at each row."""

    def log_variances(self, theta: Array) -> Array: ...

    def pullback(self, theta: Array, slopes: Array) -> Array:
        """From slopes in the log variances."""


def check_term(term: Kernel) -> None:
    if isinstance(term, Constant | Features) and not is_foreign(term):
        return
    if not isinstance(term, Stationary) or is_foreign(term):
        raise Unsuitable(f"{type(term).__name__} has no known spectral density")
    if len(term.on) > MOST_INPUTS:
        raise Unsuitable(f"a term takes at most {MOST_INPUTS} inputs, not {len(term.on)}")
    if isinstance(term, Matern) and isinstance(term.nu, float) and term.nu <= 1:
        raise Unsuitable(f"{type(term).__name__} is too rough: it needs ν > 1")
    term._log_spectrum(pt.dvector(), pt.dvector())


def box_for(term: Stationary, thetas: Array, X: Array, noise: Array, standard: Standard) -> Box:
    """Wide enough for the long lengthscales among `thetas`, and fine enough for the short."""
    columns = X[:, term.on]
    lowest, highest = columns.min(axis=0), columns.max(axis=0)
    needs = []
    for theta, variance in zip(thetas, noise, strict=True):
        scales, correlations, log_spectrum = _profile(term)(theta)
        density = len(X) / np.prod(np.maximum((highest - lowest) / scales, 1.0))
        is_heard = log_spectrum + np.log(density / variance) > np.log(standard.faintest)
        is_heard |= log_spectrum > log_spectrum[0] - 3  # a faint term still has its shape
        reach = _RADII[correlations > standard.mirrored].max(initial=1)
        needs.append([scales * reach / 2, _RADII[is_heard].max() / scales])
    margins, cutoffs = np.quantile(needs, standard.share, axis=0, method="higher")
    return Box(*(values.tolist() for values in (lowest, highest, margins, cutoffs)))


def _log_variance(term: Kernel, theta: Tensor) -> Tensor:
    return 2 * pt.log(value_of(term.amplitude, theta))


@compiled
def _profile(term: Stationary) -> Program:
    theta, radii = pt.dvector("theta"), pt.as_tensor(_RADII)
    log_spectrum = _log_variance(term, theta) + term._log_spectrum(radii**2, theta)
    outputs = [term._scales(theta), term._correlation_at(radii, theta), log_spectrum]
    return Program([theta], outputs)


@compiled
def _log_variances(term: Kernel) -> tuple[Program, Program]:
    """Of squared frequencies, a row for each feature, and theta; and its pullback."""
    squares, theta, slopes = pt.dmatrix("squares"), pt.dvector("theta"), pt.dvector("slopes")
    if isinstance(term, Stationary):
        values = term._log_power(squares, theta)
    else:
        values = _log_variance(term, theta) + pt.zeros(squares.shape[0])
    slope = gradient((slopes * values).sum(), theta)
    return Program([theta], [values], [squares]), Program([theta, slopes], [slope], [squares])


@compiled
def _finite_features(key: tuple[Kernel, int | None]) -> Program:
    (term, column), X = key, pt.dmatrix("X")
    if not isinstance(term, Features):
        return Program([X], [pt.full((X.shape[0], 1), float(column is None), "float64")])
    features = term.feature_map.expression(X)
    return Program([X], [features if column is None else along_column(features, X, column)])


class _Term:
    def __init__(self, term: Kernel, squared_frequencies: Array) -> None:
        self.size = len(squared_frequencies)
        self._values, self._pullback = (p.bind(squared_frequencies) for p in _log_variances(term))

    def log_variances(self, theta: Array) -> Array:
        return self._values(theta)[0]

    def pullback(self, theta: Array, slopes: Array) -> Array:
        return self._pullback(theta, slopes)[0]


class Finite(_Term):
    """`Constant` or `Features`, which are exact."""

    def __init__(self, term: Kernel) -> None:
        self._term = term
        width = term.feature_map.width if isinstance(term, Features) else 1
        super().__init__(term, np.empty((width, 0)))

    def features(self, X: Array, column: int | None = None) -> Array:
        return _finite_features((self._term, column))(X)[0]

    def gram(self, X: Array, weights: Array) -> Array:
        features = self.features(X)
        return features.T * weights @ features

    def covers(self, X: Array) -> Array:
        return np.ones(len(X), bool)


class Sines(_Term):
    """Products over the columns of √(2/L) sin(jπu), with u from 0 to 1 across the box."""

    def __init__(self, term: Stationary, box: Box) -> None:
        self._on, self._box, self._lengths = list(term.on), box, box.lengths
        orders = 1 + np.indices(box.counts.astype(int).tolist()).reshape(len(term.on), -1).T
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
        slack, box = _SAFE * np.array(self._box.margins), self._box
        return (
            (X[:, self._on] >= box.lowest - slack) & (X[:, self._on] <= box.highest + slack)
        ).all(1)
