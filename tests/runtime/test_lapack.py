"""Each routine against NumPy or SciPy, on both sides of the sizes where its method changes."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

from bayesgp.runtime import lapack

#: Above 64 the inverse recurses on halves, and above 128 it does so twice.
SIZES = [1, 2, 64, 65, 128, 129, 131]
#: This fills the lower triangles, which no routine may read or write.
UNUSED = -777.0
OF_MATRICES = [lapack.cholesky, lapack.invert_factor, lapack.invert_from_factor]
WITH_ROWS = [lapack.solve, lapack.subtract_from_gram]


def covariances(size, batch=2):
    A = np.random.default_rng(size).normal(size=(batch, size, size))
    return A @ A.mT / size + np.eye(size)


def stored(matrices):
    return np.ascontiguousarray(np.where(np.tri(matrices.shape[1], k=-1), UNUSED, matrices))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("size", SIZES)
def test_cholesky(size):
    K = covariances(size)
    factors = stored(K)
    assert lapack.cholesky(factors).tolist() == [True, True]
    assert_close(factors, stored(np.linalg.cholesky(K).mT))


def test_a_matrix_that_is_not_positive_definite_fails_alone():
    K = covariances(5, batch=3)
    K[1, 3, 3] = -1
    factors = stored(K)
    assert lapack.cholesky(factors).tolist() == [True, False, True]
    assert_close(factors[::2], stored(np.linalg.cholesky(K[::2]).mT))


def test_nan_either_fails_or_reaches_the_diagonal():
    K = covariances(5, batch=1)
    K[0, 1, 3] = np.nan
    [succeeded] = lapack.cholesky(K)
    assert not succeeded or np.isnan(np.diag(K[0])).any()


@pytest.mark.parametrize("size", SIZES)
def test_invert_factor(size):
    L = np.linalg.cholesky(covariances(size))
    factors = stored(L.mT)
    lapack.invert_factor(factors)
    assert_close(factors, stored(np.linalg.inv(L).mT))


@pytest.mark.parametrize("size", SIZES)
def test_invert_from_factor(size):
    K = covariances(size)
    factors = stored(np.linalg.cholesky(K).mT)
    lapack.invert_from_factor(factors)
    assert_close(factors, stored(np.linalg.inv(K)))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3, 4])
@pytest.mark.parametrize("size", [1, 64, 65])
def test_solve(size, count, transpose):
    L = np.linalg.cholesky(covariances(size))
    given = np.random.default_rng(0).normal(size=(2, count, size))
    factors, rows = stored(L.mT), given.copy()
    lapack.solve(factors, rows, transpose)
    for k in range(2):
        assert_close(rows[k].T, solve_triangular(L[k], given[k].T, int(transpose), lower=True))
    np.testing.assert_array_equal(factors, stored(L.mT))


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("size", [1, 5, 65])
def test_subtract_from_gram(size, count):
    A, given = covariances(size), np.random.default_rng(0).normal(size=(2, count, size))
    matrices, rows = stored(A), given.copy()
    lapack.subtract_from_gram(matrices, rows)
    assert_close(matrices, stored(given.mT @ given - A))
    np.testing.assert_array_equal(rows, given)


def call(routine, matrices):
    return routine(matrices, np.ones((2, 1, 4))) if routine in WITH_ROWS else routine(matrices)


@pytest.mark.parametrize("routine", OF_MATRICES + WITH_ROWS)
@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 3, 4), (4, 4), (1, 2, 4, 4)])
def test_anything_but_a_stack_of_square_matrices_is_refused(routine, shape):
    with pytest.raises(ValueError, match="square matrices"):
        call(routine, np.ones(shape))


@pytest.mark.parametrize("routine", WITH_ROWS)
@pytest.mark.parametrize(
    "shape", [(2, 1, 3), (2, 1, 5), (1, 1, 4), (3, 1, 4), (2, 4), (2, 1, 4, 1)]
)
def test_rows_that_do_not_match_are_refused_before_anything_changes(routine, shape):
    matrices, rows = covariances(4), np.ones(shape)
    with pytest.raises(ValueError, match=r"need rows of shape \(2, count, 4\)"):
        routine(matrices, rows)
    assert (matrices == covariances(4)).all() and (rows == 1).all()


@pytest.mark.parametrize("routine", OF_MATRICES + WITH_ROWS)
def test_other_types_and_layouts_are_refused(routine):
    K, read_only = covariances(4), covariances(4)
    read_only.flags.writeable = False
    for matrices in [K.astype(np.float32), K.mT, covariances(8)[:, ::2, ::2], read_only]:
        with pytest.raises(TypeError, match="writeable, C-ordered"):
            call(routine, matrices)
