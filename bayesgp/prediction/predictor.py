"""Quick, repeated predictions of f, from factorisations that are made once and kept."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr

from bayesgp.base.arguments import check_count
from bayesgp.base.arrays import Array, blocks, extents
from bayesgp.base.errors import listing
from bayesgp.data.schema import Data
from bayesgp.kernels.derivatives import nudges
from bayesgp.likelihoods.predictive import Mixture, Normal
from bayesgp.model.flat_globe import on_same_map
from bayesgp.prediction.difference_steps import DifferenceSteps
from bayesgp.prediction.expression import Coefficients, MomentGraphs
from bayesgp.prediction.new_rows import refuse_overflow, refuse_unsuitable_inputs
from bayesgp.process.quantity import quantity_of
from bayesgp.runtime.machine import available_memory
from bayesgp.runtime.numpy_graph import BoundProgram
from bayesgp.runtime.settings import standard_settings
from bayesgp.solvers.base import PosteriorOfF
from bayesgp.trace.posterior import Posterior

#: A predictor may keep this share of the machine's memory.
_MEMORY_SHARE = 0.5
_HELD_ENTRIES = 2**20
#: Each block of rows reads all the factorisations, so a gradient takes at least this many.
_LEAST_BLOCK = 32


class Moments(NamedTuple):
    """The mean and the sd of f, or their derivatives, as arrays or as tensors."""

    mean: Any
    sd: Any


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
        self._graphs = MomentGraphs(posterior.process, self._marginal.solver.baseline.moved)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._posterior.idata, self._draws)

    def _factorise(self) -> list[PosteriorOfF]:
        marginal, thetas = self._marginal, self._thetas
        is_corrected = self._posterior.is_corrected
        condition = self._posterior.condition if is_corrected else marginal.condition
        first = condition(thetas[:1])
        if reason := self._why_too_large(first, copies=1):
            raise ValueError(f"{reason}, or use predict")
        # Python's overhead is paid once for each batch, so batches are as large as they can be.
        size = max(marginal.solver.batch_size, 16 * _HELD_ENTRIES // max(first.nbytes, 1))
        with self._posterior.workers() as workers:
            batches = (thetas[part] for part in blocks(len(thetas), 1 if is_corrected else size))
            return list(workers.map(condition, batches))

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

        They are those of `to_pytensor`; under a solver that it does not serve, they are central
        differences, good to about six digits. Dates count in days. A column of levels gets NaN, as
        does the last column, `output`, under a y of several columns. A kernel that is too rough
        for a derivative is refused.
        """
        rows, solver = self._read(X), self._marginal.solver
        if not solver.predicts_smoothly:
            raise ValueError(
                f"the {solver.name} solver's predictions move in small jumps, so they have no "
                "gradient: use predict with derivative=, or fit with another solver"
            )
        X, process = rows.X, solver.process
        columns = [k for k in range(X.shape[1]) if k not in process.level_columns]
        for k in columns:
            quantity_of(process, derivative=process.schema.names[k]).refuse_rough(
                self._thetas, X, self._ranges
            )
        differentiate = self._by_differences if self._why_no_expression else self._by_expression
        slopes = np.full((2, *X.shape), np.nan)
        slopes[..., columns] = differentiate(X, columns)
        if (is_bad := ~np.isfinite(slopes[..., columns]).all(axis=(0, 2))).any():
            raise ValueError(
                f"f is not defined on both sides of rows {listing(rows.labels[is_bad])}"
            )
        of_all = np.zeros((2, len(X), len(rows.schema.layout)))
        of_all[..., list(map(rows.schema.layout.index, rows.schema.names))] = slopes
        return Moments(*of_all)

    @standard_settings
    def to_pytensor(self, X: Any) -> Moments:
        """The mean and sd of f at each row of X, as PyTensor vectors that can be differentiated.

        So a fitted GP can stand in for a simulator inside a PyMC model. X is a tensor of shape
        (rows, columns), in the units of the training data, which must be plain numbers. Under a y
        of several columns, the rows repeat for each output in turn. It serves a `LinearModel` and
        the dense solver, and takes as much memory again as the predictor.

        Examples
        --------
        >>> import pymc as pm
        >>> with pm.Model():
        ...     place = pm.Uniform("place", 0, 3)
        ...     mean, sd = bg.Predictor(idata).to_pytensor([[place]])
        ...     seen = pm.Normal("seen", mean, pm.math.sqrt(sd**2 + 0.1**2), observed=[0.5])
        """
        if reason := self._why_no_expression:
            raise ValueError(f"there is no expression for f, because {reason}")
        schema = self._posterior.data.schema
        is_symbolic = _is_symbolic(X)
        rows = schema.tensor(pt.stacklists(X)) if is_symbolic else pt.as_tensor(self._read(X).X)
        # As constants, large arrays would be copied at each rewrite, and stop numba's caching.
        fit = Coefficients(*(pytensor.shared(each, borrow=True) for each in self._coefficients))
        return Moments(*self._graphs.at(rows, fit))

    @cached_property
    def _why_no_expression(self) -> str | None:
        if not (solver := self._marginal.solver).has_dual_form:
            return f'the fit used the {solver.name} solver: fit with solver="dense"'
        return self._why_too_large(self._conditionals[0], copies=2)

    def _why_too_large(self, some: PosteriorOfF, copies: int) -> str | None:
        each, room = copies * some.nbytes / len(some.batch), _MEMORY_SHARE * available_memory()
        if each * (count := len(self._thetas)) <= room:
            return None
        return (
            f"{count:,} draws would keep {each * count / 1e9:,.1f} GB, over half of this "
            f"machine's memory: give draws={max(int(room // each), 1)}"
        )

    @cached_property
    def _coefficients(self) -> Coefficients:
        return Coefficients.of(
            self._conditionals, self._weights, self._marginal.solver.baseline.rows
        )

    @cached_property
    def _gradients(self) -> BoundProgram:
        return self._graphs.gradients().bind(*self._coefficients)

    def _by_expression(self, X: Array, columns: list[int]) -> Array:
        X = X.copy()
        X[:, columns] += nudges(X[:, columns])
        size = _HELD_ENTRIES // (len(self._thetas) * max(self._coefficients.whitener.shape[1], 1))
        parts = [self._gradients(X[part]) for part in blocks(len(X), max(size, _LEAST_BLOCK))]
        return np.concatenate(parts, axis=1)[..., columns]

    def _by_differences(self, X: Array, columns: list[int]) -> Array:
        axes = np.eye(X.shape[1])
        shifts = np.array([self._difference_steps(X, k)[:, None] * axes[k] for k in columns])
        above, below = (X + sign * shifts.reshape(-1, *X.shape) for sign in (1, -1))
        mean, sd = self._moments(np.vstack([X, *above, *below]))
        # The variance is smooth even where the sd has a corner, at a row without noise.
        ends = np.array([mean, sd**2])[:, len(X) :].reshape(2, 2, len(columns), len(X))
        slopes, sd = (ends[:, 0] - ends[:, 1]) / (above - below).sum(axis=2), sd[: len(X)]
        slopes[1] /= np.where(sd > 0, 2 * sd, np.inf)
        return slopes.mT

    def _read(self, X: Any) -> Data:
        data = self._posterior.data
        rows = on_same_map(self._posterior.process, data, data.schema.read(X, complete=True))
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


def _is_symbolic(X: Any) -> bool:
    """Whether this is a tensor, or lists that hold one."""
    is_list = isinstance(X, list | tuple)
    return any(map(_is_symbolic, X)) if is_list else isinstance(X, pt.TensorVariable)


def _rebuilt(idata: xr.DataTree, draws: int) -> Predictor:
    return Predictor(idata, draws=draws)
