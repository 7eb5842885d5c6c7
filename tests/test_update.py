"""`update` gives the posterior of all the rows, under the priors that the first rows set."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.inference.metropolis.adaptation import ProposalAdaptation
from tests import reference
from tests.helpers import fit
from tests.inference.test_metropolis import errors_against, model_and_grid, two_modes

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 60)
Y = np.sin(X) + 0.2 * rng.normal(size=60)


def update(idata, X, y, **options):
    return bg.update(idata, X, y, **({"random_seed": 2, "progressbar": False} | options))


@pytest.fixture(scope="module")
def first():
    return fit(model_and_grid(X[:50], Y[:50])[0])


def test_a_few_rows_are_taken_in_by_reweighting(first, monkeypatch, tmp_path):
    monkeypatch.delattr(ProposalAdaptation, "propose")
    before = first.copy(deep=True)
    bg.save(update(first, X[50:53], Y[50:53]), tmp_path / "trace.nc")
    later = update(bg.load(tmp_path / "trace.nc"), X[53:55], Y[53:55])
    assert first.identical(before) and later.attrs["reweighting_efficiency"] > 0.5
    assert max(errors_against(model_and_grid(X[:55], Y[:55])[1], later)) < 4
    assert later.observed_data.row.values.tolist() == list(range(55))
    assert later.log_likelihood.y.shape == (4, 1000, 55) and "55 rows" in later.attrs["priors"]
    assert bg.check(later).findings["convergence"].ok


def test_rows_that_move_the_posterior_far_bring_a_new_fit(first):
    x, y = np.append(X[:50], [2.0, 5.0]), np.append(Y[:50], [-2.0, 2.0])
    later = update(first, x[50:], y[50:])
    assert "reweighting_efficiency" not in later.attrs
    assert max(errors_against(model_and_grid(x, y)[1], later)) < 4


def test_several_modes_bring_a_new_fit():
    x, y = two_modes()
    later = update(fit(model_and_grid(x, y)[0], predictive=False), x[:1] + 0.01, y[:1])
    assert "reweighting_efficiency" not in later.attrs and "log_likelihood" not in later.children


def test_a_mode_without_draws_that_is_now_high_brings_a_new_fit(first):
    [mode, *_] = json.loads(first.attrs["modes"])
    marked = first.copy()
    marked.attrs = first.attrs | {"modes": json.dumps([mode, mode | {"mass": 0.0}])}
    assert "reweighting_efficiency" not in update(marked, X[50:51], Y[50:51]).attrs


def test_an_edited_trace_is_not_reweighted(first):
    edited = first.copy(deep=True)
    edited.observed_data.y.values[0] += 0.3
    assert "reweighting_efficiency" not in update(edited, X[50:51], Y[50:51]).attrs


def test_default_priors_stay_as_the_first_rows_set_them():
    x, y = X[:12], Y[:12]
    later = update(fit(bg.GP(x, y, bg.SE(), mean=0), "map"), 3 * X[12:20], Y[12:20], method="mcmc")
    spread, shortest, longest = (
        np.sqrt(np.mean(y**2)),
        np.median(np.diff(np.sort(x))),
        4 * np.ptp(x),
    )
    priors = [
        stats.lognorm(1, scale=spread),
        stats.lognorm(np.log(longest / shortest) / 3.92, scale=np.sqrt(longest * shortest)),
        stats.halfnorm(scale=spread),
    ]
    grid = reference.Grid(reference.se, np.append(x, 3 * X[12:20]), Y[:20], priors, cells=200)
    assert max(errors_against(grid, later)) < 4


@pytest.mark.parametrize(
    "noise",
    [pm.Gamma.dist(2, 10), bg.StudentTNoise(0.2, 4), bg.KnownNoise(0.2, pm.Exponential.dist(5))],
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


def test_varying_noise_and_a_linear_model_keep_their_scaling():
    old = fit(bg.LinearModel(X[:40], Y[:40], bg.Polynomial(5), noise=bg.VaryingNoise()), "map")
    later = update(old, X[40:], Y[40:])
    assert later.attrs["priors"] == old.attrs["priors"].replace("40 rows", "60 rows")
    assert later.posterior.noise_weights.shape == old.posterior.noise_weights.shape
    assert (bg.predict(later, X).f_sd < bg.predict(old, X).f_sd).mean() > 0.5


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
    with pytest.raises(ValueError, match="the trace lacks the prior of"):
        update(bg.load(released), [1.0], [1.0])


def test_slips_with_a_frame_are_pointed_out():
    table = pd.DataFrame({"a": X, "b": X[::-1], "out": Y})
    idata = fit(bg.GP(table[["a", "b"]][:50], table.out[:50]), "map")
    with pytest.warns(UserWarning, match="y is called 'a', like an input"):
        update(idata, table[50:52], table.a[50:52])
    with pytest.warns(UserWarning, match="holds all these rows already"):
        update(idata, table[48:50], table.out[48:50])
    with pytest.raises(ValueError, match="one row as a Series"):
        update(idata, table.iloc[50], table.out[50])
