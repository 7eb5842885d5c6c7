"""A kernel's damped waves as numbers, and as the states of a filter."""

import math
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.base import Kernel
from bayesgp.runtime.numpy_graph import Program, gradient
from bayesgp.solvers.state_space.kalman import System

#: A filter for up to this many states is compiled for its size, which makes it twice as quick.
_FEW_STATES = 4


class Realisation:
    """k(τ) = Σ exp(−rate τ) cos(frequency τ) Σ_k g_k τ^k/k!, summed over a table's rows.

    A row is [rate, frequency, g_0, g_1, …]. Each harmonic of a cycle is a wave of its own.
    """

    def __init__(self, terms: dict[str, Kernel], harmonics: int) -> None:
        theta = pt.dvector("theta")
        parts = [(name, part) for name, k in terms.items() for part in k._damped(theta, harmonics)]
        parts.sort(key=lambda named: -len(named[1].polynomial))
        width = len(parts[0][1].polynomial)
        orders = [np.arange(1 if p.shares is None else harmonics + 1.0) for _, p in parts]
        shares = [pt.ones(1) if p.shares is None else p.shares for _, p in parts]

        def rows(k: int) -> Tensor:
            part = parts[k][1]
            g = [np.float64(math.factorial(j)) * c for j, c in enumerate(part.polynomial)]
            columns = [part.rate, part.frequency * orders[k], *(c * shares[k] for c in g)]
            columns += [0.0] * (width - len(g))
            return pt.stack([pt.zeros(len(orders[k])) + column for column in columns], axis=1)

        table, slopes = pt.concatenate([rows(k) for k in range(len(parts))]), pt.dmatrix("slopes")
        self._table = Program([theta], [table, pt.concatenate(shares)])
        self._pullback = Program([theta, slopes], [gradient((slopes * table).sum(), theta)])
        counts = list(map(len, orders))
        self.names = np.repeat([name for name, _ in parts], counts)
        self.lengths = np.repeat([len(part.polynomial) for _, part in parts], counts)
        self.orders = np.concatenate(orders)

    def states(self, theta: Array, least_share: float, spare: int = 0) -> "States":
        """Without harmonics that hold less than `least_share` of their term's variance."""
        table, shares = self._table(theta)
        kept = np.flatnonzero(~(shares < least_share) | (self.orders == 0))
        # A wave that turns has a chain of states for its cosine, and another for its sine.
        chains = np.repeat(kept, 1 + (self.orders[kept] > 0))
        phases = np.where(np.diff(chains, prepend=-1) == 0, -1j, 1)
        lengths = self.lengths[chains] + spare
        wave = np.repeat(chains, lengths)
        degree = np.arange(len(wave)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        table = np.pad(table, [(0, 0), (0, spare)])
        reach = np.repeat(lengths, lengths) - 1 - degree
        return States(table, wave, degree, np.repeat(phases, lengths), reach)

    def pullback(self, theta: Array, states: "States", moments: Array) -> Array:
        """From the smoother's moments, for states with a spare degree.

        A slope in a rate or a frequency multiplies the wave by τ, which raises its degree by one.
        """
        g = states.table[:, 2:]
        sums = np.zeros(g.shape, complex)
        np.add.at(sums, (states.wave, states.degree), states.phase * moments)
        raised = (g[:, :-1] * sums[:, 1:]) @ np.arange(1, g.shape[1])
        slopes = np.column_stack([-raised.real, raised.imag, sums[:, :-1].real])
        return self._pullback(theta, slopes)[0]


class States(NamedTuple):
    """A table of waves; and for each state, its wave, power of τ, phase and `System.reach`."""

    table: Array
    wave: Array
    degree: Array
    phase: Array
    reach: Array

    def system(self, wanted: Array | None = None, as_slope: bool = False) -> System:
        """Observations of kind 0 see all the waves; of kind 1, those wanted or their slope."""
        rates, frequencies = self.table[self.wave, 0], self.table[self.wave, 1]
        left = self.phase * (self.degree == 0)
        right = self.phase * self.table[self.wave, 2 + self.degree]
        own = np.array([left, right]) * (1 if wanted is None else wanted[self.wave])
        if as_slope:
            own[0] = (1j * frequencies - rates) * own[0] + np.roll(own[0], 1) * (self.degree > 0)
            own[1] = (1j * frequencies + rates) * own[1] - np.roll(own[1], -1) * (self.reach > 0)
        reach = tuple(self.reach.tolist()) if len(self.reach) <= _FEW_STATES else self.reach
        return System(
            reach, rates, frequencies, np.array([left, own[0]]), np.array([right, own[1]])
        )
