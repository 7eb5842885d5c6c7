"""Reads a model's structure from a trace, in any format that a release has written."""

import json
from functools import lru_cache

import xarray as xr

from bayesgp.base.storable import decode, known_classes
from bayesgp.kernels import change_point, matern, oscillator, periodic, slopes  # noqa: F401
from bayesgp.likelihoods import amounts, standard  # noqa: F401
from bayesgp.model import gp  # noqa: F401  # a description can name any of these modules' classes
from bayesgp.model.structure import Structure
from bayesgp.trace.groups import FORMAT, FORMAT_KEY, SERIES_KEY, check_trace
from bayesgp.trace.upgrade import upgrade


def structure_of(idata: xr.DataTree) -> Structure:
    """The model that a trace describes. The user's classes must be defined, and unchanged."""
    check_trace(idata)
    if SERIES_KEY in idata.attrs:
        first = next(iter(idata.children), "label")
        raise ValueError(f"this takes one series at a time: give one, such as idata[{first!r}]")
    return read_description(idata.attrs["model"], int(idata.attrs[FORMAT_KEY]))


def read_description(description: str, version: int = FORMAT) -> Structure:
    """The model that this JSON, of this format, describes."""
    return _read(description, version, known_classes())


@lru_cache(maxsize=16)
def _read(description: str, version: int, classes: tuple[type, ...]) -> Structure:
    # One object for each description, so that its programs are built once, until a class changes.
    stored = json.loads(description)
    structure: Structure = decode(upgrade(stored, version))
    if structure.fingerprint is not None:
        structure.fingerprint.verify(structure.process)
    structure.observation_model.verify()
    return structure
