"""Every solver against dense NumPy. A new solver joins by adding its cases."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytest
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.solvers import covariance
from tests import reference

FREE = pm.HalfNormal.dist(1)


class Case(NamedTuple):
    X: np.ndarray
    build: object
    #: The covariance of f, including the mean's, at theta without its last entry, the noise.
    covariance: object
    theta: list


rng = np.random.default_rng(0)
SCATTERED = np.vstack([rng.normal(size=(140, 2))] * 2)[:150]  # ten rows repeat
GRID = np.delete(np.arange(80.0), [7, 30])[:, None] / 8
SIGMA = np.array([[2.0, 0.6], [0.6, 0.5]])


def matern(nu):
    def correlation(X, scales):
        with np.errstate(all="ignore"):  # at a large order, scikit-learn overflows where r = 0
            return np.nan_to_num(sk.Matern(scales, nu=nu)(X), nan=1.0)

    return Case(
        SCATTERED[100:] if nu % 1 != 0.5 else SCATTERED,
        lambda X, y: bg.GP(X, y, bg.Matern(nu=nu), mean="linear", mean_scale=2),
        lambda X, a, *scales: a**2 * correlation(X, scales) + 4 * (1 + X @ X.T),
        [1.3, 0.8, 1.9, 0.4],
    )


CASES = {
    "dense, Matérn 1/2": matern(0.5),
    "dense, Matérn 5/2": matern(2.5),
    "dense, Bessel": matern(0.8),
    "dense, large order": matern(31),
    "dense, on a grid": Case(
        GRID,
        lambda X, y: bg.GP(X, y, bg.RQ() * bg.Periodic(period=FREE) + bg.Constant(), mean=0),
        lambda X, a, scale, alpha, shape, period, level: (
            a**2 * sk.RationalQuadratic(scale, alpha) * sk.ExpSineSquared(shape, period) + level**2
        )(X),
        [1.2, 3.0, 0.7, 0.9, 2.2, 0.5, 0.3],
    ),
    "dense, features": Case(
        SCATTERED,
        lambda X, y: bg.GP(X, y, bg.Features(weight_cov=SIGMA, amplitude=FREE), mean_scale=1),
        lambda X, a: a**2 * X @ SIGMA @ X.T + 1,
        [0.7, 0.4],
    ),
    "weight space": Case(
        SCATTERED,
        lambda X, y: bg.LinearModel(X, y, weight_cov=SIGMA, weight_scale=FREE, intercept=False),
        lambda X, a: a**2 * X @ SIGMA @ X.T,
        [0.7, 0.4],
    ),
}


class Setting:
    def __init__(self, case):
        self.case, self.X = case, case.X
        self.y = np.sin(case.X).sum(axis=1) + 0.3 * np.random.default_rng(1).normal(
            size=len(case.X)
        )
        self.solver = case.build(case.X, self.y)._solver
        self.thetas = np.outer([1, 1.3, 0.8], case.theta)
        self.new = np.vstack([case.X[:2], case.X[:3] + 0.37, case.X[:1] + 30])

    def log_marginal(self, theta):
        K = self.case.covariance(self.X, *theta[:-1]) + theta[-1] ** 2 * np.eye(len(self.y))
        return reference.log_marginal(K, self.y)

    def conditional(self, theta, X, y, new):
        joint = self.case.covariance(np.vstack([X, new]), *theta[:-1])
        return reference.conditional(joint, theta[-1] ** 2, y)


@pytest.fixture(scope="module", params=CASES)
def setting(request):
    return Setting(CASES[request.param])


def test_log_marginal_likelihood(setting):
    expected = [setting.log_marginal(theta) for theta in setting.thetas]
    np.testing.assert_allclose(setting.solver.log_likelihood(setting.thetas), expected, rtol=1e-10)


def test_gradient_matches_finite_differences(setting):
    theta = setting.thetas[0]
    value, slope = setting.solver.value_and_gradient(theta)
    expected = [
        (setting.log_marginal(theta + step) - setting.log_marginal(theta - step)) / 2e-5
        for step in 1e-5 * np.eye(len(theta))
    ]
    assert value == pytest.approx(setting.log_marginal(theta), rel=1e-10)
    np.testing.assert_allclose(slope, expected, rtol=1e-5, atol=1e-5)


def test_conditional_moments(setting):
    means, variances = setting.solver.condition(setting.thetas).moments(setting.new)
    for theta, mean, variance in zip(setting.thetas, means, variances, strict=True):
        expected, cov = setting.conditional(theta, setting.X, setting.y, setting.new)
        np.testing.assert_allclose(mean, expected, rtol=1e-8, atol=1e-9)
        np.testing.assert_allclose(variance, np.diag(cov), rtol=1e-8)


def test_leave_one_out_equals_really_leaving_each_row_out(setting):
    rows = np.arange(0, len(setting.y), 7)
    means, variances = setting.solver.condition(setting.thetas).leave_one_out(rows)
    for k, row in enumerate(rows):
        others = np.delete(setting.X, row, axis=0), np.delete(setting.y, row)
        [mean], [[variance]] = setting.conditional(setting.thetas[1], *others, setting.X[[row]])
        assert (means[1, k], variances[1, k]) == pytest.approx((mean, variance), rel=1e-7)


def test_left_out_errors_of_other_data_sets(setting):
    theta, Y = setting.thetas[0], np.random.default_rng(0).normal(size=(2, len(setting.y)))
    errors, sd = setting.solver.condition(theta[None]).left_out_errors(Y)
    for row in (0, 17):
        others = np.delete(setting.X, row, axis=0), np.delete(Y[1], row)
        [mean], [[variance]] = setting.conditional(theta, *others, setting.X[[row]])
        expected = Y[1, row] - mean, np.sqrt(variance + theta[-1] ** 2)
        assert (errors[1, row], sd[row]) == pytest.approx(expected, rel=1e-7)


def test_joint_draws(setting):
    count, theta = 20_000, setting.thetas[0]
    draws = setting.solver.condition(theta[None]).draw(setting.new, count, np.random.default_rng(0))
    mean, cov = setting.conditional(theta, setting.X, setting.y, setting.new)
    sd = np.sqrt(np.diag(cov))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / np.sqrt(count)
    assert np.abs((np.cov(draws.T) - cov) / np.outer(sd, sd)).max() < 4.5 * np.sqrt(2 / count)


def test_an_impossible_setting_spoils_only_itself(setting):
    thetas = setting.thetas.copy()
    thetas[1, 0] = np.inf
    found = setting.solver.log_likelihood(thetas)
    assert found[1] == -np.inf
    assert found[2] == pytest.approx(setting.log_marginal(thetas[2]))


def test_recomputed_differences_give_the_same_gradient(monkeypatch):
    kept = Setting(CASES["dense, Matérn 5/2"])
    expected = kept.solver.value_and_gradient(kept.thetas[0])[1]
    monkeypatch.setattr(covariance, "_KEPT_BYTES", 0)
    monkeypatch.setattr(covariance, "_BLOCK_ENTRIES", 500)
    recomputed = Setting(CASES["dense, Matérn 5/2"]).solver.value_and_gradient(kept.thetas[0])[1]
    np.testing.assert_allclose(recomputed, expected, rtol=1e-10)
