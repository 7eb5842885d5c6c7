"""Users select from traces, sort them and thin them. The answer stays right, or is refused."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests.helpers import fit

pytestmark = pytest.mark.filterwarnings("ignore:the score is optimistic")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(20, 2)), columns=["a", "b"])
    return X, np.sin(6 * X.a) + X.b + 0.1 * rng.standard_normal(20)


@pytest.fixture(scope="module")
def idata(table):
    return fit(bg.GP(*table, mean="linear"))


def with_group(idata, name, change):
    changed = idata.copy()
    changed[name] = change(idata[name].to_dataset())
    return changed


def reversed_rows(group):
    return group.sortby("row", ascending=False)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda idata: idata.sel(input=["b", "a"]),
        lambda idata: idata.sel(column=["b", "a"]),
        lambda idata: with_group(idata, "posterior", lambda group: group.transpose("draw", ...)),
        lambda idata: with_group(idata, "observed_data", lambda group: group.sortby("y")),
        lambda idata: with_group(idata, "constant_data", reversed_rows),
        lambda idata: with_group(idata, "log_likelihood", reversed_rows),
    ],
)
def test_another_order_gives_the_same_answers(table, idata, reorder):
    other, new = reorder(idata), table[0][:3] + 0.1
    np.testing.assert_allclose(bg.predict(other, new).f_mean, bg.predict(idata, new).f_mean)
    ours, theirs = (bg.loo(each).elpd_i.sortby("row") for each in (idata, other))
    np.testing.assert_allclose(theirs, ours)


def test_one_group_thinned_is_paired_with_the_same_draws_of_the_others(idata):
    every = {"draw": slice(None, None, 2)}
    one = with_group(idata, "posterior", lambda group: group.isel(every))
    whole = idata.isel(every)
    assert bg.loo(one).elpd == bg.loo(whole).elpd
    assert bg.check(one).findings["calibration"] == bg.check(whole).findings["calibration"]


def test_one_chain_serves_with_or_without_its_dimension(idata):
    dropped, kept = idata.sel(chain=0), idata.sel(chain=[0])
    assert bg.predict(dropped).equals(bg.predict(kept))
    assert bg.check(dropped).findings == bg.check(kept).findings


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda idata: idata.sel(input=["a"]), "some are missing or repeated"),
        (lambda idata: idata.sel(column=["b", "b"]), "some are missing or repeated"),
        (lambda idata: idata.sel(row=slice(0, 9)), "fitted to 20 rows, and has 10"),
        (lambda idata: idata.sel(draw=slice(1_000, None)), "no draws"),
        (lambda idata: az.thin(idata, factor=5), "as az.thin returns"),
        (
            lambda idata: with_group(idata, "posterior", lambda g: g.stack(n=("chain", "draw"))),
            "stacked",
        ),
    ],
)
def test_a_trace_that_has_lost_something_is_refused(idata, spoil, cause):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ's own
        spoiled = spoil(idata)
    with pytest.raises(ValueError, match=cause):
        bg.predict(spoiled)


def test_a_single_draw_fits_and_is_doubted(table):
    with pytest.warns(bg.FitWarning, match="effective sample size") as caught:
        single = fit(bg.LinearModel(*table), draws=1, chains=1)
    assert caught[0].filename.endswith("helpers.py")
    assert np.isfinite(bg.predict(single).f_sd).all() and not bg.check(single).ok
    with pytest.warns(bg.FitWarning, match="its one draw"):
        bg.loo(single)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_stuck_chains_fail_convergence(idata):
    stuck = idata.copy(deep=True)
    for name in ("posterior", "log_prior", "log_likelihood"):
        for variable in stuck[name].data_vars.values():
            variable.values[:] = variable.values[:, :1]
    assert "R-hat" in bg.check(stuck).findings["convergence"].message
    assert not bg.check(stuck).findings["convergence"].ok
    with pytest.raises(ValueError, match="too few distinct"):
        bg.loo(stuck)


def test_the_predictive_groups_have_no_cliff_in_size():
    x = np.linspace(0, 1, 10_000)
    line = bg.LinearModel(x, x + np.random.default_rng(0).standard_normal(10_000))
    assert 30e6 < fit(line, "laplace").nbytes < 100e6
