"""Vecchia's approximation of f itself, and the sparse factorisation under it."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.solvers.sites import Sites
from bayesgp.solvers.vecchia.sparse_cholesky import Dissection, SparseCholesky
from tests import reference
from tests.helpers import sized

rng = np.random.default_rng(0)
ROWS = 500
X = rng.uniform(0, 10, (ROWS, 2))
VALUES, VARIANCES = rng.normal(0, 1, ROWS), rng.permutation(np.geomspace(1e-2, 1e4, ROWS))
THETA = np.array([1.3, 1.5])


@pytest.mark.parametrize("gap", [0, 100], ids=["connected", "two islands"])
def test_the_sparse_factorisation_agrees_with_a_dense_one(gap):
    points = X + gap * (np.arange(ROWS) % 3 == 0)[:, None]
    near = KDTree(points).query(points, 6)[1]
    B = sparse.csr_array((rng.normal(size=near.size), near.ravel(), range(0, near.size + 1, 6)))
    A = (B.T @ B).toarray() + np.eye(ROWS)
    plan, inverse = Dissection(sparse.csr_array(A), points), np.linalg.inv(A)
    factor, entries = SparseCholesky(plan, A[plan.first, plan.second]), (plan.first, plan.second)
    assert len(plan.fronts) > 6
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(A)[1])
    np.testing.assert_allclose(factor.unwhiten(factor.whiten(X)), inverse @ X, atol=1e-10)
    np.testing.assert_allclose(factor.selected_inverse(), inverse[entries], atol=1e-12)
    columns = sparse.random_array((ROWS, 40), density=0.02, rng=rng, format="csr")
    expected = np.diag(columns.T @ inverse @ columns)
    np.testing.assert_allclose(factor.squared_lengths(columns), expected, atol=1e-12)


def solver_of(rows, **settings):
    kernel, y = bg.Matern32(isotropic=True), np.arange(rows) % 2
    model = bg.GP(X[:rows], y, kernel, mean_scale=0.5, likelihood=bg.Bernoulli(), solver="vecchia")
    return sized(model, THETA[None], **settings).solver


def test_with_all_the_neighbours_it_is_the_exact_gp():
    rows, new = 40, X[-3:]
    solver = solver_of(rows, neighbours=rows, predictors=rows)
    found = solver.condition(THETA[None], Sites(VALUES[:rows], VARIANCES[:rows]))
    K = THETA[0] ** 2 * sk.Matern(THETA[1], nu=1.5)(np.vstack([X[:rows], new])) + 0.25
    C = K[:rows, :rows] + np.diag(VARIANCES[:rows])
    # The nugget, of 10⁻⁷ of f's variance, is 2 × 10⁻⁵ of the least site's.
    assert found.log_likelihood == pytest.approx(reference.log_marginal(C, VALUES[:rows]), abs=1e-4)
    mean, covariance = reference.conditional(K, VARIANCES[:rows], VALUES[:rows])
    np.testing.assert_allclose(
        np.vstack(found.moments(new)), [mean, np.diag(covariance)], atol=1e-4
    )
    drawn = found.draw(new, count := 4_000, np.random.default_rng(1))
    errors = np.sqrt(2 * np.outer(*[np.diag(covariance)] * 2) / count)
    assert (np.abs(np.cov(drawn.T) - covariance) < 4 * errors).all()


def test_its_prior_does_not_move_with_the_sites():
    solver, implied = solver_of(ROWS, neighbours=5), []
    for variances in (np.full(ROWS, 0.1), np.geomspace(0.1, 10, ROWS)):
        inverse = solver.condition(THETA[None], Sites(VALUES, variances)).precision_times(
            np.eye(ROWS)
        )
        implied.append(np.linalg.inv(inverse) - np.diag(variances))
    np.testing.assert_allclose(*implied, atol=1e-8)
    found = solver.condition(THETA[None], Sites(VALUES, VARIANCES))
    inverse = np.linalg.inv(implied[0] + np.diag(VARIANCES))
    expected = VALUES - inverse @ VALUES / np.diag(inverse), 1 / np.diag(inverse) - VARIANCES
    np.testing.assert_allclose(np.vstack(found.leave_one_out(np.arange(ROWS))), expected, atol=1e-6)


def test_its_gradient_is_that_of_its_own_value():
    solver, sites = solver_of(ROWS, neighbours=5), Sites(VALUES, VARIANCES)
    steps = 1e-5 * np.vstack([np.eye(2), -np.eye(2)])
    above, below = solver.condition(THETA + steps, sites).log_likelihood.reshape(2, 2)
    np.testing.assert_allclose(
        solver.gradients(THETA[None], sites)[0].theta, (above - below) / 2e-5, rtol=1e-5
    )
