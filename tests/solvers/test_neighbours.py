"""Vecchia's approximation with few neighbours, against brute force."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.solvers.vecchia.neighbours import Metric, Neighbours, max_min_order
from tests import reference
from tests.helpers import sized, value_and_gradient

rng = np.random.default_rng(0)
X = rng.uniform(size=(700, 2))
THETA = np.array([[1.0, 0.3, 0.6, 0.1]])
KERNEL = sk.Matern([0.3, 0.6], nu=0.5)
Y = rng.multivariate_normal(np.zeros(700), KERNEL(X) + 0.01 * np.eye(700), method="cholesky")


def marginal(**settings):
    model = bg.GP(X, Y, bg.Matern12(), mean=0, solver="vecchia")
    return sized(model, THETA, **settings)


def test_each_point_is_nearly_the_farthest_from_those_before():
    distances = cdist(*[X[max_min_order(X)]] * 2)
    from_earlier = np.minimum.accumulate(distances, axis=0)[:-1]
    ratios = np.diag(from_earlier, 1) / from_earlier.max(axis=1)
    assert np.median(ratios) > 0.7  # a random order gives about 0.3


@pytest.mark.parametrize("points", [np.tile(X[:40], (30, 1)), np.zeros((50, 1)), X[:1], X**40])
def test_the_order_holds_every_row_once(points):
    assert sorted(max_min_order(points)) == list(range(len(points)))


def test_neighbours_are_the_nearest_earlier_rows():
    search = Neighbours(Metric([0, 1], [1.0, 2.0], []), X)
    found, distances = search.earlier(6), cdist(X / [1, 2], X / [1, 2])
    for place, row in enumerate(search.order):
        earlier = search.order[:place]
        assert set(found[row]) - {-1} == set(earlier[np.argsort(distances[row, earlier])[:6]])


def test_neighbours_come_from_a_rows_own_level_and_from_others():
    rows = np.column_stack([X[:, 0], np.arange(700) % 50])
    search = Neighbours(Metric([0], [1.0], [1]), rows)
    last = search.order[-50:]
    own = rows[search.earlier(10)[last], 1] == rows[last, 1:]
    assert set(own.sum(axis=1)) <= {5, 6, 7}


def test_the_metric_follows_the_lengthscales():
    first, second = marginal().solver.settings["spacings"]
    assert second / first == pytest.approx(2, rel=0.01)


def test_the_likelihood_is_the_product_of_the_conditionals():
    ours = marginal(neighbours=5)

    def expected(a, first, second, noise):
        K = a**2 * sk.Matern([first, second], nu=0.5)(X)
        total = 0.0
        for members in np.vstack(ours.solver._members):
            *given, row = rows = members[members >= 0]
            [mean], [[variance]] = reference.conditional(K[np.ix_(rows, rows)], noise**2, Y[given])
            total += stats.norm.logpdf(Y[row], mean, np.sqrt(variance + noise**2))
        return total

    value, gradient = value_and_gradient(ours, THETA[0])
    step = 1e-6 * np.array([1, -2, 3, 1])
    assert value == pytest.approx(expected(*THETA[0]), rel=1e-10)
    difference = expected(*THETA[0] + step) - expected(*THETA[0] - step)
    assert 2 * gradient @ step == pytest.approx(difference, rel=1e-5)


def test_many_joint_draws_have_nearly_the_exact_covariance():
    new, count = np.random.default_rng(1).uniform(0.5, 1.3, (300, 2)), 20_000
    draws = marginal().condition(THETA).draw(new, count, np.random.default_rng(0))
    _, cov = reference.conditional(KERNEL(np.vstack([X, new])), 0.01, Y)
    sd = np.sqrt(np.diag(cov))
    # 45,000 entries, so five standard errors.
    assert np.abs((np.cov(draws.T) - cov) / np.outer(sd, sd)).max() < 5 * np.sqrt(2 / count)


def test_prior_draws_at_many_rows_have_nearly_the_kernels_covariance():
    new, count = np.random.default_rng(1).uniform(size=(2_100, 2)), 4_000
    draws = marginal().solver.draw_prior(THETA[0], new, count, np.random.default_rng(0))[:, ::20]
    assert np.abs(draws.T @ draws / count - KERNEL(new[::20])).max() < 5 * np.sqrt(2 / count)
