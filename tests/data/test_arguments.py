"""An argument means what it seems to, or its error names the cause."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_array_equal

import bayesgp as bg
from bayesgp.model.base import contents_of
from tests.data.common import X, fitted, model, se, x, y
from tests.helpers import fit

FRAME = pd.DataFrame(X, columns=["a", "b"])
DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module")
def idata():
    return fitted(x)


@pytest.mark.parametrize(
    "on",
    [
        [True, False],
        FRAME.columns == "a",
        pd.Series({"b": False, "a": True}),
        {"b": False, "a": True},
    ],
    ids=["list", "array", "series", "dictionary"],
)
def test_a_mask_chooses_columns(on):
    assert contents_of(model(FRAME, kernel=se(on=on))).structure.process.kernel.columns == {0}


@pytest.mark.parametrize("on", [True, [True], [True, 0]], ids=str)
def test_a_mask_must_cover_every_column(on):
    with pytest.raises(ValueError, match="True or False for each of the columns 'a', 'b'"):
        model(FRAME, kernel=se(on=on))


FLAGS = {
    "isotropic": lambda: se(isotropic="no"),
    "intercept": lambda: bg.LinearModel(x, y, intercept="no"),
    "predictive": lambda: fit(model(x), predictive="no"),
    "diag": lambda: bg.Marginal(cov_func=se()).predict(x, diag="no"),
    "pred_noise": lambda: bg.Marginal(cov_func=se()).predict(x, pred_noise="no"),
}


@pytest.mark.parametrize("name", FLAGS)
def test_text_is_no_flag(name):
    with pytest.raises(TypeError, match=f"{name} must be True or False, not 'no'"):
        FLAGS[name]()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("amplitude", {"kernel": se(amplitude=DAY)}),
        ("noise", {"noise": DAY}),
        ("nu", {"kernel": bg.Matern(nu=DAY)}),
        ("lengthscale", {"kernel": bg.Periodic(period=3, lengthscale=DAY)}),
    ],
)
def test_a_duration_is_refused_for_what_is_not_a_time(name, options):
    with pytest.raises(TypeError, match=f"{name} is a duration"):
        model(pd.date_range("2020", periods=12), **options)


#: Each gives something random, from a trace and a seed.
SEEDED = {
    "fit": lambda _, seed: fit(model(x), random_seed=seed).posterior_predictive.y,
    "sample_prior": lambda _, seed: bg.sample_prior(se(), x, draws=2, random_seed=seed).prior.f,
    "sample_functions": lambda idata, seed: (
        bg.sample_functions(idata, x, draws=2, random_seed=seed).predictions.f
    ),
    "replicate": lambda idata, seed: (
        bg.replicate(idata, draws=2, random_seed=seed).posterior_predictive.y
    ),
}


@pytest.mark.parametrize("name", SEEDED)
def test_a_random_state_is_a_seed_that_moves_on(idata, name):
    state = np.random.RandomState(0)
    first, second, again = (
        SEEDED[name](idata, seed).values for seed in (state, state, np.random.RandomState(0))
    )
    assert_array_equal(first, again)
    assert (first != second).all()


def test_checks_take_a_random_state(idata):
    first, again = (str(bg.check(idata, random_seed=np.random.RandomState(0))) for _ in range(2))
    assert first == again


@pytest.mark.parametrize("name", [*SEEDED, "check", "plot_checks", "plot_functions", "add_loo"])
def test_a_negative_seed_is_refused(idata, name):
    with pytest.raises(ValueError, match=r"random_seed must be .* not -1"):
        if name in SEEDED:
            SEEDED[name](idata, -1)
        elif name == "add_loo":
            gp = bg.Marginal(cov_func=se())
            with pm.Model():
                gp.marginal_likelihood("y", x, y, sigma=0.1)
            gp.add_loo(idata, random_seed=-1)
        else:
            getattr(bg, name)(idata, random_seed=-1)


@pytest.mark.parametrize("given", [[1, 2], 1.0, [{"noise": 1, "amplitude": 1}] * 2], ids=str)
def test_initial_values_need_names(given):
    with pytest.raises(TypeError, match="initvals must give values by name"):
        fit(model(x), initvals=given)


@pytest.mark.parametrize(
    ("family", "arguments"),
    [("Uniform", (5, 1)), ("Uniform", (1, 1)), ("HalfNormal", (-1,)), ("LogNormal", (np.nan, 1))],
)
def test_a_prior_with_invalid_parameters_is_named(family, arguments):
    with pytest.raises(ValueError, match=rf"prior of noise, {family}\(.*\), has invalid"):
        model(x, noise=getattr(pm, family).dist(*arguments))


def test_a_prior_whose_draws_underflow_is_valid():
    assert "Gamma(0.001, 0.001)" in str(model(x, noise=pm.Gamma.dist(0.001, 0.001)))


def test_a_huge_input_gives_the_prior(idata):
    found = bg.predict(idata, [1e300])
    assert (found.f_mean.item(), found.f_sd.item()) == (0, 1)


def test_a_huge_input_that_overflows_is_named():
    kernel = bg.Matern52(amplitude=1, lengthscale=2)
    with pytest.raises(ValueError, match="rows 1 of X are too large"):
        bg.predict(fitted(x, kernel=kernel), [1, 1e300])
    with pytest.raises(ValueError, match="rows 1 of X are too large"):
        bg.sample_prior(model(x, kernel=kernel), [1, 1e300], draws=1)
