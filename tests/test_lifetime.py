"""Models and traces share nothing, are freed when unused, and travel to other processes."""

import gc
import subprocess
import sys
import weakref

import cloudpickle
import numpy as np
import pymc as pm
import pytest

import bayesgp as bg
from tests.helpers import fit, problem


def test_editing_one_trace_changes_no_other(base):
    model = bg.GP(*base)
    edited, other = fit(model, "map"), fit(model, "map")
    expected = bg.predict(other.copy(deep=True), [3.0])
    for values in edited["constant_data"].data_vars.values():
        values.values[...] *= 2
    assert bg.predict(other, [3.0]).identical(expected)
    assert bg.predict(fit(model, "map"), [3.0]).identical(expected)


@pytest.mark.parametrize("noise", [None, pm.Gamma.dist(2, 10)], ids=["written out", "by PyMC"])
def test_a_fitted_model_is_freed(base, noise):
    model = bg.GP(*base, noise=noise)
    bg.predict(fit(model, "map"))
    likelihood = weakref.ref(problem(model).likelihood)
    del model
    gc.collect()
    assert likelihood() is None


def test_pymc_models_keep_their_density_in_another_process(base):
    x, y = base
    with pm.Model() as by_hand:
        gp = bg.Marginal(cov_func=bg.SE(amplitude=1, lengthscale=pm.LogNormal("lengthscale")))
        gp.marginal_likelihood("y", x[:, None], y, sigma=0.1)
    models = [bg.GP(x, y).pymc_model, by_hand]
    script = """
import pickle, sys
for model in pickle.load(sys.stdin.buffer):
    print(model.compile_logp(mode="FAST_COMPILE")({v.name: 0.0 for v in model.value_vars}))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], input=cloudpickle.dumps(models), capture_output=True
    )
    here = [
        model.compile_logp(mode="FAST_COMPILE")({v.name: 0.0 for v in model.value_vars})
        for model in models
    ]
    np.testing.assert_allclose(np.array(run.stdout.split(), float), here, err_msg=run.stderr)
