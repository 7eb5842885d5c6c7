"""Turns a kernel of one input into a state-space model, which is called its realisation.

The kernel is a sum of state-space terms. At a lag τ ≥ 0, each has the form

    exp(−rate τ) cos(frequency τ) Σ_j g_j τʲ / j!.

A Matérn kernel of half-integer order is one term, with frequency 0. A periodic kernel has a term
for each harmonic. A polynomial with d coefficients takes a Jordan block of d states (see `kalman`),
and a term that oscillates takes two such blocks, for its cosine and its sine.
"""

import math
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.kernels.bound import BoundKernel
from bayesgp.runtime.numpy_graph import Program, gradient
from bayesgp.solvers.state_space.kalman import System

#: A filter for up to this many states is compiled for its size, which makes it twice as quick.
_MOST_UNROLLED_STATES = 4


class Realisation:
    """The state-space terms of a sum of named kernels, as a function of the hyperparameters θ.

    A periodic kernel is expanded up to harmonic number `harmonics`.

    Attributes
    ----------
    names : array of shape (terms,)
        The name of the kernel that each state-space term comes from.
    lengths : array of shape (terms,)
        The number of coefficients g_j of each term, in decreasing order.
    orders : array of shape (terms,)
        The number of each term's harmonic, which is 0 if it does not oscillate.
    """

    def __init__(self, terms: dict[str, BoundKernel], harmonics: int) -> None:
        theta = pt.dvector("theta")
        parts = [
            (name, part)
            for name, k in terms.items()
            for part in k.state_space_form(theta, harmonics).terms
        ]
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

        table, table_gradient = (
            pt.concatenate([rows(k) for k in range(len(parts))]),
            pt.dmatrix("table_gradient"),
        )
        self._table = Program([theta], [table, pt.concatenate(shares)])
        self._pullback = Program(
            [theta, table_gradient], [gradient((table_gradient * table).sum(), theta)]
        )
        counts = list(map(len, orders))
        self.names = np.repeat([name for name, _ in parts], counts)
        self.lengths = np.repeat([len(part.polynomial) for _, part in parts], counts)
        self.orders = np.concatenate(orders)

    def states(self, theta: Array, least_share: float, extra_degree: int = 0) -> "States":
        """Lay out the filter's states at `theta`, of shape (parameters,).

        Harmonics that hold less than `least_share` of their kernel's variance are left out.
        `extra_degree` lengthens every Jordan block by that many states; `pullback` needs 1.
        """
        table, shares = self._table(theta)
        kept = np.flatnonzero(~(shares < least_share) | (self.orders == 0))
        # A term that oscillates has one Jordan block for its cosine, and another for its sine.
        block_terms = np.repeat(kept, 1 + (self.orders[kept] > 0))
        phases = np.where(np.diff(block_terms, prepend=-1) == 0, -1j, 1)
        lengths = self.lengths[block_terms] + extra_degree
        term = np.repeat(block_terms, lengths)
        degree = np.arange(len(term)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        table = np.pad(table, [(0, 0), (0, extra_degree)])
        block_remainders = np.repeat(lengths, lengths) - 1 - degree
        return States(table, term, degree, np.repeat(phases, lengths), block_remainders)

    def pullback(self, theta: Array, states: "States", moments: Array) -> Array:
        """Return the log likelihood's gradient in θ through the kernel, of shape (parameters,).

        `moments`, of shape (states,), come from `kalman.smoothed`. `states` must have
        `extra_degree=1`, because differentiating a term in its rate or its frequency multiplies it
        by τ, which raises the degree of its polynomial by one.
        """
        g = states.table[:, 2:]
        sums = np.zeros(g.shape, complex)
        np.add.at(sums, (states.term, states.degree), states.phase * moments)
        raised = (g[:, :-1] * sums[:, 1:]) @ np.arange(1, g.shape[1])
        table_gradient = np.column_stack([-raised.real, raised.imag, sums[:, :-1].real])
        return self._pullback(theta, table_gradient)[0]


class States(NamedTuple):
    """The states of a realisation at one θ. Every field but `table` has shape (states,)."""

    #: Each term has a row [rate, frequency, g_0, g_1, …], padded with zeros.
    table: Array
    #: This is the row of `table` that each state belongs to.
    term: Array
    #: This is the state's position j in its Jordan block, which goes with g_j τʲ / j!.
    degree: Array
    #: This is 1 in the block of a cosine, and −i in the block of a sine.
    phase: Array
    #: This counts the states that follow each state in its Jordan block.
    block_remainders: Array

    def system(self, wanted: Array | None = None, as_derivative: bool = False) -> System:
        """Build the filter's system, with two kinds of observation.

        Kind 0 observes the sum of all the terms. Kind 1 observes the sum of those where `wanted`,
        of shape (terms,), is true, or with `as_derivative` the derivative of that sum in time.
        """
        rates, frequencies = self.table[self.term, 0], self.table[self.term, 1]
        left = self.phase * (self.degree == 0)
        right = self.phase * self.table[self.term, 2 + self.degree]
        own = np.array([left, right]) * (1 if wanted is None else wanted[self.term])
        if as_derivative:
            own[0] = (1j * frequencies - rates) * own[0] + np.roll(own[0], 1) * (self.degree > 0)
            has_next = self.block_remainders > 0
            own[1] = (1j * frequencies + rates) * own[1] - np.roll(own[1], -1) * has_next
        is_small = len(self.block_remainders) <= _MOST_UNROLLED_STATES
        remainders = tuple(self.block_remainders.tolist()) if is_small else self.block_remainders
        return System(
            remainders, rates, frequencies, np.array([left, own[0]]), np.array([right, own[1]])
        )
