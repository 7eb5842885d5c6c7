"""`fit(executor=)` gives the draws of a local run."""

import os
import signal
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from distributed import Client, LocalCluster

import bayesgp as bg
from tests.helpers import fit

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")  # the runs are short
SHORT = {"draws": 100, "tune": 100, "chains": 2}


@pytest.fixture(scope="module")
def model():
    class Local(bg.Stationary):  # no worker could import it
        def correlation(self, r):
            return 1 / (1 + r**2)

    x = np.random.default_rng(0).uniform(0, 10, 60)
    return bg.GP(x, np.sin(x) + 0.1 * np.cos(99 * x), Local())


class Watched(Executor):
    """Counts the tasks, and calls `sabotage` once some are under way."""

    def __init__(self, executor, sabotage=lambda: None):
        self.executor, self.sabotage, self.count = executor, sabotage, 0

    def submit(self, *task):
        self.count += 1
        future = self.executor.submit(*task)
        if self.count == 12:
            self.sabotage()
        return future


def test_dask_gives_the_local_draws_also_when_a_worker_dies(model):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        victim, _ = client.run(os.getpid).values()
        executor = Watched(client.get_executor(), lambda: os.kill(victim, signal.SIGKILL))
        assert fit(model, executor=executor).identical(fit(model))
        assert victim not in client.run(os.getpid).values()
        assert 12 < executor.count < 100  # for over 5,000 evaluations
        spread = fit(model, "nuts", executor=client.get_executor(), **SHORT)
    assert spread.identical(fit(model, "nuts", **SHORT))


def test_a_plain_process_pool_serves_an_approximate_solver():
    x = np.linspace(0, 10, 200)
    model = bg.GP(x, np.sin(x) + 0.1 * np.cos(99 * x**2), bg.SE(), solver="weight_space")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert fit(model, executor=pool, **SHORT).identical(fit(model, **SHORT))


def test_anything_else_is_refused(model):
    with pytest.raises(TypeError, match=r"client.get_executor\(\), not str"):
        fit(model, executor="tcp://scheduler")
