"""A kernel of log x, against the same kernel given log x by hand."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgp as bg
from tests import own
from tests.helpers import fit

X, NEW = np.geomspace(1, 1e4, 25), np.array([3.0, 700.0])
Y = np.sin(np.log(X)) + 0.1 * np.random.default_rng(0).normal(size=25)


@pytest.mark.parametrize(
    "kernel",
    [bg.Matern52(), bg.RQ().named("a") + bg.Features() * bg.Periodic(period=6) + bg.Constant()],
    ids=repr,
)
def test_it_is_the_model_of_the_logs(kernel, tmp_path):
    model, by_hand = bg.GP(X, Y, kernel.warped("log")), bg.GP(np.log(X), Y, kernel)
    assert str(model).splitlines()[1:] == str(by_hand).splitlines()[1:]
    bg.save(fit(model, "map"), tmp_path / "trace.nc")
    ours, theirs = bg.load(tmp_path / "trace.nc"), fit(by_hand, "map")
    theirs["posterior"] = ours["posterior"]
    for derivative, chain_rule in [(None, 1), (True, NEW)]:
        found = bg.predict(ours, NEW, derivative=derivative)
        expected = bg.predict(theirs, np.log(NEW), derivative=derivative)
        for name in ("f_mean", "f_sd"):
            np.testing.assert_allclose(found[name] * chain_rule, expected[name], rtol=1e-6)


def test_a_users_kernel_is_still_examined():
    class Sum(bg.Kernel):
        def covariance(self, x, x2):
            return x[..., 0] + x2[..., 0]

    with pytest.raises(ValueError, match="covariance of Sum is not positive semidefinite"):
        bg.GP(X, Y, Sum().warped("log"))
    assert "growth" in str(bg.GP(X, Y, own.Gibbs(growth=pm.Normal.dist(0, 0.1)).warped("log")))


def test_what_has_no_log_is_refused():
    kernel = bg.SE().warped("log")
    with pytest.raises(ValueError, match="log of 'x', which is not above 0 in rows 0"):
        bg.GP(X - 1, Y, kernel)
    with pytest.raises(ValueError, match="not above 0 in rows 1"):
        bg.predict(fit(bg.GP(X, Y, kernel), "map"), [2, -1])
    with pytest.raises(TypeError, match="dates, which have no log"):
        bg.GP(pd.date_range("2020", periods=25), Y, kernel)
    with pytest.raises(ValueError, match="cannot search for a period"):
        bg.GP(X, Y, bg.Periodic(period=pm.LogNormal.dist(1, 0.3)).warped("log"))
