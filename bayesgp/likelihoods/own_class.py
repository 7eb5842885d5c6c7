"""Tries a user's likelihood at a few rows: for slips now, and for any change later."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.storable import Storable
from bayesgp.likelihoods.entries import Entries
from bayesgp.likelihoods.formula import Likelihood
from bayesgp.likelihoods.transforms import Link
from bayesgp.parameters.signature import further_arguments, with_arguments
from bayesgp.parameters.users_code import why_unlike_numpy

_ROWS = 12
#: A density and the slope of its distribution function agree to this share.
_AGREEMENT = 0.01
#: Draws are compared with that function this many times, and may miss by so many standard errors.
_DRAWS, _MOST_ERRORS = 400, 7


@dataclass(frozen=True, eq=False)
class Sample(Storable):
    """`log_density` at a few rows, each with three values of f. A trace holds no code, but this."""

    y: Array
    f: Array
    arguments: dict[str, Array]
    values: Array

    @classmethod
    def of(cls, entries: Entries, y: Array, mean: Array, variance: Array) -> Self:
        """At rows that span y's range, and that of each argument, about these moments of f."""
        ends = [
            pick(each) for each in entries.arguments.values() for pick in (np.argmin, np.argmax)
        ]
        rows = np.union1d(np.argsort(y)[evenly_spaced(len(y), _ROWS)], [y.argmax(), *ends])
        f = mean[rows] + np.sqrt(variance[rows]) * np.array([[-0.5], [0.0], [0.5]])
        arguments = {name: values[rows] for name, values in entries.arguments.items()}
        return cls(y[rows], f, arguments, np.array(entries.evaluate("log_density", y, f, rows)))

    def evaluate(self, formula: Likelihood, method: str) -> Array:
        """What this method of the formula gives here, now."""
        return Entries(formula, self.arguments).evaluate(method, self.y, self.f)

    def verify(self, formula: Likelihood) -> None:
        """Raise an error unless the class gives the same values now."""
        if not np.allclose(self.evaluate(formula, "log_density"), self.values, 1e-8, 1e-12, True):
            raise ValueError(
                f"your class {type(formula).__name__} gives other values now than when this model "
                "was built: restore its definition, or create the likelihood anew and fit again"
            )


def refuse_slips(formula: Likelihood, sample: Sample, link: Link, free: tuple[str, ...]) -> None:
    """Raise an error if PyTensor misreads a method, or if one cannot be what its name says."""
    title, entries = type(formula).__name__, Entries(formula, sample.arguments)
    for method in filter(formula.defines, ("log_density", "log_cdf")):
        values = sample.evaluate(formula, method)
        plain = with_arguments(getattr(formula, method), sample.arguments)
        if reason := why_unlike_numpy(plain, [sample.y, sample.f], values):
            raise ValueError(f"{title}.{method} {reason}")
        part = entries.evaluate(method, sample.y, sample.f[:1, :1], slice(1))
        if not np.allclose(part, values[:1, :1], equal_nan=True):
            raise ValueError(
                f"{title}.{method} must treat each entry by itself, with no sum or mean"
            )
        if (method == "log_cdf" or formula.discrete) and (values > 1e-6).any():
            raise ValueError(f"{title}.{method} is the log of a probability, and yet it is above 0")
    if formula.defines("log_cdf"):
        _refuse_disagreement(formula, sample)
    if (np.diff(link.inverse(np.sort(sample.f, axis=None))) < 0).any():
        raise ValueError(
            f"{title}.inverse_link must rise with f: write the formulas in terms of −f"
        )
    variance = (sample.f[2] - sample.f[0]) ** 2
    if free and not np.isfinite(entries.slopes(sample.y, sample.f[1], variance, free)).all():
        raise ValueError(
            f"{title}.log_density has no finite gradient in its hyperparameters. The usual cause "
            "is a log, a root or a power of 0, even in the branch of pt.where that is not taken"
        )


def _refuse_disagreement(formula: Likelihood, sample: Sample) -> None:
    """Raise an error unless `log_density` and `draw` describe the distribution of `log_cdf`."""
    title, y, f = type(formula).__name__, sample.y, sample.f
    entries = Entries(formula, sample.arguments)
    step = (
        1.0
        if formula.discrete
        else 1e-5 * np.fmin(np.where(y, np.abs(y), np.inf), np.ptp(y) or 1.0)
    )
    with np.errstate(all="ignore"):
        below, before = (np.exp(entries.evaluate("log_cdf", at, f)) for at in (y, y - step))
    jump, density = below - np.nan_to_num(before), np.exp(sample.values)
    # A censored row has the mass of a tail, and a value such as an exact 0 that of a jump.
    readings = [jump / step, jump, below, 1 - below, 1 - before]
    is_clear = (below > 1e-6) & (below < 1 - 1e-6)
    agrees = np.any([np.isclose(density, each, _AGREEMENT, 0) for each in readings], axis=0)
    # Row data that only the density takes, such as an interval's width, may change what it means.
    own = set(sample.arguments) - set(with_arguments(formula.log_cdf, sample.arguments).keywords)
    defaults = further_arguments(formula.log_density, skip=2)
    for name in own & set(formula.row_data):
        is_clear &= sample.arguments[name] == defaults[name]
    if (is_clear & ~agrees).sum() > is_clear.sum() / 2:
        raise ValueError(
            f"{title}.log_density and log_cdf describe different distributions: the density must "
            f"be the {'step' if formula.discrete else 'slope'} of exp(log_cdf) in y, with every "
            "constant"
        )
    if formula.defines("draw"):
        shape = (_DRAWS, *f.shape)
        arguments = {name: np.broadcast_to(each, shape) for name, each in sample.arguments.items()}
        rng = np.random.default_rng(0)
        draws = with_arguments(formula.draw, arguments)(np.broadcast_to(f, shape).copy(), rng)
        if np.shape(draws) == shape:
            errors = np.sqrt((below * (1 - below) + 1 / _DRAWS) / _DRAWS)
            if (np.abs(np.mean(draws <= y, axis=0) - below) > _MOST_ERRORS * errors).any():
                raise ValueError(f"{title}.draw and log_cdf describe different distributions")
