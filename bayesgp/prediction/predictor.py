"""Quick, repeated predictions of f, from factorisations that are made once and kept."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.base.arguments import check_count
from bayesgp.base.arrays import Array, blocks, extents
from bayesgp.base.errors import listing
from bayesgp.data.schema import Data
from bayesgp.likelihoods.predictive import Mixture, Normal
from bayesgp.prediction.difference_steps import DifferenceSteps
from bayesgp.prediction.new_rows import refuse_overflow, refuse_unsuitable_inputs
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.machine import available_memory
from bayesgp.runtime.settings import standard_settings
from bayesgp.solvers.base import Conditional
from bayesgp.trace.posterior import Posterior

#: A predictor may keep this share of the machine's memory.
_MEMORY_SHARE = 0.5
_HELD_ENTRIES = 2**20


class Moments(NamedTuple):
    """The mean and the sd of f, or their derivatives."""

    mean: Array
    sd: Array


class Predictor:
    """The mean and sd of f as plain arrays, for code that asks many times, such as an optimiser.

    They are the `f_mean` and `f_sd` of `predict` with the same `draws`. Under the dense
    solver it keeps a factorisation for each draw, of 8n² bytes for n rows. It does not follow later
    edits to the trace. Threads may share it, and it pickles without its factorisations.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`.
    draws : int
        How many evenly spaced draws of the hyperparameters to average over.

    Examples
    --------
    >>> predictor = bg.Predictor(idata)
    >>> mean, sd = predictor.moments([2.0, 12.0])
    >>> predictor.gradient([2.0, 12.0]).mean.shape
    (2, 1)
    """

    @standard_settings
    def __init__(self, idata: xr.DataTree, *, draws: int = 100) -> None:
        self._draws = check_count("draws", draws)
        self._posterior = posterior = Posterior.of(idata).detached()
        self._marginal = posterior.marginal.ready()
        spaced = posterior.spaced(min(draws, len(posterior.thetas)))
        self._thetas, counts = np.unique(spaced, axis=0, return_counts=True)
        self._weights = counts / len(spaced)
        self._conditionals, self._ranges = self._factorise(), extents(posterior.data.X)
        typical = np.median(self._thetas, axis=0)
        self._difference_steps = DifferenceSteps(posterior.process, typical, self._ranges)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._posterior.idata, self._draws)

    def _factorise(self) -> list[Conditional]:
        marginal, thetas = self._marginal, self._thetas
        each, room = marginal.condition(thetas[:1]).nbytes, _MEMORY_SHARE * available_memory()
        if each * len(thetas) > room:
            raise ValueError(
                f"{len(thetas):,} draws would keep {each * len(thetas) / 1e9:,.1f} GB, over half "
                f"of this machine's memory: give draws={max(int(room // each), 1)}, or use predict"
            )
        # Python's overhead is paid once for each batch, so batches are as large as they can be.
        size = max(marginal.solver.batch_size, 16 * _HELD_ENTRIES // max(each, 1))
        with self._posterior.workers() as workers:
            batches = (thetas[part] for part in blocks(len(thetas), size))
            return list(workers.map(marginal.condition, batches))

    def moments(self, X: Any) -> Moments:
        """The mean and sd of f at each row of X, each of shape (rows,).

        X is as for `predict`, but has no missing values. A float array is the quickest to read.
        Under a y of several columns, the rows repeat for each output in turn.
        """
        rows = self._read(X)
        found = self._moments(rows.X)
        refuse_overflow(rows, ~np.isfinite(found.mean + found.sd))
        return found

    def gradient(self, X: Any) -> Moments:
        """The derivatives of the mean and of the sd, each of shape (rows, columns).

        They are central differences, good to about six digits, and per day for dates. A column of
        levels gets NaN, as does the last column, `output`, under a y of several columns. A kernel
        that is too rough for a derivative is refused.
        """
        rows, solver = self._read(X), self._marginal.solver
        if not solver.predicts_smoothly:
            raise ValueError(
                f"the {solver.name} solver's predictions move in small jumps, so they have no "
                "gradient: use predict with derivative=, or fit with another solver"
            )
        X, levels, width = rows.X, solver.process.level_columns, rows.X.shape[1]
        columns = [k for k in range(width) if k not in levels]
        shifts = np.array([self._steps(X, k)[:, None] * np.eye(width)[k] for k in columns])
        above, below = (X + sign * shifts.reshape(-1, *X.shape) for sign in (1, -1))
        mean, sd = self._moments(np.vstack([X, *above, *below]))
        spans, slopes = (above - below).sum(axis=2), np.full((2, len(X), width), np.nan)
        for slope, values in zip(slopes, (mean, sd**2), strict=True):
            higher, lower = values[len(X) :].reshape(2, len(columns), len(X))
            slope[:, columns] = ((higher - lower) / spans).T
        if (is_bad := ~np.isfinite(slopes[:, :, columns]).all(axis=(0, 2))).any():
            raise ValueError(
                f"f is not defined on both sides of rows {listing(rows.labels[is_bad])}"
            )
        # The variance is smooth even where the sd has a corner, at a row without noise.
        sd = sd[: len(X), None]
        return Moments(slopes[0], slopes[1] / np.where(sd > 0, 2 * sd, np.inf))

    def _read(self, X: Any) -> Data:
        rows = self._posterior.data.schema.read(X, complete=True)
        refuse_unsuitable_inputs(self._posterior, self._marginal.solver.f, rows)
        return rows

    def _moments(self, X: Array) -> Moments:
        mean, sd = np.empty((2, len(X)))
        with np.errstate(all="ignore"):
            for part in blocks(len(X), _HELD_ENTRIES // len(self._weights)):
                moments = [conditional.moments(X[part]) for conditional in self._conditionals]
                means, variances = map(np.concatenate, zip(*moments, strict=True))
                f = Mixture(self._weights, Normal(means, np.sqrt(variances)))
                mean[part], sd[part] = f.mean(), f.sd()
        return Moments(mean, sd)

    def _steps(self, X: Array, column: int) -> Array:
        process, ranges = self._posterior.process, self._ranges
        quantity_of(process, derivative=column).refuse_rough(self._thetas, X, ranges)
        return self._difference_steps(X, column)


def _rebuilt(idata: xr.DataTree, draws: int) -> Predictor:
    return Predictor(idata, draws=draws)
