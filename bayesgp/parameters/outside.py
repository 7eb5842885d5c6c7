"""Hyperparameters of a kernel that is used outside our models, as numbers or users' variables."""

from typing import Any

import pytensor.tensor as pt

from bayesgp.base.arrays import Tensor
from bayesgp.parameters.declare import Declarations, Request
from bayesgp.parameters.given import in_days
from bayesgp.parameters.priors import is_prior
from bayesgp.parameters.settings import Free


class GivenValues(Declarations):
    """Takes each value as it is given, and notes the hyperparameters that have none."""

    def __init__(self) -> None:
        super().__init__()
        self.missing: list[str] = []

    def along(self, name: str, dim: str | None, requests: dict[str, Request]) -> tuple[Any, ...]:
        values = [in_days(name, r.given, r.unit == "days") for r in requests.values()]
        if any(value is None or is_prior(value) for value in values):
            self.missing.append(name)
            return tuple(1.0 for _ in values)
        return tuple(
            value if isinstance(value, float) else self._take(_entry(name, value, k, len(values)))
            for k, value in enumerate(values)
        )

    def _take(self, value: Tensor) -> Any:
        return value


class GivenVariables(GivenValues):
    """Gathers the variables into a θ, which leaves the bound kernel free of the user's graph."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Tensor] = []

    def _take(self, value: Tensor) -> Free:
        self._entries.append(value)
        return Free(len(self._entries) - 1)

    @property
    def theta(self) -> Tensor:
        """The vector of the variables gathered so far."""
        return pt.stack(self._entries) if self._entries else pt.zeros(0)


def _entry(name: str, value: Tensor, position: int, count: int) -> Tensor:
    """A variable is one value for all `count` columns, or a vector with one for each."""
    if value.type.shape not in [(), (count,), (None,)]:
        raise ValueError(f"{name} takes {count} value(s), but its shape is {value.type.shape}")
    return (pt.specify_shape(value, count)[position] if value.ndim else value).astype("float64")
