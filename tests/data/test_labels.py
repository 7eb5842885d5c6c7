"""Labels, and not positions, say which value is which."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesgp as bg
from bayesgp.model.base import contents_of
from tests.data.common import X, fitted, fixed_values, model, rows, se, textbook_mean, x, y

MATRIX = xr.DataArray(X, coords={"time": 100 + x, "input": ["a", "b"]})
OUTPUT = xr.DataArray(y, coords={"time": 100 + x}, name="level")
FRAME = pd.DataFrame(X, columns=["a", "b"])


def test_xarray_columns_are_matched_by_label_along_either_dimension():
    idata = fitted(MATRIX.T, OUTPUT)
    square = MATRIX[:2]  # whose shape cannot say which way round it is
    for new in (square, square.T, square.sel(input=["b", "a"]), square.to_dataset("input")):
        found = bg.predict(idata, new)
        assert_allclose(found.f_mean, textbook_mean(X[:2], X))
        assert_array_equal(found.row, [100, 101])


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        (MATRIX, OUTPUT[::-1], "different orders"),
        (MATRIX.to_pandas(), OUTPUT[::-1], "different orders"),
        (MATRIX[1:], OUTPUT[:-1], "different indexes"),
    ],
)
def test_coordinates_that_disagree_are_refused(inputs, output, message):
    with pytest.raises(ValueError, match=message):
        model(inputs, output)


def test_a_coordinate_and_an_unrelated_index_are_paired_by_position():
    with pytest.warns(bg.FitWarning, match="paired by position"):
        assert_array_equal(rows(FRAME, OUTPUT).y, y)
    assert_array_equal(rows(FRAME, OUTPUT.drop_vars("time")).y, y)


@pytest.mark.parametrize(
    "given",
    [
        pd.Series({"b": 3, "a": 2}),
        xr.DataArray([3, 2], coords={"input": ["b", "a"]}),
        pd.Series([2, 3], index=[7, 4]),
    ],
    ids=["pandas", "xarray", "row numbers"],
)
def test_lengthscales_follow_their_labels(given):
    expected = fixed_values(model(FRAME, kernel=se(lengthscale=[2, 3])))
    assert fixed_values(model(FRAME, kernel=se(lengthscale=given))) == expected


def test_values_of_free_lengthscales_follow_their_labels():
    vector = contents_of(model(FRAME, kernel=se(lengthscale=None))).structure.parameters
    given = xr.DataArray([3, 2], coords={"input": ["b", "a"]})
    assert_array_equal(vector.filled(np.zeros(2), {"lengthscale": given}), [2, 3])


def test_the_covariance_of_weights_follows_its_labels():
    given = pd.DataFrame([[4, 1], [1, 2]], index=["b", "a"], columns=["b", "a"])
    found = bg.Features(weight_cov=given)(FRAME).eval(mode="FAST_COMPILE")
    assert_allclose(found, X @ [[2, 1], [1, 4]] @ X.T, atol=1e-12)
