"""What is kept between calls on a trace, and what is not."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import bayesgp as bg
from bayesgp.runtime import lapack, memory
from bayesgp.runtime.memory import Store
from bayesgp.trace.posterior import Posterior
from tests.helpers import fit


def test_a_second_prediction_factorises_nothing(base_fit, monkeypatch):
    expected = bg.predict(base_fit, [1.0, 2.0])
    monkeypatch.setattr(lapack, "cholesky", None)
    np.testing.assert_allclose(bg.predict(base_fit, [2.0]).f_upper, expected.f_upper[1:])


@pytest.mark.parametrize("solver", ["dense", "vecchia"])
def test_editing_one_trace_changes_its_own_predictions_and_no_others(base, solver):
    edited = fit(bg.GP(*base, bg.SE(amplitude=1, lengthscale=2), noise=0.1, solver=solver), "map")
    edited, untouched = edited.copy(deep=True), edited.copy(deep=True)
    expected = bg.predict(edited, [3.0]).f_mean.item()
    edited.constant_data.X.values[:] += 1
    assert bg.predict(untouched, [3.0]).f_mean.item() == expected
    assert bg.predict(edited, [4.0]).f_mean.item() == pytest.approx(expected)


def test_the_solver_goes_with_its_trace(base):
    idata = fit(bg.GP(*base, bg.SE(amplitude=1, lengthscale=3), noise=0.1), "map")
    solver = weakref.ref(Posterior.of(idata).marginal.solver)
    assert solver() is Posterior.of(idata).marginal.solver
    del idata
    gc.collect()
    gc.collect()  # the first pass frees the trace, and that lets go of the solver
    assert solver() is None


def test_a_full_store_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(memory, "_STORE_BYTES", 250)
    store, (a, b, c, d) = Store(), np.arange(4.0)[:, None]
    store.put(a, "a", 100)
    store.put(b, "b", 100)
    store.get(a)
    store.put(c, "c", 100)
    store.put(d, "d", 300)
    assert [store.get(key) for key in (a, b, c, d)] == ["a", None, "c", None]


@pytest.mark.parametrize("solver", ["dense", "weight_space"])
def test_a_model_pickles_after_it_has_been_used(base, solver):
    model, values = (
        bg.GP(*base, bg.SE(), solver=solver),
        {"amplitude": 1, "lengthscale": 2, "noise": 0.1},
    )
    expected = model.log_marginal_likelihood(**values)
    names = [v.name for v in model.pymc_model.free_RVs]
    copy = pickle.loads(pickle.dumps(model))
    assert copy.log_marginal_likelihood(**values) == expected and names == list(values)
