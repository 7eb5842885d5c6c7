"""A target that holds one of two classes, which the models code as 0 and 1."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.columns import classify
from bayesgp.data.containers import Table, as_table
from bayesgp.data.frames import only_column
from bayesgp.data.schema import Schema


@dataclass(frozen=True)
class ClassSchema(Schema):
    """A schema that also knows the labels of y's two classes."""

    classes: tuple[Any, Any] = (0, 1)

    @classmethod
    def with_classes(cls, schema: Schema, y: Any) -> Self:
        """The classes are in sorted order, unless y is a categorical, which has its own."""
        table = as_table(y, "y")
        values = only_column("y", table, len(table.frame))
        present = _labels(values).dropna().drop_duplicates()
        if len(present) > 2:
            counts = _labels(values).value_counts()
            rare = values.index[_labels(values).isin(counts.index[2:]).to_numpy()]
            raise ValueError(
                f"y must hold two classes, and it has {len(present):,} values: "
                f"{listing(counts.index)}. Those after the commonest two are in rows "
                f"{listing(rare)}. For more classes, fit each against the rest, as scikit-learn's "
                "OneVsRestClassifier does with BayesGPClassifier. For a count of successes, use "
                "bg.Binomial(trials)"
            )
        classes = sorted(present)
        if isinstance(values.dtype, pd.CategoricalDtype):
            ordered = _labels(values.cat.categories.to_series()).tolist()
            classes = ordered if len(ordered) == 2 else [c for c in ordered if c in classes]
        if len(classes) < 2:
            if not set(classes) <= {0, 1}:
                raise ValueError(
                    f"y is {listing(classes)} in every row, so the other class is unknown: give y "
                    "as True and False, or as a categorical of both"
                )
            classes = [0, 1]
        own = {entry.name: getattr(schema, entry.name) for entry in fields(Schema)}
        first, second = (c if isinstance(c, str) or c % 1 else int(c) for c in classes)
        return cls(**own, classes=(first, second))

    @property
    def outcome(self) -> str:
        return f"{self.target} = {self.classes[1]!r}"

    def read_target(self, table: Table, labels: pd.Index) -> Array:
        values = _labels(only_column("y", table, len(labels)))
        first, second = (values.isin([each]).to_numpy() for each in self.classes)
        if (is_other := values.notna().to_numpy() & ~first & ~second).any():
            raise ValueError(
                f"y must be {' or '.join(map(repr, self.classes))}, and is neither in rows "
                f"{listing(labels[is_other])}"
            )
        return np.where(first | second, second, np.nan)


def _labels(values: pd.Series) -> pd.Series:
    """Numbers and booleans as floats, and text as it is."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if pd.api.types.infer_dtype(values.dropna()) == "interval":  # as from pd.cut
        values = values.astype(object).map(str, "ignore")
    kind, plain = classify(values, "y")
    if kind not in ("numbers", "text"):
        raise TypeError(f"the classes in y must be numbers, booleans or text, not {kind}")
    return pd.Series(plain, dtype=float if kind == "numbers" else object)
