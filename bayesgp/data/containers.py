"""Whatever holds the user's values becomes a pandas frame, with its labels, masks and units.

Other packages' containers are known by their attributes, so that none of them is imported.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayesgp.base.arrays import native
from bayesgp.data.units import AnyUnit, converted, magnitude, unit_text


class Table(NamedTuple):
    """Values as a frame, in which a masked one is missing."""

    frame: pd.DataFrame
    #: One for each column.
    units: list[AnyUnit]
    #: Whether the frame's index came with the values, and is not just their positions.
    has_index: bool
    #: Whether that index is a coordinate of xarray's, which labels one named dimension only.
    is_coordinate: bool

    @property
    def has_names(self) -> bool:
        """Whether the columns have names of their own, and not pandas' numbering."""
        return not is_numbering(self.frame.columns)

    def select(self, positions: Sequence[int]) -> "Table":
        """The columns at these positions."""
        units = [self.units[position] for position in positions]
        return self._replace(frame=self.frame.iloc[:, list(positions)], units=units)


def as_table(values: Any, argument: str) -> Table:
    """An array, a series, a table or a dictionary as a `Table`. `argument` names it in errors."""
    if isinstance(values, Table):
        return values
    try:
        frame, units = _unwrap_columns(*_frame_and_units(values, argument), argument)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{argument} must be a 1-D or 2-D array or a table: {error}") from None
    if frame.empty:
        raise ValueError(f"{argument} is empty: its shape is {frame.shape}")
    return Table(frame, units, has_index(values), isinstance(values, xr.DataArray | xr.Dataset))


def unwrap(values: Any, argument: str) -> tuple[Any, AnyUnit]:
    """One array or number as NumPy or pandas would hold it, with its mask, and then its unit."""
    if _has(values, "collect"):  # each run of a query may give its rows in another order
        raise TypeError(f"this {type(values).__name__} is lazy, so call .collect() on it")
    if _has(values, "npartitions"):  # Dask's
        values = values.compute()
    unit = unit_of(values)
    if isinstance(values, xr.DataArray | xr.Dataset):
        return _decoded(values).as_numpy().to_pandas(), unit
    if isinstance(values, list | tuple):
        return _unwrap_items(values, argument)
    if sparse.issparse(values):
        values = values.toarray()
    elif isinstance(values, pd.MultiIndex):
        values = values.to_frame(index=False)
    elif _has(values, "to_pandas"):
        values = values.to_pandas()
    elif _is_astropy_time(values):
        values = values.datetime64 if unit else np.rint(values.sec * 1e6).astype("timedelta64[us]")
    elif unit is not None and isinstance(values, pd.Series):  # pint-pandas'
        values = pd.Series(values.array.quantity.magnitude, values.index, name=values.name)
    elif unit is not None:
        values = magnitude(values)
    if _has(values, "unmasked"):
        values = np.ma.masked_array(values.unmasked, values.mask)
    return values, unit


def unit_of(values: Any) -> AnyUnit:
    """The unit that one array or number carries, if any. That of astropy's `Time` is its scale."""
    if isinstance(values, xr.DataArray):
        own = unit_of(values.data)
        return unit_text(values.attrs.get("units")) if own is None else own
    if isinstance(values, pd.Series):
        return getattr(values.dtype, "units", None)
    if isinstance(values, pd.DataFrame | np.recarray) or not _has(values, "shape"):
        return None  # those two may have a column called "unit"
    if _has(values, "sidereal_time"):
        return values.scale
    unit = getattr(values, "unit", None)  # as text, that is the resolution of pandas' dates
    return getattr(values, "units", None) if unit is None or isinstance(unit, str) else unit


def has_index(values: Any) -> bool:
    """Whether the rows come with labels, as pandas' do, and xarray's if they have a coordinate."""
    if isinstance(values, xr.DataArray):
        return values.ndim > 0 and values.dims[0] in values.indexes
    if isinstance(values, Mapping):
        return any(map(has_index, values.values()))
    return _has(values, "reset_index")  # pandas' and Dask's


def is_several(values: Any) -> bool:
    """Whether this is an array, a list or a table, and not a single value."""
    if _has(values, "shape"):
        return len(getattr(values, "shape", ())) > 0  # pint's scalars lack it, yet have a `len`
    return isinstance(values, Sized)


def as_floats(values: Any) -> Any:
    """Unwrapped values as an array of floats, with NaN where one is masked."""
    return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)


def is_numbering(labels: pd.Index) -> bool:
    """Whether these labels are only 0, 1, 2 and so on."""
    return list(labels) == list(range(len(labels)))


def column_dim_of(X: Any, y: Any) -> str | None:
    """If X is a matrix of xarray's, the dimension of its columns: the one that y does not share."""
    if not isinstance(X, xr.DataArray) or X.ndim != 2:
        return None
    is_transposed = isinstance(y, xr.DataArray) and y.dims == X.dims[1:]
    return str(X.dims[0 if is_transposed else 1])


def with_rows_first(X: Any, column_dim: str | None, names: Sequence[str]) -> Any:
    """X, transposed if it is xarray's and a dimension's name or labels put its columns first."""
    if column_dim_of(X, None) is None:
        return X
    first, last = (
        dim == column_dim or (len(names) > 0 and set(names) <= set(X.get_index(dim)))
        for dim in X.dims
    )
    return X.T if first and not last else X


def _decoded(values: xr.DataArray | xr.Dataset) -> xr.DataArray | xr.Dataset:
    """A file that was opened undecoded leaves its missing code and its packing in attributes."""
    if isinstance(values, xr.Dataset):
        return xr.decode_cf(values, decode_times=False, decode_timedelta=False, decode_coords=False)
    return values.copy(data=_decoded(xr.Dataset({"values": values.variable}))["values"].data)


def _has(values: object, attribute: str) -> bool:
    # Asked of the class, since a frame's columns are also attributes.
    return hasattr(type(values), attribute)


def _frame_and_units(values: Any, argument: str) -> tuple[pd.DataFrame, list[AnyUnit]]:
    if isinstance(values, xr.Dataset) and not values.dims:  # a single row
        values = dict(values)
    elif np.ma.isMaskedArray(values) and values.dtype.names:  # as from np.genfromtxt
        values = {name: values[name] for name in values.dtype.names}
    is_astropy_table = _has(values, "colnames") and _has(values, "to_pandas")
    if is_astropy_table or isinstance(values, xr.Dataset):
        frame = unwrap(values, argument)[0]
        return frame, [unit_of(values[name]) for name in frame]
    if isinstance(values, Mapping):
        parts = {name: _column(part, argument) for name, part in values.items()}
        frame = pd.DataFrame({name: column for name, (column, _) in parts.items()})
        return frame, [unit for _, unit in parts.values()]
    bare, unit = unwrap(values, argument)
    # Left to guess a type for objects, pandas 2 warns.
    holds_objects = isinstance(bare, pd.Series | pd.Index) and bare.dtype == object
    frame = pd.DataFrame(_at_least_1d(bare), dtype=object if holds_objects else None)
    return frame, [unit] * frame.shape[1]


def _unwrap_columns(
    frame: pd.DataFrame, units: list[AnyUnit], argument: str
) -> tuple[pd.DataFrame, list[AnyUnit]]:
    """The frame and its units, once its columns hold plain values in a native byte order."""
    frame, units = frame.copy(deep=False), list(units)
    for position, (_, column) in enumerate(frame.items()):
        if unit_of(column) is not None:
            bare, units[position] = unwrap(column, argument)
            frame.isetitem(position, bare.array)
        elif column.dtype == object and _has_wrapped_items(column):
            bare, units[position] = _unwrap_items(column.tolist(), argument)
            frame.isetitem(position, bare)
        elif isinstance(column.dtype, np.dtype) and not column.dtype.isnative:
            frame.isetitem(position, native(column.to_numpy()))
    return frame, units


def _column(values: Any, argument: str) -> tuple[Any, AnyUnit]:
    """An entry of a dictionary. pandas aligns those that have an index, and only those."""
    bare, unit = unwrap(values, argument)
    is_numbered = isinstance(bare, pd.Series) and not has_index(values)
    return bare.array if is_numbered else _at_least_1d(bare), unit


def _at_least_1d(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return np.atleast_1d(values)
    if not isinstance(values, list | tuple):
        return values if np.ndim(values) else [_item(values)]
    rows = (row for row in values if isinstance(row, list | tuple) or getattr(row, "shape", None))
    if len(set(map(len, rows))) > 1:
        raise ValueError("its rows have different lengths")
    return values


def _item(values: Any) -> Any:
    """One value as a scalar of NumPy's, which pandas can infer a type from; several as an array."""
    return np.asarray(values)[()]


def _unwrap_items(items: Sequence[Any], argument: str) -> tuple[Any, AnyUnit]:
    """A list of quantities takes the unit of the first. Any other list is left to pandas."""
    if not _has_wrapped_items(items):
        return items, None
    pairs = [unwrap(item, argument) for item in items]
    first = next((unit for _, unit in pairs if unit is not None), None)
    rows = (converted(argument, _filled(bare), unit, unit_text(first)) for bare, unit in pairs)
    return [_item(row) for row in rows], first


def _has_wrapped_items(items: Iterable[Any]) -> bool:
    """Whether any item has a unit or a mask. One of each class is asked, to be quick."""
    return any(
        unit_of(item) is not None
        or np.ma.isMaskedArray(item)
        or _has(item, "unmasked")
        or _is_astropy_time(item)
        for item in {type(item): item for item in items}.values()
    )


def _filled(values: Any) -> Any:
    """Unwrapped values, with NaN where a number is masked and NaT where a time is."""
    array = np.ma.asarray(values)
    if array.dtype.kind in "mM":
        return array.filled(np.array(["NaT"], array.dtype)[0])
    return as_floats(array) if array.dtype.kind in "iufb" else values


def _is_astropy_time(values: Any) -> bool:
    """Whether this is a `Time` or a `TimeDelta`."""
    return _has(values, "to_datetime") and _has(values, "jd1")
