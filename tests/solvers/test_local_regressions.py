"""The small regressions, at sizes on each side of whole vectors and whole blocks of rows."""

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

from bayesgp.solvers.vecchia.local_regressions import Patch


@pytest.mark.parametrize("count", [1, 8, 19])
@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 30, 101])
def test_each_row_gets_its_own_regression(count, size):
    rng = np.random.default_rng(0)
    K, noise = sk.Matern(0.3)(rng.uniform(size=(120, 2))), rng.uniform(0.01, 0.1, 120)
    members = np.array([rng.choice(120, size + 1, replace=False) for _ in range(count)])
    members[:, :-1][rng.random((count, size)) < 0.2] = -1
    sides = rng.normal(size=(count, size))
    patch, solved = Patch(members), sides.copy()
    local = patch.regress(K[patch.first, patch.second], noise, solved)

    pairs = {(a, b) for rows in members for a in rows for b in rows if a >= b >= 0}
    assert sorted(zip(patch.first, patch.second, strict=True)) == sorted(pairs)
    for k, rows in enumerate(members):
        present = rows[:-1] >= 0
        joint = (K + np.diag(noise))[np.ix_(rows[rows >= 0], rows[rows >= 0])]
        inverse, cross = np.linalg.inv(joint[:-1, :-1]), joint[-1, :-1]
        np.testing.assert_allclose(local.weights[k, present], inverse @ cross, atol=1e-11)
        assert not local.weights[k, ~present].any()
        assert local.variances[k] == pytest.approx(joint[-1, -1] - cross @ inverse @ cross)
        np.testing.assert_allclose(solved[k, present], inverse @ sides[k, present], atol=1e-9)


def test_a_matrix_that_fails_does_not_spoil_the_others():
    patch = Patch(np.array([[0, 1]] + [[2, 3]] * 9))
    covariances = np.where(patch.first == patch.second, 1.0, 0.5)
    variances = patch.regress(covariances, np.array([-2.0, 0.0])).variances
    np.testing.assert_allclose(variances, [np.nan] + [0.75] * 9)
