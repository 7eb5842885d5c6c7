"""How good forecasts were: their errors, their CRPS and their coverage, beside the naive ones'."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.forecasting.splits import Split
from bayesgp.likelihoods.predictive import Mixture

#: The CRPS is an integral over the quantiles. These Gauss–Legendre nodes give it to about 0.2%.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
PROBABILITIES = (_NODES + 1) / 2


class Quantiles:
    """A forecast of some rows: its median and its interval, which exist where means do not."""

    def __init__(self, mixture: Mixture, ci_prob: float) -> None:
        self._mixture, wanted = mixture, [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2]
        self.median, self.lower, self.upper = map(mixture.quantile, wanted)

    @cached_property
    def grid(self) -> Array:
        """The quantiles, with one row for each of `PROBABILITIES`."""
        return np.array(list(map(self._mixture.quantile, PROBABILITIES)))

    def crps(self, y: Array) -> Array:
        """The continuous ranked probability score of each y: twice its mean pinball loss.

        `y` has the rows on its last axis, and the result has its shape.
        """
        errors = y[..., None, :] - self.grid
        return _WEIGHTS @ ((PROBABILITIES[:, None] - (errors < 0)) * errors)

    def covers(self, y: Array) -> Array:
        """Whether each y lies in its interval."""
        return (self.lower <= y) & (y <= self.upper)


class Trial(NamedTuple):
    """The model's forecast of one split's future."""

    split: Split
    quantiles: Quantiles

    @property
    def actual(self) -> Array:
        """What was measured."""
        return self.split.series.data.y[self.split.future]


def score_table(trials: Sequence[Trial], ci_prob: float, with_crps: bool = True) -> pd.DataFrame:
    """The rows `model` and `naive`, with each score averaged over all the held-out rows.

    With several outputs, the index has a second level for those.
    """
    actual, last = [trial.actual for trial in trials], trials[-1].split
    outputs = np.concatenate([trial.split.output_of(trial.split.future) for trial in trials])

    def scores(forecasts: list[Quantiles]) -> pd.DataFrame:
        pairs = list(zip(forecasts, actual, strict=True))
        errors = [np.abs(y - forecast.median) for forecast, y in pairs]
        by_row = {
            "mae": errors,
            "mase": [each / trial.split.scale for each, trial in zip(errors, trials, strict=True)],
            "crps": [forecast.crps(y) for forecast, y in pairs if with_crps],
            "coverage": [forecast.covers(y) for forecast, y in pairs],
        }
        columns = {name: np.concatenate(values) for name, values in by_row.items() if values}
        return (
            pd.DataFrame(columns, dtype=float)
            .groupby(outputs)
            .agg(lambda own: own.mean(skipna=False))
        )

    naive = [Quantiles(Mixture(np.ones(1), trial.split.naive), ci_prob) for trial in trials]
    rows = {"model": scores([trial.quantiles for trial in trials]), "naive": scores(naive)}
    table = pd.concat(rows, names=[None, "output"])
    if last.outputs.factor:
        names = last.outputs.factor.labels(last.series.data.schema)
        table = table.rename(dict(enumerate(names)), level="output")
    else:
        table = table.droplevel("output")
    origins = [trial.split.origin for trial in trials]
    table.attrs = {"ci_prob": ci_prob, "origins": origins, "naive_lag": last.lag}
    return table
