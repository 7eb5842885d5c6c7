"""A target that holds classes, which the models code as whole numbers."""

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

#: Each ordered class adds a hyperparameter.
_MOST_CLASSES = 25


@dataclass(frozen=True)
class ClassSchema(Schema):
    """A schema that also knows the labels of y's two classes."""

    classes: tuple[Any, ...] = (0, 1)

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
                f"{listing(rare)}. For ordered classes, use likelihood=bg.Ordinal(). For others, "
                "fit each against the rest, as scikit-learn's OneVsRestClassifier does with "
                "BayesGPClassifier. For a count of successes, use bg.Binomial(trials)"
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
        return cls._of(schema, classes)

    @classmethod
    def _of(cls, schema: Schema, classes: list[Any]) -> Self:
        own = {entry.name: getattr(schema, entry.name) for entry in fields(Schema)}
        plain = (c if isinstance(c, str) or c % 1 else int(c) for c in classes)
        return cls(**own, classes=tuple(plain))

    @property
    def codes(self) -> tuple[int, ...]:
        """The number that stands for each class."""
        return tuple(range(len(self.classes)))

    def labels_of(self, y: Array) -> Array:
        """The classes that these numbers stand for."""
        return np.array(self.classes)[np.searchsorted(self.codes, y)]

    @property
    def outcome(self) -> str:
        return f"{self.target} = {self.classes[1]!r}"

    def read_target(self, table: Table, labels: pd.Index) -> Array:
        values = _labels(only_column("y", table, len(labels)))
        y = values.map(dict(zip(self.classes, self.codes, strict=True))).to_numpy(float)
        if (is_other := values.notna().to_numpy() & np.isnan(y)).any():
            raise ValueError(
                f"y must be {' or '.join(map(repr, self.classes))}, and is "
                f"{'neither' if len(self.classes) == 2 else 'none of them'} in rows "
                f"{listing(labels[is_other])}"
            )
        return y


@dataclass(frozen=True)
class OrderedSchema(ClassSchema):
    """A schema that knows y's classes, from the lowest up."""

    @classmethod
    def with_classes(cls, schema: Schema, y: Any) -> Self:
        """Those of an ordered categorical, seen or not; or else the whole numbers that y holds."""
        table = as_table(y, "y")
        values = only_column("y", table, len(table.frame))
        if getattr(values.dtype, "ordered", False):
            classes = _labels(values.cat.categories.to_series()).tolist()
        else:
            classes = sorted(set((numbers := _labels(values)).dropna()))
            if numbers.dtype == object:
                raise ValueError(
                    f"the order of {listing(classes)} is unknown: give y as "
                    "pd.Categorical(y, [lowest, ..., highest], ordered=True)"
                )
            if (is_part := (numbers % 1 > 0).to_numpy()).any():
                raise ValueError(
                    "a class must be a whole number, and y is not in rows "
                    f"{listing(values.index[is_part])}: double any half points. For shares use "
                    "likelihood=bg.Beta(), and for measurements Gaussian noise"
                )
        if len(classes) < 2:
            raise ValueError(f"y needs two classes or more, and has only {listing(classes) or 0}")
        if len(classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and Ordinal takes at most {_MOST_CLASSES}: use "
                "Gaussian noise, or for counts likelihood=bg.NegativeBinomial()"
            )
        return cls._of(schema, classes)

    @property
    def codes(self) -> tuple[int, ...]:
        """Rising whole numbers stand for themselves."""
        are_whole = all(isinstance(each, int) for each in self.classes)
        return self.classes if are_whole and min(np.diff(self.classes)) > 0 else super().codes

    @property
    def outcome(self) -> str:
        """With the order, which pandas makes alphabetical unless it is told."""
        return f"{self.target} ({' < '.join(map(str, self.classes))})"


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
