"""Fixtures for the tests, and the names that docstring examples may use."""

import gc
import os
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import bayesgp as bg

mpl.use("agg")
threadpool_limits(1)  # the test processes already fill the cores
settings.register_profile("quick", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("quick")
# PyTensor's rewrites make many small objects, and the collector would keep rescanning the imports.
gc.freeze()
gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def base():
    """20 even points on [0, 10], with y = sin x + noise of sd 0.1."""
    x = np.linspace(0, 10, 20)
    return x, np.sin(x) + 0.1 * np.random.default_rng(0).standard_normal(20)


@pytest.fixture(scope="session")
def base_fit(base):
    return bg.fit(bg.GP(*base), random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def public_data():
    if "BAYESGP_DATA" not in os.environ:
        pytest.skip("BAYESGP_DATA does not name the folder of public data sets")
    return Path(os.environ["BAYESGP_DATA"])


@pytest.fixture(autouse=True)
def _examples_and_figures(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        x, y = request.getfixturevalue("base")
        idata, folder = request.getfixturevalue("base_fit"), request.getfixturevalue("tmp_path")
        doctest_namespace.update(bg=bg, np=np, x=x, y=y, idata=idata, folder=folder)
    yield
    plt.close("all")
