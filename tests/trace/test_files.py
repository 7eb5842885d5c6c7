"""Whatever goes wrong with a file, no fit is lost and no wrong number is loaded."""

import errno
import signal
import stat
import subprocess
import sys
import threading
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import bayesgp as bg
from tests.helpers import fit

needs_unix = pytest.mark.skipif(sys.platform == "win32", reason="uses Unix's limits and modes")


@pytest.fixture(scope="module")
def point_fit(base):
    return fit(bg.GP(*base), "map")


@pytest.fixture
def saved(point_fit, tmp_path):
    bg.save(point_fit, tmp_path / "trace.nc")
    return tmp_path / "trace.nc"


@needs_unix
def test_a_full_disk_is_an_error_after_which_saving_works(saved):
    script = """
import gc, resource, bayesgp as bg
idata, limits = bg.load("trace.nc"), resource.getrlimit(resource.RLIMIT_FSIZE)
for room in (0, 3_000, 30_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        bg.save(idata, "trace.nc")
    except OSError as error:
        print(error.errno, error.filename)
    gc.collect()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
bg.save(idata, "second.nc")
"""
    before, folder = saved.read_bytes(), saved.parent
    run = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, 3 * f"{errno.EFBIG} trace.nc\n")
    assert saved.read_bytes() == before
    assert bg.load(folder / "second.nc").identical(bg.load(saved))
    assert len(list(folder.iterdir())) == 2


def test_ctrl_c_gets_through_a_save_and_spoils_nothing(
    base_fit, point_fit, saved, monkeypatch, request
):
    def interrupted(*arguments, real=xr.DataTree.to_netcdf, **options):
        signal.raise_signal(signal.SIGINT)
        return real(*arguments, **options)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread receives signals")
    before = base_fit.copy(deep=True)
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    # A shell's background job starts with this signal ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        bg.save(base_fit, saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert bg.load(saved).identical(point_fit)
    assert base_fit.identical(before)


def test_a_flipped_bit_anywhere_is_noticed(point_fit, saved):
    contents = saved.read_bytes()
    lengthscale = contents.index(point_fit.posterior["lengthscale"].values.tobytes())
    for place in [lengthscale, *np.linspace(0, len(contents) - 1, 300, dtype=int)]:
        damaged = bytearray(contents)
        damaged[place] ^= 1
        saved.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            bg.load(saved)


def test_a_file_that_another_program_has_open_is_in_use_and_its_edit_is_no_damage(saved):
    script = "import h5py; f = h5py.File('trace.nc', 'r+'); print(flush=True); input(); f.close()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=saved.parent, **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(ValueError, match="in use"):
            bg.load(saved)
        writer.communicate(b"\n")
    with h5py.File(saved, "r+") as file:
        file.attrs["author"] = "me"
    assert bg.load(saved).attrs["author"] == "me"


@needs_unix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(point_fit, saved, mode):
    saved.chmod(mode)
    bg.save(point_fit, saved)
    assert stat.S_IMODE(saved.stat().st_mode) == mode


HOURS = pd.date_range("2021-06-01", periods=20, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("1610-01-01", periods=20, freq="YS", unit="s"),
        pd.Index(HOURS, dtype=pd.ArrowDtype(pa.timestamp("us", "Europe/Berlin"))),
    ],
    ids=["before 1677", "zoned Arrow"],
)
def test_any_index_of_dates_comes_back(base, index, tmp_path):
    idata = fit(bg.GP(pd.Series(base[0], index), pd.Series(base[1], index)), "map")
    bg.save(idata, tmp_path / "trace.nc")
    assert bg.load(tmp_path / "trace.nc").identical(idata)
