"""Containers, notebooks, logs, other BLAS libraries and other people's settings."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import matplotlib as mpl
import matplotlib.pyplot as plt
import numba
import psutil
import pymc as pm
import pytensor
import pytest
from rich import console
from threadpoolctl import threadpool_info, threadpool_limits

import bayesgp as bg
from bayesgp.runtime import blas_threads, progress
from bayesgp.runtime.jit import native
from bayesgp.runtime.machine import available_memory
from bayesgp.runtime.workers import Workers
from tests.helpers import fit


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000"}, 5_000),
        ("2:cpu:/c\n1:memory:/a", {"memory/a/memory.limit_in_bytes": "7000"}, 7_000),
        ("0::/", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(tmp_path) == expected


def test_a_loop_compiles_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert native(lambda a: a + 1)(1) == 2


def test_a_limit_for_each_thread_is_set_in_each_worker(monkeypatch):
    class Mkl(threading.local):
        internal_api, count = "mkl", 8

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    library = Mkl()
    monkeypatch.setattr(blas_threads, "_libraries", lambda: [library])
    with Workers(2) as workers:
        assert set(workers.map(lambda _: library.count, range(6))) == {1}
    assert library.count == 8


def test_blas_is_restored_when_the_first_thread_in_is_the_first_out():
    limit = blas_threads.single_threaded_blas
    with threadpool_limits(2), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for step in (limit.__enter__, limit.__exit__):
            first.submit(step).result()
            second.submit(step).result()
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


def test_other_libraries_settings_change_nothing_and_come_back(base):
    def answers():
        idata = fit(bg.GP(*base, noise=pm.Gamma.dist(2, 8)))
        return bg.predict(idata, [3.0]).f_mean.item(), str(bg.check(idata))

    expected = answers()
    theirs = {"data.sample_dims": ["sample"], "plot.max_subplots": 1}
    with pytensor.config.change_flags(floatX="float32"), az.rc_context(theirs):
        assert answers() == expected
        assert (pytensor.config.floatX, az.rcParams["plot.max_subplots"]) == ("float32", 1)


@pytest.mark.parametrize("is_notebook, start", [(False, ""), (True, "\r")])
def test_progress_is_plain_text_in_a_log_or_a_notebook(monkeypatch, capsys, is_notebook, start):
    monkeypatch.setattr(console, "_is_jupyter", lambda: is_notebook)
    monkeypatch.setattr(progress, "_LOG_PAUSE_SECONDS", (0.01, 0.01))
    shown, deadline = "", time.monotonic() + 30
    with Workers(progressbar=True) as workers:
        workers.stage("Sampling", 4)(completed=1)
        while "25%" not in shown and time.monotonic() < deadline:
            time.sleep(0.01)
            shown += capsys.readouterr().err
    assert f"{start}Sampling: 25% after" in shown
    assert "\x1b" not in shown


def test_a_figure_that_a_notebook_shows_as_a_result_is_not_shown_again(base_fit, monkeypatch):

    monkeypatch.setattr(mpl, "get_backend", lambda: "inline")
    figure = bg.plot_kernel(base_fit)
    assert plt.fignum_exists(figure.number)
    figure._repr_mimebundle_(include=None, exclude=None)  # as IPython does with a cell's result
    assert not plt.fignum_exists(figure.number)
