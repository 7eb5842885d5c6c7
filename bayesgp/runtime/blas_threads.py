"""Keeps BLAS from starting threads that would compete with ours."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from bayesgp.runtime.settings import SharedChange


class _ChangeInEachThread(SharedChange, threading.local):
    """Each thread counts its own blocks, and makes the change for itself."""


@_ChangeInEachThread
@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limits BLAS to one thread, in `with single_threaded_blas:`. Each of our threads enters it."""
    with _process_wide_limit, _limited(filter(_is_per_thread, _libraries())):
        yield


@SharedChange
@contextmanager
def _process_wide_limit() -> Iterator[None]:
    with _limited(library for library in _libraries() if not _is_per_thread(library)):
        yield


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: LibController) -> bool:
    """MKL, and OpenBLAS on OpenMP, have a limit for each thread. PyPI's OpenBLAS has just one."""
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


@contextmanager
def _limited(libraries: Iterable[LibController]) -> Iterator[None]:
    before = {library: library.get_num_threads() for library in libraries}
    try:
        for library in before:
            _set_threads(library, 1)
        yield
    finally:
        for library, count in before.items():
            _set_threads(library, count)


def _set_threads(library: LibController, count: int) -> None:
    # threadpoolctl ignores all but the first thread to set OpenBLAS's limit, until it is told to
    # forget that one. Ours is lifted by whichever thread finishes last.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()
