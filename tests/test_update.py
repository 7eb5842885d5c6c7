"""`update` gives what a new fit of all the rows would."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgp as bg
from tests.helpers import fit, value
from tests.inference.test_metropolis import errors_against, model_and_grid

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 60)
Y = np.sin(X) + 0.2 * rng.normal(size=60)


def update(idata, X, y, **options):
    return bg.update(idata, X, y, **({"random_seed": 2, "progressbar": False} | options))


@pytest.fixture(scope="module")
def first():
    return fit(model_and_grid(X[:50], Y[:50])[0])


def test_it_is_the_posterior_of_all_the_rows(first, tmp_path):
    before = first.copy(deep=True)
    bg.save(update(first, X[50:53], Y[50:53]), tmp_path / "trace.nc")
    later = update(bg.load(tmp_path / "trace.nc"), X[53:55], Y[53:55])
    assert first.identical(before)
    assert max(errors_against(model_and_grid(X[:55], Y[:55])[1], later)) < 4
    assert later.observed_data.row.values.tolist() == list(range(55))
    assert later.log_likelihood.y.shape == (4, 1000, 55) and "55 rows" in later.attrs["priors"]


def test_a_change_beyond_the_first_rows_is_found():
    t = np.arange(80.0)
    y = 3.0 * (t > 60) + np.random.default_rng(0).normal(0, 0.3, 80)
    kernel = bg.ChangePoint(bg.Constant(), bg.Constant())
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):  # there is no change yet
        old = fit(bg.GP(t[:40], y[:40], kernel), "map")
    assert 60 < value(update(old, t[40:], y[40:]), "location") < 61


def test_a_change_that_lay_in_a_gap_moves_to_where_the_new_rows_put_it():
    t = np.r_[0:20, 25:50].astype(float)
    y, sides = np.select([t < 20, t < 45], [0, 1], 2.9), [bg.Constant(amplitude=3)] * 2
    kernel = bg.ChangePoint(*sides, location=(0, 100), width=0.01)
    later = update(fit(bg.GP(t[:40], y[:40], kernel, mean=0, noise=0.2)), t[40:], y[40:])
    assert 44 - 0.05 < later.posterior.location.min() < later.posterior.location.max() < 45 + 0.05


@pytest.mark.parametrize("build", [bg.GP, bg.LinearModel, bg.auto_gp])
def test_default_priors_follow_all_the_rows(build):
    t, y = np.arange(48.0), np.random.default_rng(0).normal(0, np.repeat([0.01, 3], [8, 40]))
    later = update(fit(build(t[:8], y[:8]), "map"), t[8:], y[8:], random_seed=1)
    assert later.posterior.equals(fit(build(t, y), "map").posterior)
    assert value(later, "noise") > 1


@pytest.mark.parametrize(
    "noise",
    [pm.Gamma.dist(2, 10), bg.StudentTNoise(0.2, 4), bg.KnownNoise(0.2, pm.Gamma.dist(2, 10))],
)
def test_with_every_prior_given_it_is_the_fit_of_all_the_rows(noise):
    table = pd.DataFrame({"x": X[:24], "site": [*"ab" * 10, *"cccc"]})
    kernel = bg.SE(amplitude=1, lengthscale=pm.InverseGamma.dist(5, 5))
    kernel += bg.Group(on="site", amplitude=0.3)
    old, whole = (
        fit(bg.GP(table[:n], Y[:n], kernel, mean=0, noise=noise), "map") for n in (20, 24)
    )
    bars = {"noise_sd": 0.2} if isinstance(noise, bg.KnownNoise) else {}
    later = update(old, table[20:], Y[20:24], **bars)
    found, expected = (bg.predict(each, table[18:]).f_mean for each in (later, whole))
    np.testing.assert_allclose(found, expected, atol=2e-3)  # the optimiser's tolerance
    assert later.attrs["priors"] == whole.attrs["priors"]


@pytest.mark.parametrize(
    ("labels", "expected"), [(["p", "q"], ["p", "q"]), (["r0", "q"], ["20", "21"])]
)
def test_new_rows_keep_their_labels_unless_those_are_taken(labels, expected):
    old = fit(bg.GP(pd.Series(X[:20], [f"r{k}" for k in range(20)]), Y[:20]), "map")
    later = update(old, pd.Series(X[20:22], labels), Y[20:22])
    assert later.observed_data.row.values.tolist()[19:] == ["r19", *expected]


def test_refusals(first):
    with pytest.raises(TypeError, match="unexpected keyword argument 'drawz'"):
        update(first, [1.0], [1.0], drawz=3)
    with pytest.raises(ValueError, match="noise_sd is for a fit with error bars"):
        update(first, [1.0], [1.0], noise_sd=1)
    with pytest.raises(ValueError, match="give noise_sd"):
        update(fit(bg.GP(X, Y, noise=np.full(60, 0.2)), "map"), [1.0], [1.0])
    with pytest.raises(ValueError, match=re.escape("log")):
        update(fit(bg.GP(X, np.exp(Y), transform="log"), "map"), [1.0], [-1.0])
    with pytest.raises(ValueError, match="same inputs and different values"):
        update(fit(bg.GP(X[:5], Y[:5], noise=0), "map"), X[:1], [7.0])
    released = min(Path(__file__).parent.glob("release/format_1/*.nc"))
    with pytest.raises(ValueError, match="the trace lacks its priors"):
        update(bg.load(released), [1.0], [1.0])


def test_slips_with_a_frame_are_pointed_out():
    table = pd.DataFrame({"a": X, "b": X[::-1], "out": Y})
    idata = fit(bg.GP(table[["a", "b"]][:50], table.out[:50]), "map")
    with pytest.warns(UserWarning, match="y is called 'a', like an input"):
        update(idata, table[50:52], table.a[50:52])
    with pytest.warns(UserWarning, match="2 of the 52 rows are copies"):
        update(idata, table[48:50], table.out[48:50])
    with pytest.raises(ValueError, match="one row as a Series"):
        update(idata, table.iloc[50], table.out[50])
