"""A Kalman filter and smoother, for covariances k(t, t') = u(t)ᵀ Φ(t − t') v(t') where t ≥ t'.

Φ(τ) decays each state at its own rate, and adds to it τʲ/j! times the j-th of the states that it
is chained to. Cycles sit in u and v, which turn with time. The filter carries only the covariance
S that the data have explained, so it needs neither a stationary covariance nor a process noise,
and equal times are no special case. The smoother is that of Bryson and Frazier.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.runtime.jit import inlined, native
from bayesgp.runtime.simd import LANES, aligned_zeros, in_all, load, store

type Shape = tuple[int, int]


class System(NamedTuple):
    """Arrays over the states."""

    #: How many states after each are chained to it. As a tuple, it gets a filter of its own size.
    reach: Any
    rates: Array
    frequencies: Array
    #: u(t) = Re(left · exp(i frequencies t)), with a row for each kind of observation.
    left: Array
    right: Array


class Rows(NamedTuple):
    """Observations in order of time. One entry of `kinds` or `noise` stands for all."""

    times: Array
    kinds: Array
    #: Variances. An infinite one marks a row that is only to be predicted.
    noise: Array


@inlined
def _advance(system: System, gap: float, powers: Array, decay: Array) -> None:
    factor = 1.0
    for k in range(len(system.reach)):
        if k == 0 or system.rates[k] != system.rates[k - 1]:
            factor = np.exp(-system.rates[k] * gap)
        decay[k] = factor
    for j in range(1, system.reach[0] + 1):  # the longest chain comes first
        powers[j] = powers[j - 1] * (gap / j)


@inlined
def _turn(system: System, time: float, kind: int, turn: Array, u: Array, v: Array) -> None:
    phase = step = 1 + 0j
    last = fundamental = 0.0
    for k in range(len(system.reach)):
        frequency = system.frequencies[k]
        if frequency != last:
            if abs(frequency - last - fundamental) < 1e-15 * frequency:  # the next harmonic
                phase *= step
            else:
                fundamental = frequency
                phase = step = complex(np.cos(frequency * time), np.sin(frequency * time))
        turn[k] = phase
        last = frequency
        u[k], v[k] = (system.left[kind, k] * phase).real, (system.right[kind, k] * phase).real


@inlined
def _padded(size: int) -> int:
    """The length of a row over the states: whole vectors, unless it would not fill even one."""
    return size if size < LANES else size + -size % LANES


@inlined
def _scale(M: Array, shape: Shape, down: Array, across: Array, x: Array, product: Array) -> None:
    """Multiplies M's rows by `down` and its columns by `across`, and then `product` = xᵀM."""
    height, vectors = shape[0], shape[1] // LANES
    for b in range(vectors):
        total, factors = in_all(0.0), load(across, b)
        for a in range(height):
            scaled = load(M, a * vectors + b) * (factors * in_all(down[a]))
            store(M, a * vectors + b, scaled)
            total += scaled * in_all(x[a])
        store(product, b, total)
    for b in range(vectors * LANES, shape[1]):
        single = 0.0
        for a in range(height):
            M[a, b] *= down[a] * across[b]
            single += M[a, b] * x[a]
        product[b] = single


@inlined
def _add_outer(M: Array, shape: Shape, factor: float, down: Array, across: Array) -> None:
    vectors = shape[1] // LANES
    for b in range(vectors):
        row = in_all(factor) * load(across, b)
        for a in range(shape[0]):
            store(M, a * vectors + b, load(M, a * vectors + b) + in_all(down[a]) * row)
    for b in range(vectors * LANES, shape[1]):
        for a in range(shape[0]):
            M[a, b] += down[a] * (factor * across[b])


@native
def filtered(
    system: System, rows: Rows, values: Array, gains: Array, spreads: Array, is_drawing: bool
) -> tuple[Array, float]:
    """valuesᵀ K⁻¹ values and log |K|, if `gains` has no rows.

    If it has, `values` become their errors of prediction from earlier rows, `spreads` the variances
    of those predictions, and `gains` their covariances with the state. Drawing runs the other way,
    and turns standard normal `values` into draws of N(0, K).
    """
    size, width, reach = len(system.reach), values.shape[1], system.reach
    shape = size, _padded(size)
    S, means = aligned_zeros(*shape), np.zeros((width, size))
    u, v, gain, decay = np.empty(size), np.empty(size), np.zeros(shape[1]), np.zeros(shape[1])
    powers, turn, errors = np.ones(size), np.empty(size, np.complex128), np.empty(width)
    summed = 0 if len(gains) or is_drawing else width
    gram, log_determinant = np.zeros((summed, summed)), 0.0
    turns, last_gap = len(rows.kinds) > 1 or system.frequencies.any(), -1.0

    for i in range(len(rows.times)):
        gap = rows.times[i] - rows.times[max(i - 1, 0)]
        if gap != last_gap:
            _advance(system, gap, powers, decay)
            last_gap = gap
        if turns or i == 0:
            _turn(system, rows.times[i], rows.kinds[min(i, len(rows.kinds) - 1)], turn, u, v)
        for k in range(size):
            for j in range(1, reach[k] + 1):
                for b in range(size):
                    S[k, b] += powers[j] * S[k + j, b]
        for k in range(size):
            for j in range(1, reach[k] + 1):
                for a in range(size):
                    S[a, k] += powers[j] * S[a, k + j]
                for c in range(width):
                    means[c, k] += powers[j] * means[c, k + j]

        _scale(S, shape, decay, decay, u, gain)
        spread = 0.0
        for a in range(size):
            gain[a] = v[a] - gain[a]
            spread += u[a] * gain[a]
        variance = abs(spread) + rows.noise[min(i, len(rows.noise) - 1)]
        precision = 1 / variance
        _add_outer(S, shape, precision, gain, gain)

        for c in range(width):
            expected = 0.0
            for k in range(size):
                means[c, k] *= decay[k]
                expected += u[k] * means[c, k]
            if is_drawing:
                error = values[i, c] * np.sqrt(variance)
                values[i, c] = expected + error
            else:
                error = errors[c] = values[i, c] - expected
            for k in range(size):
                means[c, k] += gain[k] * (precision * error)

        if len(gains):
            spreads[i] = abs(spread)
            for k in range(size):
                gains[i, k] = gain[k]
            for c in range(width):
                values[i, c] = errors[c]
        elif summed:
            log_determinant += np.log(variance)
            for c in range(width):
                for other in range(c + 1):
                    gram[other, c] += errors[c] * errors[other] * precision
    return gram, log_determinant


@native
def smoothed(
    system: System, seen: Array, rows: Rows, errors: Array, gains: Array, precisions: Array
) -> tuple[Array, Array]:
    """Takes from the filter's `errors` what later rows explain, so that α = precisions · errors.

    `seen` are the states that the filter had: all, or all but the last of each chain. Returns the
    variance that later rows explain at each row; and, with W = ααᵀ − K⁻¹, the sum over a triangle
    of W_ij Φᵀu(t_i) exp(i frequencies t_j), which is the likelihood's slope in `right`.
    """
    size, width, reach = len(system.reach), errors.shape[1], system.reach
    count, spare, last = len(seen), int(len(seen) < size), len(rows.times) - 1
    shape = count, _padded(size)
    N, pulls, v = aligned_zeros(*shape), np.zeros((width, size)), np.empty(size)
    u, decay, slope, change = [np.zeros(shape[1]) for _ in range(4)]
    seen_u, seen_later, seen_decay = np.empty(count), np.empty(count), np.empty(count)
    powers, turn = np.ones(size), np.empty(size, np.complex128)
    explained, moments = np.empty(last + 1), np.zeros(size, np.complex128)
    turns, last_gap = len(rows.kinds) > 1 or system.frequencies.any(), -1.0

    for i in range(last, -1, -1):
        gap = rows.times[min(i + 1, last)] - rows.times[i]
        if gap != last_gap:
            _advance(system, gap, powers, decay)
            last_gap = gap
        if turns or i == last:
            _turn(system, rows.times[i], rows.kinds[min(i, len(rows.kinds) - 1)], turn, u, v)
        for k in range(size - 1, -1, -1):
            for j in range(1, reach[k] + 1):
                for b in range(count):
                    N[b, k + j] += powers[j] * N[b, k]
                for c in range(width):
                    pulls[c, k + j] += powers[j] * pulls[c, k]
        for b in range(count - 1, -1, -1):
            seen_u[b], seen_decay[b] = u[seen[b]], decay[seen[b]]
            for j in range(1, reach[seen[b]] + 1 - spare):
                for a in range(size):
                    N[b + j, a] += powers[j] * N[b, a]

        total, precision = 0.0, precisions[i]
        _scale(N, shape, seen_decay, decay, gains[i], slope)
        for b in range(count):
            total += slope[seen[b]] * gains[i, b]
            seen_later[b] = precision * slope[seen[b]]
        explained[i], diagonal = total, precision * (1 + precision * total)
        for a in range(size):
            slope[a] *= precision
            change[a] = diagonal * u[a] - slope[a]
        _add_outer(N, shape, 1.0, seen_u, change)
        _add_outer(N, shape, -1.0, seen_later, u)

        squares = 0.0
        for c in range(width):
            for k in range(size):
                pulls[c, k] *= decay[k]
            correction = 0.0
            for b in range(count):
                correction += gains[i, b] * pulls[c, seen[b]]
            errors[i, c] -= correction
            alpha = precision * errors[i, c]
            squares += alpha * alpha
            for k in range(size):
                slope[k] += alpha * pulls[c, k]
                pulls[c, k] += alpha * u[k]
        for k in range(size):
            moments[k] += (slope[k] + (squares - diagonal) / 2 * u[k]) * turn[k]
    return explained, moments
