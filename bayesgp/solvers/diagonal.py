"""The noise as solvers see it: a variance for each row, which never falls below a floor."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from bayesgp.base.arrays import Array, Tensor
from bayesgp.data.schema import Data
from bayesgp.likelihoods.predictive import Distribution, Normal, NormalPlusT
from bayesgp.process.process import Process
from bayesgp.runtime.memory import compiled
from bayesgp.runtime.numpy_graph import BoundProgram, Program, batched, gradient

#: The least noise, relative to the signal, in the quantity that a solver factorises.
FLOOR = 1e-10


def _graph(process: Process, theta: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """Symbolic data, the floor, and the training rows' variances."""
    X, error_bars, y = pt.dmatrix("X"), pt.dvector("error_bars"), pt.dvector("y")
    if process.kernel is not None:
        rows = X[:1] if process.kernel._stationary else X
        floor = FLOOR * process.kernel._diagonal(rows, theta).mean()
    else:  # a linear model factorises standard deviations, not variances
        power = pt.sqr(y - process.linear.offset).mean()
        floor = FLOOR**2 * pt.switch(power > 0, power, 1.0)
    stated = process.noise._variance(X, error_bars, theta)
    # √(stated² + floor²) is a smooth maximum. Dividing first keeps the squares from overflowing.
    total = stated + floor
    variance = total * pt.sqrt(pt.sqr(stated / total) + pt.sqr(floor / total))
    return [X, error_bars, y], floor, variance


@compiled
def _variance(process: Process) -> Program:
    data, _, variance = _graph(process, theta := pt.dvector("theta"))
    return batched(theta, [variance], data)


@compiled
def _floor(process: Process) -> Program:
    data, floor, _ = _graph(process, theta := pt.dvector("theta"))
    return batched(theta, [floor[None]], data)


@compiled
def _pullback(process: Process) -> Program:
    data, _, variance = _graph(process, theta := pt.dvector("theta"))
    slopes = pt.dvector("slopes")
    return Program([theta, slopes], [gradient((slopes * variance).sum(), theta)], data)


@compiled
def _new_error(process: Process) -> Program:
    X, error_bars, theta = pt.dmatrix("X"), pt.dvector("error_bars"), pt.dvector("theta")
    outputs = [process.noise._squared_scale(X, error_bars, theta)]
    if (df := process.noise._df(theta)) is not None:
        outputs.append(df[None])
    return batched(theta, outputs, [X, error_bars])


def _inputs(data: Data) -> tuple[Array, Array]:
    return data.X, np.zeros(0) if data.noise_sd is None else data.noise_sd


def _for_each(thetas: Array, values: Array) -> Array:
    return np.broadcast_to(values, (len(thetas), values.shape[-1]))


class Diagonal:
    """Results have a row for each of `thetas`, and one column where the data's rows are alike."""

    def __init__(self, process: Process, data: Data) -> None:
        self._process, self._data = process, (*_inputs(data), data.y)

    @cached_property
    def _variance(self) -> BoundProgram:
        return _variance(self._process).bind(*self._data)

    @cached_property
    def _floor(self) -> BoundProgram:
        return _floor(self._process).bind(*self._data)

    @cached_property
    def _pullback(self) -> BoundProgram:
        return _pullback(self._process).bind(*self._data)

    def variance(self, thetas: Array) -> Array:
        return _for_each(thetas, self._variance(thetas)[0])

    def floor(self, thetas: Array) -> Array:
        return _for_each(thetas, self._floor(thetas)[0])

    def stated(self) -> Array:
        """The variances of a fixed Gaussian noise, without the floor."""
        thetas = np.ones((1, self._process.size))
        return _for_each(thetas, _new_error(self._process)(*self._data[:2], thetas)[0])[0]

    def pullback(self, theta: Array, slopes: Array) -> Array:
        """The gradient of Σ slopes ∘ variance."""
        return self._pullback(theta, slopes)[0]

    def observation(
        self, thetas: Array, rows: Data, mean: Array, variance: Array | float
    ) -> Distribution:
        """That of y at these rows, with errors of its own, from the moments of f there."""
        squared_scale, *df = _new_error(self._process)(*_inputs(rows), thetas)
        squared_scale = np.hypot(squared_scale, self.floor(thetas))
        if not df:
            return Normal(*np.broadcast_arrays(mean, np.sqrt(variance + squared_scale)))
        return NormalPlusT(
            *np.broadcast_arrays(mean, np.sqrt(variance), np.sqrt(squared_scale), *df)
        )
