"""Longitudes and latitudes in degrees, as points in space."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.data.columns import Column
from bayesgp.data.schema import Data, Schema

#: The Earth's mean radius, in km.
RADIUS = 6371.0088
RADIANS_PER_DEGREE = np.pi / 180
_LONGITUDE, _LATITUDE = {"lon", "long", "lng", "longitude"}, {"lat", "latitude"}
#: Beyond this latitude, rows that span this much longitude are taken to lie around a pole.
_POLAR_LATITUDE, _POLAR_SPAN = 75, 90

#: The positions of a longitude and of its latitude.
type Place = tuple[int, int]


def in_space(longitude: Any, latitude: Any, functions: Any = np) -> list[Any]:
    """The three coordinates of each place, in km. `functions` is NumPy or `pytensor.tensor`."""
    east, north = longitude * RADIANS_PER_DEGREE, latitude * RADIANS_PER_DEGREE
    from_axis = RADIUS * functions.cos(north)
    height = RADIUS * functions.sin(north)
    return [from_axis * functions.cos(east), from_axis * functions.sin(east), height]


def points_of(X: Array, place: Sequence[int]) -> Array:
    """The points in space of a pair of X's columns, with shape (rows, 3)."""
    return np.column_stack(in_space(*X[:, list(place)].T))


def named_place(schema: Schema, among: Iterable[int]) -> Place | None:
    """The two of these columns that are named like a longitude and a latitude, if just two are."""
    words = {k: _words_in(schema.names[k]) for k in among}
    east, north = ([k for k in words if words[k] & known] for known in (_LONGITUDE, _LATITUDE))
    return (east[0], north[0]) if len(east) == len(north) == 1 and east != north else None


def longitudes_in(data: Data) -> list[int]:
    """The columns that are longitudes in degrees, by their names and their values."""
    columns = [k for k, column in enumerate(data.schema.columns) if _is_in_degrees(column)]
    place = named_place(data.schema, columns)
    if place and np.abs(data.X[:, place[1]]).max() > 90:
        return []
    names = _LONGITUDE if place else _LONGITUDE - {"long"}
    named = (k for k in columns if _words_in(data.schema.names[k]) & names)
    return [k for k in named if np.abs(data.X[:, k]).max() <= 360]


def place_off_the_map(data: Data, names: list[str]) -> list[str]:
    """A longitude and a latitude among these columns, if only the sphere has their distances."""
    schema = data.schema
    among = (k for k in map(schema.names.index, names) if _is_in_degrees(schema.columns[k]))
    place = named_place(schema, among)
    return schema.names_at(place) if place and why_not_flat(data.X, place) else []


@cache
def _words_in(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}


def _is_in_degrees(column: Column) -> bool:
    return column.kind == "numbers" and (column.unit or "deg").lower().startswith(("deg", "°"))


def place_among(schema: Schema, on: tuple[int, ...], is_given: bool) -> Place:
    """The longitude and the latitude among these columns: in the user's order, or else by name."""
    named = named_place(schema, on)
    place = on if is_given or named is None else named
    if len(place) != 2 or (named and place != named):
        raise ValueError(
            f"sphere=True needs on=(longitude, latitude), in that order, and not "
            f"{listing(schema.names_at(on))}"
        )
    for column in (schema.columns[k] for k in place):
        if not _is_in_degrees(column):
            found = column.unit or column.kind
            raise ValueError(f"sphere=True needs degrees, and column {column.name!r} has {found}")
    return place[0], place[1]


def refuse_off_globe(rows: Data, place: Sequence[int]) -> None:
    """Raise an error that names the rows that are no longitude and latitude in degrees."""
    for k, what, most in zip(place, ("longitude", "latitude"), (360, 90), strict=True):
        if (is_off := np.abs(rows.X[:, k]) > most).any():
            raise ValueError(
                f"sphere=True reads column {rows.schema.names[k]!r} as a {what} in degrees, but "
                f"it is beyond ±{most} in rows {listing(rows.labels[is_off])}: give "
                "on=(longitude, latitude), in that order"
            )


def why_not_flat(X: Array, place: Place) -> str | None:
    """Why a flat map would have the wrong neighbours; None if not, or if these are no degrees."""
    longitude, latitude = X[:, list(place)].T
    if np.abs(longitude).max() > 360 or np.abs(latitude).max() > 90:
        return None
    if np.abs(latitude).max() > _POLAR_LATITUDE and np.ptp(longitude) > _POLAR_SPAN:
        return "lie around a pole"
    if np.ptp(longitude) > 180:  # then some rows are closer the other way round
        return f"lie on both sides of the seam at {180 if longitude.min() < 0 else 0}°"
    return None


def unbroken(longitude: Array, known: Array) -> Array:
    """Longitudes, moved by whole turns so that a map of the `known` is cut at their widest gap."""
    ordered = np.sort(known % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    if np.ptp(known) <= 360 - gaps.max() + 1e-9:  # they are unbroken as they stand
        return longitude
    west = (ordered[gaps.argmax()] + gaps.max() / 2) % 360 - 360
    return west + (longitude - west) % 360
