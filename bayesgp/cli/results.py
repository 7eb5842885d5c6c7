"""The folder of results. A failure there loses no fit, and leaves nothing stale."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import xarray as xr

import bayesgp as bg
from bayesgp.base.errors import listing
from bayesgp.trace.files import replacing

TRACE, FITTED, FIT_PLOT, PAGE = OF_FIT = ("trace.nc", "fitted.csv", "fit.png", "report.html")
_, FORECAST, FORECAST_PLOT, _ = OF_FORECAST = (TRACE, "forecast.csv", "forecast.png", PAGE)


def prepare(folder: Path, names: Sequence[str], force: bool) -> None:
    """Make the folder. Any obstacle is found now, before the fit has cost anything."""
    if not force and (earlier := [name for name in names if (folder / name).exists()]):
        raise ValueError(
            f"{folder} already holds {listing(earlier)}: use --force, or another --out"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write in the folder {folder}: {error.strerror}") from None


def save_trace(idata: xr.DataTree, folder: Path) -> None:
    """Save the trace in `folder`, or else elsewhere, with an `OSError` that says where."""
    try:
        return bg.save(idata, folder / TRACE)
    except OSError as error:
        failure = f"could not write {folder / TRACE} ({error.strerror or error})"
    places: list[Callable[[], str | Path]] = [Path.cwd, tempfile.gettempdir, Path.home]
    for place in places:
        with suppress(OSError, RuntimeError):  # Path.home raises the second if there is no home.
            bg.save(idata, spare := Path(place(), f"bayesgp-trace-{uuid.uuid4().hex[:8]}.nc"))
            break
    else:
        raise OSError(f"{failure}, nor in the current, temporary or home folder: the fit is lost")
    raise OSError(f"{failure}, so the fit is saved as {spare}")


@contextmanager
def following_trace(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Surround the writing of the other results, so that none from an earlier fit outlives it."""
    earlier = [path for name in names[1:] if (path := folder / name).is_file()]
    try:
        # An empty file, unlike none, hands its permissions on to the one that replaces it.
        for path in earlier:
            try:
                with replacing(path) as empty:
                    empty.touch()
            except OSError:
                path.unlink()
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise OSError(
            f"the fit is saved as {folder / TRACE}, but not every other result ({cause})"
        ) from error
    finally:
        for path in earlier:
            if path.exists() and not path.stat().st_size:
                path.unlink()
