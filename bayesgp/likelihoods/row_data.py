"""Checks on what users give for new rows besides X and y, such as error bars or exposures."""

from typing import Any

from bayesgp.base.errors import listing
from bayesgp.data.schema import Data
from bayesgp.likelihoods.base import ObservationModel


def given_row_data(model: ObservationModel, row_data: Any, noise_sd: Any) -> dict[str, Any]:
    """The arguments `row_data` and `noise_sd` as one dictionary, of names that the model knows."""
    if row_data is not None and not (
        hasattr(row_data, "keys") and getattr(row_data, "ndim", 2) == 2
    ):
        raise TypeError(
            "row_data must give values by name, as in {'exposure': [...]}, "
            f"and not as a {type(row_data).__name__}"
        )
    given = (
        {} if row_data is None else {k: row_data[k] for k in row_data if row_data[k] is not None}
    )
    given |= {} if noise_sd is None else {"noise_sd": noise_sd}
    if unknown := [name for name in given if name not in model.row_data_names]:
        if "noise_sd" in unknown:
            raise ValueError(
                "noise_sd is for a fit with error bars; this one has a noise of its own"
            )
        known = listing(model.row_data_names) or "none"
        raise ValueError(f"this model has no row data called {listing(unknown)}; it has {known}")
    return given


def how_to_give(names: list[str], whose: str, rows: Data) -> str:
    """The end of a message that asks for this row data."""
    what = "error bars" if names == ["noise_sd"] else " and ".join(names)
    if set(names) <= set(columns := dict(rows.schema.row_columns)):
        return f"the {what} {whose}: give X the column {listing(map(columns.get, names))}"
    entries = ", ".join(f"{name!r}: ..." for name in names)
    argument = "noise_sd" if names == ["noise_sd"] else f"row_data={{{entries}}}"
    return f"the {what} {whose}: give {argument}"


def why_without_y(model: ObservationModel, rows: Data) -> str | None:
    """The reason why a new y cannot be described at these rows, if they lack some row data."""
    lacking = model.lacking_in(rows)
    return f"it needs {how_to_give(lacking, 'of the new rows', rows)}" if lacking else None
