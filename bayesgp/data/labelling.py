"""The labels of many series, and which rows of a table belong to each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, warn
from bayesgp.data.columns import Column, respelled


class Labelling(NamedTuple):
    """The columns that label the series, and by label, each one's values in them, as text."""

    by: list[str]
    values: dict[str, list[str]]

    @classmethod
    def of_keys(cls, labels: list[str]) -> "Labelling":
        """For series that have only the keys of a dictionary to go by."""
        return cls(["series"], {label: [label] for label in labels})

    def rows_of(self, table: pd.DataFrame) -> dict[str, Array]:
        """The positions of each series' rows. A labelling column that it lacks fits them all."""
        names = respelled(map(str, table), self.by)
        if not (present := [k for k, name in enumerate(self.by) if name in names]):
            return dict.fromkeys(self.values, np.arange(len(table)))
        spelled = pd.DataFrame(
            {k: self._as_spelled(k, table.iloc[:, names.index(self.by[k])]) for k in present}
        )
        groups = {key: own.index.to_numpy() for key, own in spelled.groupby(present)}
        keys = {label: tuple(own[k] for k in present) for label, own in self.values.items()}
        if unknown := [", ".join(key) for key in groups.keys() - keys.values()]:
            message = f"there is no fit of the series {listing(sorted(unknown))}"
            if len(unknown) == len(groups):
                raise ValueError(f"{message}; there is of {listing(self.values, 5)}")
            warn(f"{message}, so those rows are left out")
        return {label: groups[key] for label, key in keys.items() if key in groups}

    def joined(self, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """Each series' rows in turn, beside its labels."""
        labelled = (
            pd.DataFrame(dict(zip(self.by, self.values[label], strict=True)), range(len(own))).join(
                own.drop(columns=self.by, errors="ignore").reset_index(drop=True)
            )
            for label, own in tables.items()
        )
        return pd.concat(labelled, ignore_index=True)

    def _as_spelled(self, k: int, cells: pd.Series) -> pd.Index:
        known = tuple(dict.fromkeys(own[k] for own in self.values.values()))
        return Column(self.by[k], "text", levels=known).as_spelled(cells)
