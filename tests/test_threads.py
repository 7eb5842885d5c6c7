import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bayesgp as bg
from bayesgp.inference.model_density import ModelDensity
from bayesgp.runtime import lapack, workers
from bayesgp.runtime.workers import Workers


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: bg.GP(x, y, bg.Matern(), noise=bg.VaryingNoise()),
        lambda x, y: bg.GP(x, y, bg.RQ() + bg.Periodic(period=6) * bg.Matern(nu=1.2)),
        lambda x, y: bg.LinearModel(x, y, bg.RadialBasis(6), noise=bg.StudentTNoise()),
    ],
)
def test_threads_that_share_a_program_do_not_disturb_each_other(base, build, restless_threads):
    density = ModelDensity(build(*base).pymc_model, batch=8)
    points = density.unconstrain(density.draw_prior(800, np.random.default_rng(0)))
    with Workers(1) as one, Workers(4) as four:
        np.testing.assert_array_equal(density.evaluate(points, four), density.evaluate(points, one))


def test_overlapping_calls_hold_blas_to_one_thread_and_then_restore_it():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        first, second = Workers().__enter__(), Workers().__enter__()
        first.__exit__()
        during = threads()
        second.__exit__()
        assert (during, threads()) == ({1}, {2})


def test_large_tasks_get_fewer_threads_unless_the_user_says(monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 64)
    assert [Workers(task_bytes=size).cores for size in (10**6, 10**9, 10**10)] == [64, 4, 1]
    assert Workers(8, task_bytes=10**10).cores == 8


def test_a_pymc_sampler_meets_single_threaded_blas(base, monkeypatch):
    seen = []

    def cholesky(matrices, real=lapack.cholesky):
        seen.extend(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")
        return real(matrices)

    monkeypatch.setattr(lapack, "cholesky", cholesky)
    with bg.GP(*base).pymc_model as model, threadpool_limits(2):
        model.compile_logp(mode="FAST_COMPILE")({v.name: 0.0 for v in model.value_vars})
    assert set(seen) == {1}
