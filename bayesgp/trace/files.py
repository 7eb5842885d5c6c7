"""Traces as netCDF files."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from bayesgp.runtime.waiting import in_a_thread
from bayesgp.trace.checksum import checksum_line, fails_checksum
from bayesgp.trace.groups import FORMAT, FORMAT_KEY, check_trace

type PathLike = str | os.PathLike[str]

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file that takes the place of `path`, and its permissions, once it is whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is a device or a pipe, and not a file")
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        # What replaces a private file must not be readable by others meanwhile.
        temporary.touch(0o600 if target.exists() else 0o666)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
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
    with replacing(path) as temporary, temporary.open("wb") as file:
        # HDF5 can crash the process after a write fails, so it writes to memory, and we to disk.
        contents = in_a_thread(lambda: _as_netcdf(idata.copy()))  # a copy has no parent
        file.write(contents)
        file.write(checksum_line(contents))


def _as_netcdf(idata: xr.DataTree) -> bytes:
    encoding = {
        node.path: {name: _encoding(v) for name, v in node.to_dataset(False).variables.items()}
        for node in idata.subtree
    }
    # Given no buffer, xarray returns a view of its own. If a traceback holds that view, Python 3.12
    # can crash when it collects them.
    buffer: Any = io.BytesIO()
    idata.to_netcdf(buffer, engine="h5netcdf", encoding=encoding)
    return buffer.getvalue()


def _encoding(variable: xr.Variable) -> dict[str, Any]:
    encoding: dict[str, Any] = {}
    if variable.dtype.kind in "biufmM" and variable.ndim and variable.size:
        encoding["fletcher32"] = True  # HDF5's own checksum, which other programs verify too
    if variable.dtype.kind == "M":
        # As NumPy counts them. xarray counts from the first date, which can overflow.
        unit, _ = np.datetime_data(variable.dtype)
        encoding |= {"units": f"{_TIME_UNITS[unit]} since 1970-01-01", "dtype": "int64"}
    return encoding


def load(path: PathLike) -> xr.DataTree:
    """Read a trace into memory. Nothing in the file is unpickled, imported or run."""
    with Path(path).expanduser().open("rb") as file:
        return in_a_thread(lambda: _read(file, path))


def _read(file: BinaryIO, path: PathLike) -> xr.DataTree:
    if _is_locked(file.name):
        raise ValueError(f"{path} is in use: another program has it open for writing")
    if fails_checksum(file):
        raise ValueError(f"{path} is truncated or damaged: it does not match its checksum")
    file.seek(0)
    if not _HDF5_SIGNATURE.startswith(start := file.read(len(_HDF5_SIGNATURE))):
        raise ValueError(f"{path} is not a bayesgp trace: it is not a netCDF-4 file")
    if start != _HDF5_SIGNATURE:
        raise ValueError(f"{path} is truncated or damaged: it has only {len(start)} bytes")
    times: dict[str, Any] = {
        # xarray's default, nanoseconds, spans only 1677 to 2262. A finer unit in the file wins.
        "decode_times": xr.coders.CFDatetimeCoder(use_cftime=False, time_unit="s"),
        "decode_timedelta": xr.coders.CFTimedeltaCoder(decode_via_units=False),
    }
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort", **times) as tree:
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


def _is_locked(name: str) -> bool:
    """Whether a writer holds HDF5's lock. What it has written so far would look like damage."""
    import h5py

    try:
        h5py.File(name, "r").close()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
