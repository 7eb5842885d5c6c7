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
    #: The covariance of f, including the mean's, at theta without the noise's entries.
    covariance: object
    theta: list
    #: The noise's variance in each row, from X and its entries, which end theta.
    noise: object = lambda X, sd: np.full(len(X), sd**2)
    noise_entries: int = 1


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
CASES["dense, free order"] = Case(
    SCATTERED[100:],
    lambda X, y: bg.GP(X, y, bg.Matern(), mean=0),
    lambda X, a, first, second, nu: a**2 * sk.Matern([first, second], nu=nu)(X),
    [1.3, 0.8, 1.9, 1.2, 0.4],
)


def varying(X, level, variation, *weights):
    u = (X[:, 1] - X[:, 1].min()) / np.ptp(X[:, 1])
    return (level * np.exp(np.sqrt(2) * np.cos(np.pi * np.outer(u, range(1, 13))) @ weights)) ** 2


FEW, BARS = SCATTERED[:30], np.linspace(0.1, 0.6, 30)
NOISES = {
    "error bars": (bg.KnownNoise(BARS), [], lambda X: BARS**2),
    "error bars and more": (bg.KnownNoise(BARS, None), [0.3], lambda X, more: BARS**2 + more**2),
    "Student-t": (bg.StudentTNoise(), [0.3, 4, *BARS], lambda X, s, df, *w: s**2 / np.array(w)),
    "varying": (bg.VaryingNoise(on=1), [0.3, 0.5, *rng.normal(0, 0.2, 12)], varying),
}
for name, (noise, entries, variance) in NOISES.items():
    CASES[f"dense, {name}"] = Case(
        FEW,
        lambda X, y, noise=noise: bg.GP(X, y, bg.SE(lengthscale=1), mean_scale=1, noise=noise),
        lambda X, a: a**2 * sk.RBF(1)(X) + 1,
        [1.3, *entries],
        variance,
        len(entries),
    )
    CASES[f"weight space, {name}"] = CASES[f"dense, {name}"]._replace(
        build=lambda X, y, noise=noise: bg.LinearModel(
            X, y, weight_cov=SIGMA, weight_scale=FREE, intercept=False, noise=noise
        ),
        covariance=lambda X, a: a**2 * X @ SIGMA @ X.T,
    )


class Setting:
    def __init__(self, case):
        self.case, self.X = case, case.X
        self.y = np.sin(case.X).sum(axis=1) + 0.3 * np.random.default_rng(1).normal(
            size=len(case.X)
        )
        self.solver = case.build(case.X, self.y)._solver
        self.thetas = np.outer([1, 1.3, 0.8], case.theta)
        self.new = np.vstack([case.X[:2], case.X[:3] + 0.37, case.X[:1] + 30])

    def split(self, theta):
        """The entries for the covariance of f, and the noise's variances."""
        count = len(theta) - self.case.noise_entries
        return theta[:count], self.case.noise(self.X, *theta[count:])

    def log_marginal(self, theta):
        own, noise = self.split(theta)
        return reference.log_marginal(self.case.covariance(self.X, *own) + np.diag(noise), self.y)

    def conditional(self, theta, y, new, left_out=None):
        (own, noise), kept = self.split(theta), np.arange(len(y)) != left_out
        joint = self.case.covariance(np.vstack([self.X[kept], new]), *own)
        return reference.conditional(joint, noise[kept], y[kept])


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
        expected, cov = setting.conditional(theta, setting.y, setting.new)
        np.testing.assert_allclose(mean, expected, rtol=1e-8, atol=1e-9)
        np.testing.assert_allclose(variance, np.diag(cov), rtol=1e-8)


def test_leave_one_out_equals_really_leaving_each_row_out(setting):
    rows = np.arange(0, len(setting.y), 7)
    means, variances = setting.solver.condition(setting.thetas).leave_one_out(rows)
    for k, row in enumerate(rows):
        [mean], [[variance]] = setting.conditional(
            setting.thetas[1], setting.y, setting.X[[row]], row
        )
        assert (means[1, k], variances[1, k]) == pytest.approx((mean, variance), rel=1e-7)


def test_left_out_errors_of_other_data_sets(setting):
    theta, Y = setting.thetas[0], np.random.default_rng(0).normal(size=(2, len(setting.y)))
    errors, sd = setting.solver.condition(theta[None]).left_out_errors(Y)
    for row in (0, 17):
        [mean], [[variance]] = setting.conditional(theta, Y[1], setting.X[[row]], row)
        expected = Y[1, row] - mean, np.sqrt(variance + setting.split(theta)[1][row])
        assert (errors[1, row], sd[row]) == pytest.approx(expected, rel=1e-7)


def test_joint_draws(setting):
    count, theta = 20_000, setting.thetas[0]
    draws = setting.solver.condition(theta[None]).draw(setting.new, count, np.random.default_rng(0))
    mean, cov = setting.conditional(theta, setting.y, setting.new)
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
