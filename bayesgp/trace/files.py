"""Traces as netCDF files."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

from bayesgp.trace.groups import FORMAT, FORMAT_KEY, check_trace

type PathLike = str | os.PathLike[str]

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file that takes the place of `path` once it is whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def save(idata: xr.DataTree, path: PathLike) -> None:
    """Write a trace to one netCDF file. A file already there is replaced only by a whole one.

    Examples
    --------
    >>> bg.save(idata, folder / "trace.nc")
    >>> bg.load(folder / "trace.nc").identical(idata)
    True
    """
    check_trace(idata)
    checksums = {
        node.path: {name: {"fletcher32": True} for name, v in node.data_vars.items() if v.size > 1}
        for node in idata.subtree
    }
    with replacing(path) as temporary:
        idata.to_netcdf(temporary, engine="h5netcdf", encoding=checksums)


def load(path: PathLike) -> xr.DataTree:
    """Read a trace into memory. Nothing in the file is unpickled, imported or run."""
    file = Path(path).expanduser()
    with file.open("rb") as opened:
        start = opened.read(len(_HDF5_SIGNATURE))
    if not _HDF5_SIGNATURE.startswith(start):
        raise ValueError(f"{path} is not a bayesgp trace: it is not a netCDF-4 file")
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
            found = tree.attrs.get(FORMAT_KEY)
            if isinstance(found, np.integer) and found <= FORMAT:
                return tree.load()
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None
    if not isinstance(found, np.integer):
        raise ValueError(f"{path} is not a bayesgp trace: it has no {FORMAT_KEY} attribute")
    raise ValueError(
        f"{path} has format {found}, from a newer bayesgp; this one reads up to format {FORMAT}. "
        "Upgrade bayesgp"
    )
