"""Whatever holds the values, the model reads the same numbers, or says why it cannot."""

import re
from pathlib import Path

import astropy.units as u
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time, TimeDelta
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bayesgp as bg
from tests.data.common import Q, X, fitted, model, reloaded, rows, textbook_mean, x, y, z
from tests.helpers import fit, problem

MASK = x == 3
DAYS = pd.period_range("2020-01-01", periods=12, freq="D")
MASKED_DATES = np.ma.array(np.datetime64("2020-01-01") + np.arange(12), mask=MASK)

VECTORS = {
    "periods as objects": pd.Series(DAYS).astype(object),
    "big-endian": x.astype(">f8"),
    "Arrow": pa.chunked_array([x]),
    "Time": Time(59_000 + x, format="mjd"),
    "list of Time": list(Time(59_000 + x, format="mjd")),
    "TimeDelta": TimeDelta(24 * x * u.h),
    "list of TimeDelta": list(TimeDelta(24 * x * u.h)),
    "Time in a table": QTable({"t": Time(59_000 + x, format="mjd")}),
    "series of quantities": pd.Series([0 * u.d, *(24 * x[1:] * u.h)]),
}
MATRICES = {
    "MultiIndex": pd.MultiIndex.from_arrays([x, z], names=["a", "b"]),
    "MultiIndex of rows": pd.DataFrame(X, pd.MultiIndex.from_arrays([x, z])),
    "MultiIndex of columns": pd.DataFrame(X, columns=[["a", "a"], ["b", "c"]]),
    "sparse array": sparse.csr_array(X),
    "sparse matrix": sparse.csc_matrix(X),
    "Dataset": xr.Dataset({"a": ("row", x), "b": ("row", z)}),
    "rows of quantities": [(Q(a, "day"), Q(b, "m")) for a, b in X],
}
MASKED = {
    "Masked": Masked(x, MASK),
    "Masked quantity": Masked(x * u.d, MASK),
    "MaskedColumn": MaskedColumn(x.astype(">f8"), mask=MASK, unit="d"),
    "Table": Table({"a": MaskedColumn(x.astype(int), mask=MASK)}),
    "QTable": QTable({"a": Masked(x * u.d, MASK)}),
    "dictionary": {"a": Masked(x * u.d, MASK)},
    "pint": Q(np.ma.array(x, mask=MASK), "day"),
    "list": list(np.ma.array(x, mask=MASK)),
    "list of dates": list(MASKED_DATES),
    "Time": Time(np.ma.array(59_000 + x, mask=MASK), format="mjd"),
}


@pytest.mark.parametrize("name", VECTORS)
def test_one_column_is_read(name):
    assert_allclose(rows(VECTORS[name]).X[:, 0], x, atol=1e-9)


@pytest.mark.parametrize("name", MATRICES)
def test_several_columns_are_read(name):
    assert_array_equal(rows(MATRICES[name]).X, X)


@pytest.mark.parametrize("name", MASKED)
def test_a_masked_input_is_missing(name):
    with pytest.warns(bg.FitWarning, match="1 of 12 rows for missing values: 3$"):
        data = rows(MASKED[name])
    assert_allclose(data.X[:, 0], x[~MASK])
    assert_array_equal(data.y, y[~MASK])


@pytest.mark.parametrize(
    "given", [{"y": Masked(y * u.m, MASK)}, {"noise": Masked(np.full(12, 0.1), MASK)}]
)
def test_a_masked_output_or_error_bar_is_missing(given):
    with pytest.warns(bg.FitWarning, match="missing values: 3$"):
        assert_array_equal(rows(x, **given).y, y[~MASK])


def test_a_column_called_unit_is_no_unit():
    for table in (np.rec.fromarrays([x, z], names="t,unit"), pd.DataFrame({"t": x, "unit": z})):
        assert [column.unit for column in rows(table).schema.columns] == [None, None]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pl.DataFrame({"a": x}).lazy(), r"LazyFrame is lazy, so call \.collect\(\)"),
        ([[1, 2], [3]] * 6, "rows have different lengths"),
        (pd.Series([[1, 2]] * 12), "one number, date or text in each row"),
    ],
    ids=["lazy", "ragged", "lists in cells"],
)
def test_what_cannot_be_read_names_the_cause(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model(given)


def test_a_zoned_arrow_index_saves_and_loads(tmp_path):
    dates = pd.date_range("2021-01-01", periods=12, tz="Europe/Berlin")
    index = dates.astype(pd.ArrowDtype(pa.timestamp("us", "Europe/Berlin")))
    idata = reloaded(fitted(pd.Series(index, index)), tmp_path)
    assert_array_equal(idata.observed_data.row, np.arange(12))
    assert_allclose(bg.predict(idata, dates).f_mean, textbook_mean(x))


@pytest.mark.parametrize("dtype", [object, "Int64", ">i4", "int32[pyarrow]"])
def test_whole_numbers_of_any_type_label_the_rows(dtype):
    index = pd.Index(np.arange(5, 17), dtype=dtype)
    assert rows(pd.Series(x, index)).labels.tolist() == list(range(5, 17))


def test_the_package_imports_neither_astropy_nor_pint():
    for path in Path(bg.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        assert not re.search(r"^\s*(from|import) (astropy|pint)", source, re.MULTILINE), path


def test_undecoded_xarray_values_are_unpacked_and_masked():
    packing = {"_FillValue": -9999, "scale_factor": 0.01, "add_offset": 5.0}
    y = xr.DataArray(np.array([10, -9999, 30, 50], "int16"), dims="t", attrs=packing)
    with pytest.warns(bg.FitWarning, match="left out 1 of 4"):
        model = bg.GP(np.arange(4.0), y)
    np.testing.assert_allclose(problem(model).likelihood.data.y, [5.1, 5.3, 5.5])


def test_a_series_with_another_name_is_used_with_a_warning(base):
    idata = fit(bg.GP(pd.Series(base[0], name="time"), base[1]), "map")
    with pytest.warns(bg.FitWarning, match="called 'depth', and is taken for the model's 'time'"):
        found = bg.predict(idata, pd.Series([2.0], name="depth"))
    assert found.f_mean == bg.predict(idata, pd.Series([2.0])).f_mean
