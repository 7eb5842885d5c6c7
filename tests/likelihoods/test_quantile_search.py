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


def search(family, probability):
    one, (start, step) = family(1.0), np.ones((2, len(SIZES)))
    lowest, is_whole = one.support()[0], isinstance(one.dist, stats.rv_discrete)
    return search_quantile(
        lambda y, rows: family(SIZES[rows]).cdf(y), probability, start, step, lowest, is_whole
    )


@pytest.mark.parametrize("probability", [0.01, 0.5, 0.945])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_finds_each_quantile_from_far_off(name, probability):
    found, exact = search(FAMILIES[name], probability), FAMILIES[name](SIZES)
    np.testing.assert_allclose(exact.cdf(found), exact.cdf(exact.ppf(probability)), atol=1e-5)


def test_a_quantile_that_is_all_but_zero_gives_no_warning():
    found = search(lambda size: stats.gamma(0.01, scale=size), 0.055)
    np.testing.assert_allclose(found, stats.gamma.ppf(0.055, 0.01, scale=SIZES), atol=1e-30)
