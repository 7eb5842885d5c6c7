"""Every solver on sites that no noise model made, with variances from 10⁻⁴ to 10⁴."""

import numpy as np
import pymc as pm
import pytest
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.likelihoods.additive import NoiseLikelihood
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.solvers.sites import Sites
from tests import own, reference
from tests.helpers import problem, sized, value_and_gradient

rng = np.random.default_rng(0)
ROWS = 40
X, NEW = rng.uniform(0, 10, (ROWS, 1)), np.array([[0.3], [5.0], [9.0]])
VALUES = np.sin(X[:, 0]) + rng.normal(0, 0.3, (2, ROWS))
VARIANCES = rng.permuted(np.tile(np.geomspace(1e-4, 1e4, ROWS), (2, 1)), axis=1)
#: The mean's height, the amplitude and the lengthscale.
THETAS = np.array([[-0.7, 1.3, 1.5], [0.4, 0.8, 2.0]])
MEAN = own.Wave(height=pm.Normal.dist()) + bg.Polynomial(1)
#: Settings at which each approximation has reached the exact answer.
LIMITS = {"weight_space": {"fineness": 2.0}, "vecchia": {"neighbours": ROWS}}


class Case:
    """A solver, made for a model's own y and noise, and the same prior in NumPy."""

    def __init__(self, name):
        self.name = name
        if name == "linear":
            self.thetas = THETAS[:, [1]]
            model = bg.LinearModel(
                X,
                VALUES[0],
                bg.Polynomial(2),
                weight_scale=pm.HalfNormal.dist(),
                intercept=False,
                noise=0.1,
            )
        else:
            self.thetas, kernel = THETAS, bg.SE() if name == "weight_space" else bg.Matern32()
            model = bg.GP(X, VALUES[0], kernel, mean=MEAN, mean_scale=0.5, noise=0.1, solver=name)
        self.solver = sized(model, self.thetas, **LIMITS.get(name, {})).solver

    def prior(self, theta, Z):
        if self.name == "linear":
            return np.zeros(len(Z)), theta[0] ** 2 * Z ** range(3) @ (Z ** range(3)).T
        kernel = sk.RBF(theta[2]) if self.name == "weight_space" else sk.Matern(theta[2], nu=1.5)
        return theta[0] * np.sin(Z[:, 0]), theta[1] ** 2 * kernel(Z) + 0.25 * (1 + Z @ Z.T)

    def log_likelihood(self, theta, values, variances):
        mean, K = self.prior(theta, X)
        L = np.linalg.cholesky(K + np.diag(variances))
        z = np.linalg.solve(L, values - mean)
        return -z @ z / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(L)).sum()

    def moments(self, k, new, kept=slice(None)):
        mean, K = self.prior(self.thetas[k], np.vstack([X[kept], new]))
        residuals = VALUES[k, kept] - mean[: -len(new)]
        shift, covariance = reference.conditional(K, VARIANCES[k, kept], residuals)
        return mean[-len(new) :] + shift, np.diag(covariance)


@pytest.fixture(
    scope="module", params=["dense", "state_space", "weight_space", "vecchia", "inducing", "linear"]
)
def case(request):
    return Case(request.param)


def test_log_likelihood_and_moments(case):
    conditional = case.solver.condition(case.thetas, Sites(VALUES, VARIANCES))
    expected = list(map(case.log_likelihood, case.thetas, VALUES, VARIANCES))
    np.testing.assert_allclose(conditional.log_likelihood, expected, rtol=1e-9)
    expected = np.stack([case.moments(k, NEW) for k in range(2)], axis=1)
    np.testing.assert_allclose(conditional.moments(NEW), expected, rtol=1e-7)


def test_leave_one_out_gives_each_sites_cavity(case):
    found = case.solver.condition(case.thetas, Sites(VALUES, VARIANCES)).leave_one_out(
        np.arange(ROWS)
    )
    mean, variance = np.hstack([case.moments(1, X[[k]], np.arange(ROWS) != k) for k in range(ROWS)])
    assert np.abs((found[0][1] - mean) / np.sqrt(variance)).max() < 1e-6
    np.testing.assert_allclose(found[1][1], variance, rtol=1e-6)


def test_gradients_in_theta_values_and_variances(case):
    theta, values, variances = case.thetas[0], VALUES[0], VARIANCES[0]
    [found] = case.solver.gradients(theta[None], Sites(values, variances))
    mean, K = case.prior(theta, X)
    inverse = np.linalg.inv(K + np.diag(variances))
    alpha = inverse @ (values - mean)
    np.testing.assert_allclose(found.values, -alpha, rtol=1e-6)
    np.testing.assert_allclose(found.variances, (alpha**2 - np.diag(inverse)) / 2, rtol=1e-6)

    def slope(step):
        """R&W eq. 5.9. Differences of the likelihood itself would be lost in its rounding."""
        (m1, K1), (m0, K0) = case.prior(theta + step, X), case.prior(theta - step, X)
        return alpha @ (m1 - m0) + ((np.outer(alpha, alpha) - inverse) * (K1 - K0)).sum() / 2

    expected = [slope(step) / 2e-3 for step in 1e-3 * np.eye(len(theta))]
    np.testing.assert_allclose(found.theta, expected, rtol=1e-4, atol=1e-4)


def test_other_values_with_one_variance_do_not_get_the_fixed_sums(case):
    [found] = case.solver.gradients(case.thetas[:1], Sites(VALUES[1], np.array([[0.3]])))
    at, above, below = (
        case.log_likelihood(case.thetas[0], VALUES[1], np.full(ROWS, 0.3 + h))
        for h in (0, 1e-5, -1e-5)
    )
    assert found.log_likelihood == pytest.approx(at, rel=1e-9)
    assert found.variances == pytest.approx([(above - below) / 2e-5], rel=1e-5)


@pytest.mark.parametrize("bad", [-1e-3, np.nan, np.inf])
def test_a_variance_that_is_none_gives_no_likelihood(case, bad):
    variances = VARIANCES.copy()
    variances[0, 3] = bad
    first, second = case.solver.condition(case.thetas, Sites(VALUES, variances)).log_likelihood
    assert first == -np.inf and np.isfinite(second)


def test_newtons_method_on_sites_finds_the_mode_for_counts(case):
    """What a likelihood that is not Gaussian needs: sites that change while θ stays (R&W 3.4)."""
    counts, f = np.random.default_rng(1).poisson(np.exp(1 + np.sin(X[:, 0]))), np.ones(ROWS)
    for _ in range(12):
        sites = Sites(f + counts * np.exp(-f) - 1, np.exp(-f))
        [f], _ = case.solver.condition(case.thetas[:1], sites).moments(X)
    mean, K = case.prior(case.thetas[0], X)
    np.testing.assert_allclose(f, mean + K @ (counts - np.exp(f)), atol=1e-5)  # R&W eq. 3.17


def test_a_likelihood_adds_its_normaliser_to_what_the_solver_finds(case):
    class LogNormal(NoiseLikelihood):
        """log y has Gaussian noise, so the density of y gains the Jacobian 1/y."""

        def sites(self, thetas, solver):
            return Sites(np.log(self.data.y), VARIANCES[0], -np.log(self.data.y).sum())

    plain = problem(bg.GP(X, np.exp(VALUES[0]), noise=1)).likelihood
    marginal = MarginalLikelihood(case.solver, LogNormal(plain.observation_model, plain.data))
    expected = case.log_likelihood(case.thetas[0], VALUES[0], VARIANCES[0]) - VALUES[0].sum()
    assert marginal.log_density(case.thetas)[0] == pytest.approx(expected, rel=1e-9)
    assert value_and_gradient(marginal, case.thetas[0])[0] == pytest.approx(expected, rel=1e-9)
