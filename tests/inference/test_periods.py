"""A free period, whose posterior is a comb. `make validate` compares many more with quadrature."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.inference.combs import Comb
from bayesgp.inference.metropolis.comb_map import CombMap
from bayesgp.planning import periods
from tests.helpers import fit, value


def nightly(rows):
    """Some of 100 nights, with a sine whose period is a fraction of their spacing."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.choice(100, rows, replace=False)) + 0.05 * rng.standard_normal(rows)
    return x, np.sin(2 * np.pi * x / 0.7) + 0.1 * rng.standard_normal(rows)


def cycle(**others):
    return bg.Periodic(period=pm.LogNormal.dist(1, 1), **others)


@pytest.fixture(scope="module")
def aliased():
    """At whole x, the frequencies k ± 1/4.3 give just the same covariance, for every whole k."""
    x = np.arange(30.0)
    y = np.sin(2 * np.pi * x / 4.3) + 0.2 * np.random.default_rng(0).standard_normal(30)
    return bg.GP(x, y, cycle(amplitude=1, lengthscale=2), noise=0.2)


def test_a_period_far_below_the_spacing_is_found():
    idata = fit(bg.GP(*nightly(30), cycle()), predictive=False)
    assert value(idata, "period") == pytest.approx(0.7, rel=1e-3)
    new = np.linspace(0, 100, 300)
    found = bg.predict(idata, new)
    assert np.abs((found.f_mean - np.sin(2 * np.pi * new / 0.7)) / found.f_sd).max() < 4


def test_exact_aliases_get_the_mass_that_quadrature_gives(aliased):
    idata = fit(aliased, predictive=False)
    x, y = np.arange(30.0), idata.observed_data.y.values
    frequency = np.arange(0.001, 4, 0.001)
    sines = np.sin(np.pi * frequency[:, None, None] * (x[:, None] - x))
    K = np.exp(-(sines**2) / 2) + 9 * y.var() + 0.04 * np.eye(30)
    centred = y - y.mean()
    log_p = -(np.linalg.slogdet(K)[1] + np.linalg.solve(K, centred) @ centred) / 2
    mass = np.exp(log_p) * stats.lognorm(1, scale=np.e).pdf(1 / frequency) / frequency**2

    for alias in (1 / 4.3, 1 - 1 / 4.3, 1 + 1 / 4.3, 2 - 1 / 4.3):
        exact = mass[np.abs(frequency - alias) < 0.03].sum() / mass.sum()
        is_there = np.abs(1 / idata.posterior.period.values - alias) < 0.03
        error = np.sqrt(exact * (1 - exact) / az.ess(is_there.astype(float), method="mean"))
        assert exact > 0.02 and abs(is_there.mean() - exact) < 4 * error
    assert "which differ in period" in bg.check(idata).findings["convergence"].message


def test_a_map_fit_says_that_other_periods_fit_too(aliased):
    with pytest.warns(bg.FitWarning, match="other values of .*period fit too"):
        idata = fit(aliased, "map", predictive=False)
    assert not bg.check(idata).findings["convergence"].ok


def test_the_period_of_your_own_mean_is_searched_too():
    class Sine(bg.Mean):
        def values(self, x, period, phase):
            return pt.sin(2 * np.pi * x[:, 0] / period + phase)

    mean = Sine(period=pm.LogNormal.dist(1, 1), phase=pm.Normal.dist(1, 1))
    model = bg.GP(*nightly(30), bg.SE(amplitude=0.1, lengthscale=50), mean=mean)
    idata = fit(model, "map", predictive=False)
    assert value(idata, "mean_period") == pytest.approx(0.7, rel=1e-3)


@pytest.mark.filterwarnings("ignore:other periods fit too")
def test_a_search_that_is_cut_short_says_by_how_much(monkeypatch):
    monkeypatch.setattr(periods, "_MOST_FREQUENCIES", 600)
    x, y = nightly(30)
    with pytest.warns(bg.FitWarning, match="had to leave out the shortest"):
        idata = fit(bg.GP(x, y, cycle(amplitude=1, lengthscale=2)), "map", predictive=False)
    prior = stats.lognorm(1, scale=np.e)
    shortest = 1 / (1 / prior.isf(0.0004) + 600 / (12 * np.ptp(x)))
    assert idata.attrs["unsearched_prior"] == pytest.approx(prior.cdf(shortest), abs=0.005)


def test_the_fast_periodogram_ranks_the_true_period_with_its_aliases():
    x, y = nightly(60)
    draws = stats.lognorm(1, scale=np.e).rvs(20_000, random_state=0)
    peaks = periods.PeriodSearch(x[:, None], 0, y + x / 5, draws).peaks
    # Nightly times cannot well tell f from k ± f, so those peaks lead, in no sure order.
    assert len(peaks) > 500 and np.isclose(peaks[:10], 0.7, rtol=1e-3).any()


def test_a_warp_sends_draws_to_the_teeth_and_knows_their_density():
    centres, sds = np.array([0.0, 2.0]), np.array([0.01, 0.001])
    warp = CombMap.onto(Comb(0, np.zeros(1), centres, sds, np.zeros(2), (-3, 3)), df=5)
    u = stats.t(5).ppf(np.linspace(0.0005, 0.9995, 1_000))
    x = warp.forward(u)
    shares = (np.abs(x[:, None] - centres) < 6 * sds).mean(axis=0)
    np.testing.assert_allclose(shares, 0.4, atol=0.02)
    back, log_slope = warp.backward(x)
    np.testing.assert_allclose(back, u, atol=1e-8)
    np.testing.assert_allclose(np.exp(-log_slope), (warp.forward(u + 1e-7) - x) / 1e-7, rtol=1e-4)


@pytest.mark.study
def test_two_periods_are_found_together():
    x, y = nightly(50)
    kernel = cycle().named("fast") + bg.Periodic(period=pm.Uniform.dist(5, 30)).named("slow")
    idata = fit(bg.GP(x, y + 0.8 * np.sin(2 * np.pi * x / 11.3), kernel), predictive=False)
    found = value(idata, "fast_period"), value(idata, "slow_period")
    np.testing.assert_allclose(found, [0.7, 11.3], rtol=0.01)


@pytest.mark.study
def test_a_stars_rotation_converges_without_nuts(public_data):
    star = pd.read_csv(public_data / "rv_k2_131.csv")
    X, velocity = star[["time", "tel"]], star.mnvel - star.groupby("tel").mnvel.transform("mean")
    activity = bg.Periodic(period=pm.Uniform.dist(2, 30), on="time") * bg.SE(on="time")
    model = bg.GP(
        X,
        velocity,
        activity.named("star") + bg.Group(on="tel"),
        mean=bg.Fourier(0.3693038, 1, on="time"),
        noise=bg.KnownNoise(star.errvel, extra=None),
    )
    idata = fit(model)
    assert idata.attrs["sampler"] == "metropolis" and bg.check(idata).findings["convergence"].ok
    # Dai et al. 2017 give the planet's signal as 6.6 ± 1.5 m/s.
    sine, cosine = idata.posterior.mean_weights.values.reshape(4_000, -1).T[-2:]
    assert np.median(np.hypot(sine, cosine)) == pytest.approx(6.6, abs=1.5)
