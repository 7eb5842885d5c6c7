"""A model for each of many series. Each is chosen when it is needed, so that workers can choose."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.base.arrays import combinations_in, extents
from bayesgp.base.errors import listing, printable
from bayesgp.data.labelling import Labelling
from bayesgp.data.schema import Data
from bayesgp.model.base import Model
from bayesgp.model.gp import GP
from bayesgp.runtime.settings import standard_settings
from bayesgp.selection.choice import chosen_model


class Unchosen(NamedTuple):
    """One series' rows, and the arguments to choose its model with."""

    data: Data
    arguments: dict[str, Any]


@standard_settings
def as_model(member: Model | Unchosen) -> Model:
    """The model itself, chosen now if it has not been."""
    return member if isinstance(member, Model) else chosen_model(member.data, **member.arguments)


class Models(Mapping[str, GP]):
    """From each series' label to its `GP`. Several columns' values are joined by commas."""

    def __init__(self, data: Data, labels: list[int], arguments: dict[str, Any]) -> None:
        schema, streams = data.schema, combinations_in(data.X, labels)
        groups = list(pd.Series(streams).groupby(streams).indices.values())
        # A column that only describes each series, such as its region, is no input of any.
        varies = np.any([extents(data.X[rows]) > 0 for rows in groups], axis=0)
        if not (inputs := np.flatnonzero(varies).tolist()):
            raise ValueError(
                f"no input varies within a series of {listing(schema.names_at(labels))}"
            )
        self.labelling = Labelling(schema.names_at(labels), {})
        self.rows: dict[str, Data] = {}
        self.members: dict[str, Model | Unchosen] = {}
        for rows in groups:
            values = [schema.columns[k].show(data.X[rows[0], k]) for k in labels]
            if (label := ", ".join(values)) in self.members:
                raise ValueError(f"two series would both be called {label!r}: rename one")
            own = replace(data.take(rows), schema=schema.keeping(inputs), X=data.X[rows][:, inputs])
            self.labelling.values[label], self.rows[label] = values, own
            self.members[label] = Unchosen(own, arguments)

    def __getitem__(self, label: str) -> GP:
        model = self.members[str(label)] = as_model(self.members[str(label)])
        assert isinstance(model, GP)
        return model

    def __contains__(self, label: object) -> bool:
        return str(label) in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __repr__(self) -> str:
        by = listing(self.labelling.by)
        return printable(f"A model for each of {len(self):,} series, by {by}: {listing(self, 5)}")
