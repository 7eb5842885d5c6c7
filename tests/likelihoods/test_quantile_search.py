"""The search for quantiles, against SciPy's own inverses."""

import numpy as np
import pytest
from scipy import stats

from bayesgp.likelihoods.quantile_search import search_quantile

SIZES = np.geomspace(0.01, 1e4, 25)
FAMILIES = {
    "skewed": lambda size: stats.gamma(0.2, scale=size),
    "heavy tails": lambda size: stats.t(2, loc=size),
    "narrow": lambda size: stats.norm(size, 1e-3),
    "counts": lambda size: stats.nbinom(3, 3 / (3 + size)),
}


def search(family, probability, start, step):
    """The quantiles, and how many evaluations each took on average."""
    evaluations, one = [], family(1.0)

    def cdf(y, rows):
        evaluations.append(len(rows))
        return family(SIZES[rows]).cdf(y)

    is_whole = isinstance(one.dist, stats.rv_discrete)
    found = search_quantile(cdf, probability, start, step, one.support()[0], is_whole)
    return found, sum(evaluations) / len(SIZES)


@pytest.mark.parametrize("probability", [0.01, 0.5, 0.945])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_finds_each_quantile_from_far_off(name, probability):
    found, _ = search(FAMILIES[name], probability, *np.ones((2, len(SIZES))))
    exact = FAMILIES[name](SIZES)
    np.testing.assert_allclose(exact.cdf(found), exact.cdf(exact.ppf(probability)), atol=1e-5)


def test_a_fair_guess_needs_few_evaluations():
    guess = 1.2 * stats.gamma.ppf(0.945, 2, scale=SIZES)
    assert search(lambda size: stats.gamma(2, scale=size), 0.945, guess, SIZES / 7)[1] <= 6
