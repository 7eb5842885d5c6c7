"""What a part of a kernel needs to know in order to bind itself to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.columns import Column
from bayesgp.data.schema import Data, Schema
from bayesgp.parameters import default_priors
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.default_priors import LogNormal
from bayesgp.parameters.given import Hyperparameter, in_unit
from bayesgp.parameters.spread import Spread
from bayesgp.parameters.vector import Unit


@dataclass(frozen=True)
class Scope:
    """The model's columns and declarations, and the part's own place in the kernel."""

    schema: Schema
    declarations: Declarations
    #: The training inputs; None outside a model, where nothing may depend on them.
    X: Any = None
    #: What the user calls those rows, and how much f varies over them.
    labels: Any = None
    spread: Any = None
    #: The size that a default amplitude should expect, and how many terms share it.
    scale: Callable[[], float] = lambda: 1.0
    terms: int = 1
    has_intercept: bool = False
    #: Whether x = 0 means something: the part is a factor beside one that varies, so that no
    #: intercept can absorb a shift, or else the user has set the prior of the intercept there.
    keeps_origin: bool = False
    #: The part's name, and what its hyperparameters' names start with. The whole kernel has none.
    name: str = ""
    prefix: str = ""

    @classmethod
    def of_model(
        cls, data: Data, declarations: Declarations, spread: Spread, has_intercept: bool
    ) -> "Scope":
        """The scope of a model's whole kernel."""
        scope = cls(data.schema, declarations, data.X, data.labels, spread)
        return replace(scope, scale=lambda: spread.within, has_intercept=has_intercept)

    @property
    def rows(self) -> Data:
        """The training inputs, for a check that names rows; outside a model, none."""
        X = np.empty((0, len(self.schema.columns))) if self.X is None else self.X
        labels = pd.RangeIndex(len(X)) if self.labels is None else self.labels
        return Data(self.schema, X, labels, labels, np.full(len(X), np.nan), {})

    def declare(self, name: str, request: Request) -> Any:
        """Declare one of the part's hyperparameters, and return its setting."""
        return self.declarations.scalar(self.prefix + name, request)

    def declare_amplitude(self, given: Hyperparameter) -> Any:
        """Declare the part's amplitude, and return its setting."""

        def default() -> LogNormal:
            return default_priors.amplitude(self.scale(), self.terms)

        given = in_unit(f"{self.prefix}amplitude", given, self.schema.target_unit)
        return self.declare("amplitude", Request(given, default, "y"))

    def of_part(self, name: str) -> "Scope":
        """The scope of a term or factor with this name."""
        return replace(self, name=name, prefix=f"{self.prefix}{name}_")

    def of_offsets(self) -> "Scope":
        """The scope of a part that must span all of f's spread, and not just that within levels."""
        if self.spread is None:
            return self
        return replace(self, scale=lambda: self.scale() * (self.spread.whole / self.spread.within))

    def in_logs(self, on: Sequence[int]) -> "Scope":
        """The scope of a kernel that sees the logs of these columns, which are plain numbers."""
        columns = (Column(c.name) if k in on else c for k, c in enumerate(self.schema.columns))
        if (X := self.X) is not None:
            X = X.copy()
            X[:, on] = np.log(X[:, on])
        return replace(self, schema=replace(self.schema, columns=tuple(columns)), X=X)

    def unit_of(self, on: Sequence[int]) -> Unit:
        """The unit of a distance along these columns."""
        return "days" if all(self.schema.columns[k].is_time for k in on) else "x"
