"""Checks on counts and classes: too much scatter, too many zeros, and honest probabilities."""

from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import Residuals, Test
from bayesgp.checks.row_scatter import RowScatter
from bayesgp.likelihoods.amounts import Beta, Gamma, Tweedie
from bayesgp.likelihoods.ordinal import Ordinal
from bayesgp.likelihoods.standard import Binomial, NegativeBinomial, Poisson

#: Probabilities this close count as alike. A row's own class pushes its leave-one-out probability
#: the other way by a little, so sharp bins would find fault with a model that has no signal.
_BANDWIDTH = 0.12
_CENTRES = np.linspace(0, 1, 11)


class Tally(NamedTuple):
    """A statistic, as (setting, data set). The data come first, and then their replicates."""

    values: Array
    label: str


def overdispersion(residuals: Residuals, hidden: RowScatter) -> tuple[Finding, Tally]:
    """The finding on whether the counts scatter too much: about f, or by way of f."""
    variances = np.mean(residuals.z**2, axis=-1)
    test = Test(min(2 * min(Test.of(variances).p_value, hidden.p_value), 1.0))
    evidence = (
        f"The residuals' variance is {variances[:, 0].mean():.2f}, against "
        f"{variances[:, 1:].mean():.2f} expected"
    )
    if Test(2 * hidden.p_value).fails:
        evidence += (
            f". But scatter from row to row adds {hidden.gain:,.0f} to the log evidence, and f may "
            "be wiggling to imitate it"
        )
    remedy = f"The counts scatter more than the likelihood allows. {more_scatter(residuals)}"
    return test.finding(evidence, remedy), Tally(variances, "variance of the residuals")


def more_scatter(residuals: Residuals) -> str:
    """A sentence that says how to allow for more scatter than this likelihood does."""
    by_row = "add a bg.Group of a column that is different in every row"
    match residuals.formula:
        case Poisson():
            return "Use likelihood=bg.NegativeBinomial(), with the same exposure."
        case NegativeBinomial():
            return f"Let the dispersion be estimated if you fixed it, or {by_row}."
        case Binomial():
            return f"The trials of a row may not be independent: {by_row}."
        case Gamma():
            return (
                f'Try transform="log" with no likelihood, whose upper tail is heavier, or {by_row}.'
            )
        case Beta():
            return f'Try transform="logit" with no likelihood, which takes any noise, or {by_row}.'
        case Tweedie():
            return f"Let the power and the dispersion be estimated if you fixed them, or {by_row}."
        case Ordinal():
            return "Try the other link, or add an input that marks the rows that stray."
    return f"Use a likelihood with heavier tails, or {by_row}."


def excess_zeros(residuals: Residuals, rng: np.random.Generator) -> tuple[Finding, Tally]:
    """The finding on whether there are more zeros than the other rows lead one to expect."""
    zeros = _with_replicates(residuals, rng).sum(axis=-1)
    evidence = f"y is 0 in {zeros[0, 0]:,} rows, against {zeros[:, 1:].mean():,.1f} expected"
    first = (
        "Try likelihood=bg.NegativeBinomial(). " if isinstance(residuals.formula, Poisson) else ""
    )
    remedy = (
        f"{first}If some rows could never have been above 0, leave them out, or add an input that "
        "marks them; or model whether y is 0 with bg.Bernoulli(), and the other rows apart."
    )
    return Test.of(zeros).finding(evidence, remedy), Tally(zeros, "number of zeros")


def _with_replicates(residuals: Residuals, rng: np.random.Generator) -> Array:
    """Whether each y is 0, in the data and in independent draws of each row's prediction."""
    is_zero = rng.random(residuals.z.shape) < residuals.chances_of_zero[:, None]
    is_zero[:, 0] = residuals.y == 0
    return is_zero


class Reliability(NamedTuple):
    """The share of the second class among rows of like probability, in the data and replicates."""

    probabilities: Array
    #: Of shape (setting, data set, probability).
    shares: Array


def class_calibration(
    residuals: Residuals, rng: np.random.Generator
) -> tuple[Finding, Reliability]:
    """The finding on whether rows that are given a probability have that class so often."""
    chances, outcomes = 1 - residuals.chances_of_zero, ~_with_replicates(residuals, rng)
    nearness = np.exp(-0.5 * ((chances[..., None] - _CENTRES) / _BANDWIDTH) ** 2)
    surplus = (outcomes - chances[:, None]) @ nearness
    # The 1 keeps a few rows, far from a centre or all but certain, from counting as many.
    scores = surplus**2 / (1 + np.vecmat(chances * (1 - chances), nearness**2))[:, None]
    counts = nearness.sum(axis=1)
    predicted = (np.vecmat(chances, nearness) / counts).mean(axis=0)
    shares = predicted + surplus / counts[:, None]
    worst, is_seen = scores[:, 0].mean(axis=0).argmax(), counts.mean(axis=0) > 1
    right = np.mean((chances.mean(axis=0) > 0.5) == residuals.y)
    evidence = (
        f"Left out, {right:.0%} of the rows get their own class. Those given about "
        f"{predicted[worst]:.0%} for {residuals.process.schema.outcome} have it "
        f"{shares[:, 0, worst].mean():.0%} of the time, which is the worst match"
    )
    remedy = (
        "The probabilities cannot be taken at their word. Let fixed hyperparameters be estimated, "
        "give f more freedom, or try the other link."
    )
    finding = Test.of(scores.sum(axis=-1)).finding(evidence, remedy)
    return finding, Reliability(predicted[is_seen], shares[..., is_seen])
