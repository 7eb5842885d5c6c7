"""The folder of results. A failure there loses no fit, and leaves nothing stale."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import xarray as xr
from filelock import FileLock, Timeout

import bayesgp as bg
from bayesgp.base.errors import listing
from bayesgp.trace.files import replacing

TRACE, FITTED, FIT_PLOT, PAGE = OF_FIT = ("trace.nc", "fitted.csv", "fit.png", "report.html")
_, FORECAST, FORECAST_PLOT, _ = OF_FORECAST = (TRACE, "forecast.csv", "forecast.png", PAGE)
TOTALS, EFFECTS = "totals.csv", "effects.csv"
#: What either command writes after the trace.
_OTHERS = (FITTED, FIT_PLOT, FORECAST, FORECAST_PLOT, TOTALS, EFFECTS, PAGE)
_LOCK = ".bayesgp.lock"


@contextmanager
def reserved(folder: Path, force: bool) -> Iterator[None]:
    """Make the folder, and keep other commands out. Any obstacle is found before the fit."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise ValueError(
                f"another command is writing in {folder}: give another --out"
            ) from None
        except OSError as error:
            raise ValueError(f"cannot write in the folder {folder}: {error.strerror}") from None
        held.callback(_remove, folder / _LOCK)
        earlier = [name for name in (TRACE, *_OTHERS) if (folder / name).exists()]
        if earlier and not force:
            raise ValueError(
                f"{folder} already holds {listing(earlier)}: use --force, or another --out"
            )
        yield


def _remove(lock: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file, and filelock removes it there
        lock.unlink()


def save_trace(idata: xr.DataTree, folder: Path) -> None:
    """Save the trace in `folder`, or else elsewhere, with an `OSError` that says where."""
    try:
        return bg.save(idata, folder / TRACE)
    except OSError as error:
        failure = f"could not write {folder / TRACE} ({error.strerror or error})"
    places: list[Callable[[], str | Path]] = [Path.cwd, tempfile.gettempdir, Path.home]
    for place in places:
        with suppress(OSError, RuntimeError):  # Path.home raises the second if there is no home.
            # A trace holds all the data, and others may be able to read these folders.
            spare = Path(place(), f"bayesgp-trace-{uuid.uuid4().hex[:8]}.nc")
            spare.touch(0o600, exist_ok=False)
            with ExitStack() as on_failure:
                on_failure.callback(spare.unlink)
                bg.save(idata, spare)
                on_failure.pop_all()
            break
    else:
        raise OSError(f"{failure}, nor in the current, temporary or home folder: the fit is lost")
    raise OSError(f"{failure}, so the fit is saved as {spare}")


@contextmanager
def following_trace(folder: Path) -> Iterator[None]:
    """Surround the writing of the other results, so that none from an earlier fit outlives it."""
    earlier = [path for name in _OTHERS if (path := folder / name).is_file()]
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
