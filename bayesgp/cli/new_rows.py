"""The rows that a prediction is asked for: those of a file, or of a grid."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.cli.observations import read_outputs
from bayesgp.cli.reading import periods, tables
from bayesgp.cli.reading.files import Sheet, read_sheet
from bayesgp.cli.reading.options import Spelling
from bayesgp.data.classes import ClassSchema
from bayesgp.data.columns import Column
from bayesgp.data.outputs import OUTPUT, OutputSchema
from bayesgp.data.schema import Data, Schema
from bayesgp.data.series import Series
from bayesgp.likelihoods.censored import CensoredNoise
from bayesgp.trace.posterior import Posterior

_MOST_GRID_POINTS = 1_000_000


def date_units(data: Data) -> dict[str, str | None]:
    """For each input of dates, whether the fit saw only quarters or only weeks."""
    return {
        column.name: periods.unit_of(column.from_numbers(values))
        for column, values in zip(data.schema.columns, data.X.T, strict=True)
        if column.origin
    }


def rows_of_file(
    path: str, names: list[str], data: Data, spelling: Spelling, labels: Sequence[str] = ()
) -> pd.DataFrame:
    """These columns of a file, read as the training rows `data` were; and any of the `labels`."""
    levels = [*labels, *(column.name for column in data.schema.columns if column.is_text)]
    sheet = read_sheet(path, names, spelling)
    names = [name for name in labels if tables.has_column(sheet, name)] + names
    return tables.select(sheet, names, spelling, date_units(data), levels)


def inputs_in(path: str, data: Data, needed: set[int], spelling: Spelling) -> list[str]:
    """The names of the inputs that are `needed`, and of any others or row data in the file."""
    schema = data.schema
    required = [name for name in schema.names_at(sorted(needed)) if name in schema.given_names]
    sheet = read_sheet(path, required, spelling)
    names = [*schema.names, *dict(schema.row_columns).values()]
    return [name for name in names if name in required or tables.has_column(sheet, name)]


def outputs_meant(schema: Schema, table: pd.DataFrame) -> tuple[str, ...]:
    """The outputs that each row stands for; none, if there is one or each row names its own."""
    return schema.outputs if isinstance(schema, OutputSchema) and OUTPUT not in table else ()


def for_each_output(table: pd.DataFrame, outputs: Sequence[str]) -> pd.DataFrame:
    """The table's rows for one output after another; without outputs, the table itself."""
    if not outputs:
        return table
    return pd.concat([table.assign(**{OUTPUT: name}) for name in outputs], ignore_index=True)


def stacked(values: Any, outputs: Sequence[str]) -> pd.Series:
    """One value for each stacked row, from a column or from a table with one for each output."""
    if not outputs:
        return values
    is_wide = isinstance(values, pd.DataFrame)
    return pd.concat([values[name] if is_wide else values for name in outputs], ignore_index=True)


def rows_of_future(
    path: str, series: Series, labels: list[str], spelling: Spelling
) -> pd.DataFrame:
    """A series' future inputs. The file need not name the times, the levels or the `labels`."""
    schema = series.data.schema
    optional = schema.names_at([series.column, *series.levels])
    needed = [name for name in schema.names if name not in optional]
    optional += dict(schema.row_columns).values()
    sheet = read_sheet(path, needed, spelling)
    names = needed + [name for name in optional if tables.has_column(sheet, name)]
    return rows_of_file(path, names or optional, series.data, spelling, labels)


def measured_y(
    path: str,
    fits: Sequence[tuple[Posterior, Array | slice]],
    spelling: Spelling,
    table: pd.DataFrame,
    row_data: dict[str, pd.Series],
    outputs: Sequence[str],
) -> tuple[pd.Series | None, dict[str, pd.Series]]:
    """The file's y, if it has one that can be scored, and any masks. Predictions never need it.

    Each of the `fits` comes with its own rows of the table.
    """
    posterior, _ = fits[0]
    schema, model = posterior.data.schema, posterior.structure.observation_model
    sheet, names = read_sheet(path, schema.given_names, spelling), outputs or [schema.target]
    if any(name in schema.names or not tables.has_column(sheet, name) for name in names):
        return None, {}
    try:
        y, masks = read_outputs(sheet, names, spelling, isinstance(schema, ClassSchema))
        y, masks = stacked(y, outputs), {side: stacked(m, outputs) for side, m in masks.items()}
        if not masks.keys() <= set(model.row_data_names):
            raise ValueError("y has limits such as <0.5, and the fit had none")
        if isinstance(model, CensoredNoise):  # a cell without a sign is known to be no limit
            masks = {name: pd.Series(False, y.index) for name in model.flags} | masks
        rows = schema.read_all(table, y, row_data | masks, y_required=False)
        for each, places in fits:
            model = each.structure.observation_model
            if model.lacking_in(
                own := model.completed(rows.take(places), each.data, is_scored=True)
            ):
                return None, {}
            model.refuse_impossible(own)
    except ValueError as error:
        warn(f"the predictions are not scored, because {error}")
        return None, {}
    return (y, masks) if y.notna().any() else (None, {})


def rows_of_grid(data: Data, options: Namespace) -> pd.DataFrame:
    """The evenly spaced values of the one input that --grid asks for."""
    (start, stop, count), schema, dates = options.grid, data.schema, date_units(data)
    if len(schema.given_names) != 1 or schema.columns[0].is_text:
        raise ValueError(
            f"--grid serves one measured input; give a file with {listing(schema.given_names)}"
        )
    if not (count.isdecimal() and 1 <= int(count) <= _MOST_GRID_POINTS):
        raise ValueError(f"--grid needs a COUNT from 1 to {_MOST_GRID_POINTS:,}, not {count!r}")
    column = schema.columns[0]
    ends = pd.Series([start, stop], index=["START", "STOP"], name="--grid")
    sheet, unit = Sheet(ends.to_frame()), dates.get(column.name)
    limits = column.to_numbers(tables.convert(ends, sheet, Spelling.of(options), bool(dates), unit))
    if not np.isfinite(limits).all():
        raise ValueError(f"--grid needs a finite START and STOP, not {start!r} and {stop!r}")
    if column.origin and (months := _whole_months(column, limits, int(count))) is not None:
        return pd.DataFrame({column.name: months})
    grid = np.linspace(limits[0], limits[1], int(count))
    if column.origin and abs(limits[1] - limits[0]) / int(count) > 1 / 24:
        grid = limits[0] + np.round((grid - limits[0]) * 86_400) / 86_400
    return pd.DataFrame({column.name: column.from_numbers(grid)})


def _whole_months(column: Column, limits: Array, count: int) -> pd.DatetimeIndex | None:
    """The grid as steps of whole months, if those lead from its start to its stop."""
    start, stop = column.from_numbers(limits)
    months = 12 * (stop.year - start.year) + stop.month - start.month
    if count < 2 or months == 0 or months % (count - 1):
        return None
    day = 31 if start.is_month_end and stop.is_month_end else start.day
    steps = range(0, months + months // (count - 1), months // (count - 1))
    dates = pd.DatetimeIndex([start + pd.DateOffset(months=step, day=day) for step in steps])
    return dates if dates[-1] == stop else None
