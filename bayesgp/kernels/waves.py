"""Functions from a kernel's prior at any number of rows, as sums of random waves.

A wave is a(x) cos(phase(x)), drawn so that twice its expected product at two rows is the kernel
(Rahimi and Recht 2007). Waves of independent factors join into a wave of their product. The
covariance is then exact, and a sum of many waves is close to Gaussian.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from scipy.special import softmax

from bayesgp.base.arrays import Array, blocks, combinations_in, select_columns
from bayesgp.kernels.bound import BoundKernel, Composite, Leaf
from bayesgp.kernels.derivatives import along_column
from bayesgp.kernels.dot_product import Group
from bayesgp.parameters.settings import number_of
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import Program

#: A function has so many waves, and so many functions share them, under weights of their own.
_WAVES, _SHARING = 1_024, 50
#: A spectrum is tabulated at these frequencies, per lengthscale.
_LOG_STEP = 0.025
_FREQUENCIES = np.exp(np.arange(-25, 25, _LOG_STEP))
#: Frequencies are drawn by this power of their share of the variance, and weighted to match. Data
#: pin down the common ones, so what stays uncertain lies in the spectrum's tails.
_TEMPERING = 0.25
_BLOCK_ROWS = 64


def has_waves(kernel: BoundKernel) -> bool:
    """Whether each of its parts has a known spectrum, has features, or is a `Group`."""
    return all(_is_group(leaf) or _form(leaf, None) for leaf in kernel.leaves)


def draw_waves(
    kernel: BoundKernel,
    theta: Array,
    X: Array,
    values: int,
    column: int | None,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Draws of GP(0, k) at the first `values` rows of X, and of its slope along `column` after."""
    draws = np.zeros((count, len(X)))
    for sd, leaves in _products(kernel, theta):
        for own in blocks(count, _SHARING):
            waves = _Waves(leaves, theta, X, column, rng)
            normals = rng.standard_normal((own.stop - own.start, _WAVES))
            weights = (normals * waves.weights).astype(np.float32)
            for rows in blocks(values, _BLOCK_ROWS):
                draws[own, rows] += sd * (weights @ waves.at(rows).T)
            for rows in blocks(len(X) - values, _BLOCK_ROWS):
                later = slice(values + rows.start, values + rows.stop)
                draws[own, later] += sd * (weights @ waves.slopes_at(later).T)
    return draws


def _products(kernel: BoundKernel, theta: Array) -> Iterator[tuple[np.float64, list[Leaf]]]:
    """The kernel multiplied out, as a sum of products of leaves, each with its amplitude."""
    sd = number_of(kernel.amplitude, theta)
    if not isinstance(kernel, Composite):
        yield sd, kernel.leaves
        return
    parts = [list(_products(part, theta)) for part in kernel.parts]
    is_sum = kernel.operation == "sum"
    for factors in zip(itertools.chain(*parts)) if is_sum else itertools.product(*parts):
        sds, leaves = zip(*factors, strict=True)
        yield sd * math.prod(sds), list(itertools.chain(*leaves))


class _Waves:
    """One set of waves for a product of leaves, at the rows X. Phases count whole turns."""

    def __init__(
        self,
        leaves: Sequence[Leaf],
        theta: Array,
        X: Array,
        column: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.weights = np.full(_WAVES, np.sqrt(2 / _WAVES))
        #: For each factor that has features: they, their slopes, and each wave's mix of them.
        self._mixes: list[tuple[Array, Array, Array]] = []
        #: For each `Group`: each row's level, and each level's own phases, in 256ths of a turn.
        self._levels: list[tuple[Array, Array]] = []
        places, slopes = [np.ones((len(X), 1))], [np.zeros((len(X), 1))]
        frequencies = [rng.random((1, _WAVES))]
        for leaf in leaves:
            if (form := None if _is_group(leaf) else _form(leaf, column)) is None:
                codes = combinations_in(X, leaf.formula.on)
                phases = rng.integers(256, size=(codes.max() + 1, _WAVES), dtype=np.uint8)
                self._levels.append((codes, phases))
                continue
            values, own_slopes, *spectrum = form(X, theta)
            if not spectrum:
                mix = rng.standard_normal((values.shape[1], _WAVES))
                self._mixes.append((values, own_slopes, mix))
                continue
            own, weights = _drawn_frequencies(spectrum[0], values.shape[1], rng)
            places.append(values - values[0])
            slopes.append(own_slopes)
            frequencies.append(own)
            self.weights *= weights
        self._places, self._slopes = np.hstack(places), np.hstack(slopes)
        self._frequencies = np.vstack(frequencies)

    def at(self, rows: slice) -> Array:
        """Each wave at these rows, as (rows, waves)."""
        waves = np.cos(self._angles(rows))
        for features, _, mix in self._mixes:
            waves = waves * (features[rows] @ mix)
        return waves

    def slopes_at(self, rows: slice) -> Array:
        """Their slopes, by the product rule."""
        angles, rates = self._angles(rows), 2 * np.pi * self._slopes[rows] @ self._frequencies
        waves, slopes = np.cos(angles), -np.sin(angles) * rates
        for features, of_features, mix in self._mixes:
            heights = features[rows] @ mix
            waves, slopes = waves * heights, slopes * heights + waves * (of_features[rows] @ mix)
        return slopes

    def _angles(self, rows: slice) -> Array:
        turns = self._places[rows] @ self._frequencies
        for codes, phases in self._levels:
            turns += phases[codes[rows]] / 256
        turns -= np.rint(turns)
        # Within one turn single precision is enough, and its cosine is ten times as quick.
        return np.float32(2 * np.pi) * turns.astype(np.float32)


def _drawn_frequencies(
    log_density: Array, dimensions: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each wave's frequencies in turns, as (dimensions, waves), and its importance weight."""
    log_shares = np.fmax(log_density + dimensions * np.log(_FREQUENCIES), -1e300)
    shares, chances = softmax(log_shares), softmax(_TEMPERING * log_shares)
    strata = (rng.permutation(_WAVES) + rng.random(_WAVES)) / _WAVES
    cells = np.searchsorted(np.cumsum(chances)[:-1], strata)
    sizes = _FREQUENCIES[cells] * np.exp(_LOG_STEP * rng.uniform(-0.5, 0.5, _WAVES))
    directions = rng.standard_normal((dimensions, _WAVES))
    directions *= sizes / (2 * np.pi * np.linalg.norm(directions, axis=0))
    return directions, np.sqrt(shares[cells] / chances[cells])


def _is_group(leaf: Leaf) -> bool:
    return isinstance(leaf.formula, Group) and leaf.formula.compares_levels


@compiled
def _form(leaf: Leaf, column: int | None) -> Program | None:
    """X, θ ↦ its features and their slopes; or its embedding, those slopes, and its spectrum."""
    X, theta = pt.dmatrix("X"), pt.dvector("theta")
    values, spectrum = leaf.any_features(X, theta), []
    if values is None:
        if (embedding := leaf.embedding(select_columns(X, leaf.formula.on), theta)) is None:
            return None
        values, spectrum = embedding.places, [embedding.log_density(pt.as_tensor(_FREQUENCIES**2))]
    slopes = along_column(values, X, column) if column in leaf.columns else pt.zeros_like(values)
    return Program([X, theta], [values, slopes, *spectrum])
