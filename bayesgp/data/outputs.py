"""A y of several columns, read as one long column beside an input that names the output."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.optimize import linear_sum_assignment

from bayesgp.base.arrays import Array, Tensor
from bayesgp.base.errors import listing
from bayesgp.data.columns import Column, respelled
from bayesgp.data.containers import as_table, is_several, with_rows_first
from bayesgp.data.schema import Data, Schema
from bayesgp.data.units import unit_text

#: The name of the input that says which output a row is of.
OUTPUT = "output"


def has_several_outputs(X: Any, y: Any) -> bool:
    """Whether a model's y has several columns, or had them before its rows were read."""
    if isinstance(X, Data):
        return isinstance(X.schema, OutputSchema)
    return y is not None and min(as_table(y, "y").frame.shape) > 1


def refuse_several_outputs(X: Any, y: Any, owner: str) -> None:
    """Raise an error if y has several columns, which `owner` cannot model."""
    if has_several_outputs(X, y):
        raise ValueError(
            f"{owner} models one column of y, and there are several: take one at a time, or use "
            "bg.GP, which models them together"
        )


def refuse_crossed(name: str, given: Sequence[str], outputs: Sequence[str]) -> None:
    """Raise an error if the names of columns that pair with the outputs in turn fit another order.

    Pairings are compared by how often each column's name holds its output's. What all the names
    share, such as "err" beside an output "Er", then favours none of them.
    """
    mentions = np.array([[_mentions(column, output) for output in outputs] for column in given])
    columns, best = linear_sum_assignment(mentions, maximize=True)
    if (gains := mentions[columns, best] - mentions.diagonal()).sum() > 0:
        k = np.flatnonzero(gains > 0)[0]
        raise ValueError(
            f"{name} would pair {given[k]!r} with the output {outputs[k]!r}: give its columns in "
            f"the order of {listing(outputs)}, or rename them if they are in it"
        )


def _mentions(column: str, output: str) -> int:
    """A single letter occurs by chance, so it counts only as a word, or as in dx, ex and sx."""
    name = re.escape(output.casefold())
    pattern = name if len(output) > 1 else f"(?<![a-z])[des]?{name}(?![a-z])"
    return len(re.findall(pattern, column.casefold()))


@dataclass(frozen=True)
class OutputSchema(Schema):
    """The schema of several outputs. The last column names them, and each has its own unit."""

    output_units: tuple[str | None, ...] = ()

    @classmethod
    def with_outputs(cls, X: Any, y: Any) -> Self:
        """The schema of X's columns, and of y's."""
        inputs, table = Schema.of(X), as_table(y, "y")
        names = [str(name) if table.has_names else f"y{name}" for name in table.frame]
        if OUTPUT in inputs.names:
            raise ValueError(f"with several outputs, no input may be called {OUTPUT!r}: rename it")
        if len(set(names)) < len(names):
            raise ValueError(f"the columns of y need different names, not {listing(names)}")
        if empty := np.array(names)[table.frame.isna().all()].tolist():
            raise ValueError(f"y has no values in column {listing(empty)}: leave it out")
        columns = (*inputs.columns, Column(OUTPUT, "text", levels=tuple(names)))
        units = tuple(map(unit_text, table.units))
        return cls(columns, inputs.named, column_dim=inputs.column_dim, output_units=units)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of y's columns."""
        return self.columns[-1].levels[: len(self.output_units)]

    @property
    def given_names(self) -> list[str]:
        return self.names[:-1]

    @property
    def _of_given_columns(self) -> Schema:
        own = {entry.name: getattr(self, entry.name) for entry in fields(Schema)}
        return replace(Schema(**own), columns=self.columns[:-1], all_names=self.all_names[:-1])

    @property
    def y_names(self) -> str:
        return ", ".join(self.outputs)

    def with_blanks(self, X: Any, positions: Collection[int]) -> Schema:
        inputs = self._of_given_columns.with_blanks(X, positions)
        return replace(self, columns=(*inputs.columns, self.columns[-1]))

    def at_row(self, row: Array) -> Schema:
        return replace(self, target=self.columns[-1].show(row[-1]))

    def of_plain_target(self, name: str) -> Schema:
        return replace(self, target=name, output_units=(None,) * len(self.outputs))

    def units_of_y(self, column: int, levels: int) -> Sequence[str | None]:
        return self.output_units if self.names[column] == OUTPUT else [None] * levels

    def read_all(self, X: Any, y: Any, row_data: Mapping[str, Any], y_required: bool) -> Data:
        """Rows that do not name their output stand for all of them, one output after another."""
        if OUTPUT in as_table(with_rows_first(X, self.column_dim, self.names), "X").frame:
            return super().read_all(X, y, row_data, y_required)
        ys = self._by_output("y", y)
        extras = {name: self._by_output(name, values) for name, values in row_data.items()}
        parts = []
        for k, (output, unit) in enumerate(zip(self.outputs, self.output_units, strict=True)):
            own = replace(self._of_given_columns, target=output, target_unit=unit)
            parts.append(own.read_all(X, ys[k], {n: v[k] for n, v in extras.items()}, y_required))
        rows = self._stacked(parts)
        # A gap in one output is no fault. What is left of a fit's rows is known by output.
        return (
            replace(rows, labels=rows.stored_labels).take(~np.isnan(rows.y)) if y_required else rows
        )

    def tensor(self, X: Any) -> Tensor:
        """A tensor holds the given columns alone, and stands for each output in turn."""
        if not isinstance(X, pt.TensorVariable):
            return super().tensor(X)
        given, count = self._of_given_columns.tensor(X), len(self.outputs)
        codes = pt.repeat(np.arange(float(count)), given.shape[0])
        return pt.concatenate([pt.concatenate([given] * count), codes[:, None]], axis=1)

    def numbered_after(self, old: pd.Index, new: Data) -> pd.Index:
        """The cells of one row share its number, beside their outputs' names."""
        taken, rows = _rows_in(old), _rows_in(new.stored_labels)
        first = max(map(int, taken[taken.str.isdecimal()]), default=-1) + 1
        padded = rows.str.zfill(rows.str.len().max())  # so that 9 sorts before 10
        numbers = first + pd.factorize(padded, sort=True)[0]
        names = self.columns[-1].from_numbers(new.X[:, -1])
        return pd.Index([f"{name}[{k}]" for name, k in zip(names, numbers, strict=True)])

    def _by_output(self, name: str, values: Any) -> list[Any]:
        """The column of y, or of some row data, for each output. One of row data may serve all."""
        count = len(self.outputs)
        if values is None or not is_several(values):
            return [values] * count
        table = as_table(values, name)
        given = respelled(map(str, table.frame), self.outputs)
        if set(self.outputs) <= set(given):
            return [table.select([given.index(output)]) for output in self.outputs]
        if len(given) == 1 and name != "y":
            return [table] * count
        if (
            len(given) != count
            or not set(given).isdisjoint(self.outputs)
            or (name == "y" and table.has_names)
        ):
            raise ValueError(
                f"{name} needs a column for each of the outputs {listing(self.outputs)}, and has "
                f"{listing(given) if table.has_names else len(given)}. For rows of one output "
                f"each, give X a column {OUTPUT!r}"
            )
        refuse_crossed(name, given, self.outputs)
        return [table.select([k]) for k in range(count)]

    def _stacked(self, parts: list[Data]) -> Data:
        first, count = parts[0], len(parts)
        schema = replace(self, columns=(*first.schema.columns, self.columns[-1]))
        codes = np.repeat(np.arange(count), len(first.X))
        X = np.column_stack([np.tile(first.X, (count, 1)), codes])
        labels = first.labels[np.tile(np.arange(len(first.X)), count)]
        distinct = [f"{output}[{row}]" for output in self.outputs for row in first.stored_labels]
        y = np.concatenate([part.y for part in parts])
        row_data = {n: np.concatenate([p.row_data[n] for p in parts]) for n in first.row_data}
        return Data(schema, X, labels, pd.Index(distinct), y, row_data)


def _rows_in(labels: pd.Index) -> pd.Index:
    """The row in each cell's label, as text: 12 for lead[12]."""
    return labels.astype(str).str.replace(r"^.*\[|\]$", "", regex=True)
