"""Leave-one-out residuals of the data, beside those of data sets that the model made.

A GP's leave-one-out residuals are correlated even when the model is right, so no textbook null
distribution applies. Every statistic is therefore computed for the replicates too, at the same
hyperparameters, and the data are ranked among them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import eval_legendre

from bayesgp.checks.findings import Finding
from bayesgp.common import Array, Seed
from bayesgp.data import Data
from bayesgp.solvers import draw_prior, make_solver
from bayesgp.trace import Fit, pointwise_rows
from bayesgp.workers import Workers

#: Four checks use residuals, so chance alone fails a right model at most 6% of the time.
LEVEL = 0.015
_SETTINGS = 10
_REPLICATES = 200
_DEGREES = 4


@dataclass(frozen=True)
class Residuals:
    """Arrays are (setting of theta, data set, row); data set 0 is the observed one."""

    data: Data
    is_linear: bool
    #: Each value less its prediction from the other rows, in predictive sds.
    z: Array
    #: Those predictions.
    fitted: Array

    @classmethod
    def of(cls, fit: Fit, seed: Seed, workers: Workers) -> "Residuals":
        # Given theta, a subset of the rows is itself a data set from the model.
        rows = pointwise_rows(len(fit.data.y))
        data = Data(fit.data.schema, fit.data.X[rows], fit.data.labels[rows], fit.data.y[rows])
        solver = make_solver(fit.solver_name, fit.process, data.X, data.y)
        thetas, streams = fit.spaced(_SETTINGS), np.random.default_rng(seed).spawn(_SETTINGS)
        z, fitted = np.empty((2, _SETTINGS, 1 + _REPLICATES, len(rows)))

        def fill(k: int) -> None:
            conditional = solver.condition(thetas[[k]])
            f, _ = draw_prior(fit.process, thetas[k], data.X, _REPLICATES, streams[k])
            Y = np.vstack([data.y, streams[k].normal(f, np.sqrt(conditional.noise_variance))])
            errors, sd = conditional.left_out_errors(Y)
            z[k], fitted[k] = errors / sd, Y - errors

        list(workers.map(fill, range(_SETTINGS)))
        return cls(data, fit.process.kernel is None, z, fitted)

    @property
    def observed(self) -> Array:
        return self.z[:, 0].mean(axis=0)

    @property
    def covariate_count(self) -> int:
        """The inputs, and then the fitted value."""
        return self.data.X.shape[1] + 1

    def covariate(self, k: int) -> Array:
        """Each data set has its own fitted values: they depend on y, as its residuals do."""
        return self.data.X[None, None, :, k] if k < self.data.X.shape[1] else self.fitted

    def observed_covariate(self, k: int) -> Array:
        return self.covariate(k)[:, 0].mean(axis=0)

    def covariate_name(self, k: int) -> str:
        return [*map(repr, self.data.schema.names), "the fitted value"][k]


class Test(NamedTuple):
    p_value: float
    #: Which of several statistics looked worst for the data.
    worst: int = 0

    @classmethod
    def of(cls, *statistics: Array) -> "Test":
        """Rank the data by the largest of these (setting, data set) arrays; large is bad."""
        largest = np.max(statistics, axis=0)
        exceeding = (largest[:, 1:] >= largest[:, :1]).sum()
        worst = np.argmax([statistic[:, 0].mean() for statistic in statistics])
        return cls(float((1 + exceeding) / (1 + largest[:, 1:].size)), int(worst))

    @property
    def fails(self) -> bool:
        return self.p_value < LEVEL

    def finding(self, evidence: str, remedy: str) -> Finding:
        shown = "p < 0.002" if self.p_value < 0.002 else f"p = {self.p_value:.2g}"
        if self.fails:
            return Finding("fail", f"{evidence} ({shown}).", remedy, self.p_value)
        return Finding("ok", f"{evidence} ({shown}).", p_value=self.p_value)


def relative(power: Array) -> Array:
    """As a multiple of its mean over the data sets. The data count too, to stay exchangeable."""
    return power / np.maximum(power.mean(axis=1, keepdims=True), np.finfo(float).tiny)


def centred_ranks(values: Array) -> Array:
    """Ranks along the last axis, spread over (−1, 1). Ties share one."""
    from scipy.stats import rankdata

    return (2 * rankdata(values, axis=-1) - 1) / values.shape[-1] - 1


def smooth_trend(values: Array, covariate: Array) -> Array:
    """Neyman's smooth test: how far `values` follow a low polynomial in the covariate's rank."""
    ranks, total, scores = centred_ranks(covariate), np.zeros(()), []
    for degree in range(1, _DEGREES + 1):
        shape = eval_legendre(degree, ranks)
        shape = (shape - shape.mean(axis=-1, keepdims=True)).round(12)  # a constant becomes 0
        total = total + relative(np.vecdot(values, shape) ** 2)
        scores.append((total - degree) / np.sqrt(2 * degree))
    return np.max(scores, axis=0)
