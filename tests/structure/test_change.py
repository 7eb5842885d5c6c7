"""Change points and learned warps: their posteriors, and the advice that leads to them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, optimize, special

import bayesgp as bg
from bayesgp.trace.summary import dates_in_words
from examples.common import read
from models import change_point
from tests import reference
from tests.helpers import fit, value

NILE = read("nile.csv")
LEVEL = bg.Constant(amplitude=1)
X = np.linspace(0, 10, 80)
CHIRP = np.sin(X**3 / 60) + np.random.default_rng(0).normal(0, 0.1, 80)


@pytest.mark.filterwarnings("ignore:the optimiser found no peak")
def test_a_date_is_reported_in_the_zone_that_it_was_given_in(tmp_path):
    days = pd.date_range("2020-01-01", periods=20, tz="Asia/Tokyo")
    kernel = bg.ChangePoint(LEVEL, LEVEL, location=("2020-01-12 02:00", "2020-01-12 02:59"))
    bg.save(fit(bg.GP(days, np.arange(20) > 11, kernel, noise=0.1), "map"), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    [words] = dates_in_words(idata)
    assert words.startswith("As a date in Asia/Tokyo, location is about 2020-01-12 02:")
    assert idata.posterior_dates.location.dt.strftime("%d %H").item() == "11 17"


def test_the_nile_fell_in_1898_and_the_check_of_a_stationary_fit_says_so():
    changing, stationary = fit(change_point.build(NILE)), fit(bg.GP(NILE.year, NILE.volume))
    assert abs(value(changing, "location") - 1898) < 2
    assert bg.compare({"change": changing, "none": stationary}).index[0] == "change"
    note = bg.check(stationary).findings["stationarity"]
    assert (
        note.verdict == "note" and "reaches 1899" in note.evidence and "ChangePoint" in note.remedy
    )
    assert "stationarity" not in bg.check(changing).findings


def test_rival_locations_get_their_true_masses():
    """A pulse is fitted about as well by a change at its start as by one at its end."""
    x = np.arange(30.0)
    y = ((x > 9) & (x < 20)) + np.random.default_rng(0).normal(0, 0.1, 30)
    idata = fit(bg.GP(x, y, bg.ChangePoint(LEVEL, LEVEL, width=0.5), mean=0, noise=0.3))
    edges = np.linspace(0, 29, 1_161)
    s = special.expit(8 * (x - (edges[1:, None] + edges[:-1, None]) / 2))
    covariances = (np.outer(u, u) + np.outer(1 - u, 1 - u) + 0.09 * np.eye(30) for u in s)
    masses = special.softmax([reference.log_marginal(each, y) for each in covariances])
    draws, expected = idata.posterior.location.values, masses[edges[1:] <= 15].sum()
    assert 0.05 < expected < 0.95
    assert reference.share_error(draws < 15, expected, draws) < 4


def test_a_location_may_be_a_date_or_lie_between_two(tmp_path):
    dates = pd.to_datetime(NILE.year.astype(str))

    def model(x, location):
        side = bg.Constant(amplitude=200)
        return bg.GP(
            x, NILE.volume, bg.ChangePoint(side, side, location=location, width=400), noise=130
        )

    days = (dates - dates[0]).dt.days
    expected = model(days, (pd.Timestamp("1898-07-01") - dates[0]).days).log_marginal_likelihood()
    for location in ("1898-07-01", pd.Timestamp("1898-07-01"), np.datetime64("1898-07-01")):
        assert model(dates, location).log_marginal_likelihood() == pytest.approx(expected)

    bg.save(fit(model(dates, ("1880", "1950")), "map"), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")
    found = dates[0] + pd.Timedelta(days=idata.posterior.location.item())
    assert abs(idata.posterior_dates.location.values.item(0) - found) < pd.Timedelta("1s")
    assert dates_in_words(idata)[0].startswith("As a date, location is about 1898-")
    with pytest.raises(TypeError, match="holds dates, and location is 1898"):
        model(dates, 1898)
    with pytest.raises(ValueError, match="looks like a year"):
        model(dates, pm.Normal.dist(1900, 10))
    with pytest.warns(bg.FitWarning, match="outside the range of 'year', 1871 to 1970"):
        model(NILE.year, 30)


def test_a_learned_warp_is_the_kernel_of_the_integrated_slope():
    stretch = np.array([0.3, 0.5, 1, 4, 2])
    slopes = stretch / np.exp(np.log(stretch).mean())

    def slope(x):
        return slopes[0] + np.diff(slopes) @ special.expit(2 * (x - np.arange(2, 10, 2)))

    x = np.append(X, [-3, 14])
    warped = np.array([integrate.quad(slope, 0, end)[0] for end in x])
    kernel = (bg.SE(amplitude=1, lengthscale=1) + bg.Matern52(amplitude=1, lengthscale=3)).warped()
    model = bg.GP(X, CHIRP, kernel, mean=0, noise=0.1)
    joint = reference.se(warped, warped, 1, 1) + reference.matern52(warped, warped, 1, 3)
    expected = reference.log_marginal(joint[:80, :80] + 0.01 * np.eye(80), CHIRP)
    assert model.log_marginal_likelihood(stretch=stretch) == pytest.approx(expected)
    idata = fit(model, "map")
    idata.posterior.stretch[:] = stretch
    mean, _ = reference.conditional(joint, 0.01, CHIRP)
    np.testing.assert_allclose(bg.predict(idata, x[80:]).f_mean, mean, rtol=1e-6)


def test_a_learned_warp_starts_from_logs_that_centre_the_median_of_a_crowded_column(tmp_path):
    x = np.array([0, 0.01, 0.1, 1, 1, 10, 50, 100])
    knee = optimize.brentq(lambda c: np.arcsinh(100 / c) - 2 * np.arcsinh(1 / c), 1e-4, 10)
    logs = np.arcsinh(np.append(x, [-1, 300]) / knee) * 100 / np.arcsinh(100 / knee)
    joint, y = reference.se(logs, logs, 1, 30), np.sin(logs[:8] / 30)
    idata = fit(bg.GP(x, y, bg.SE(amplitude=1, lengthscale=30).warped(), mean=0, noise=0.1), "map")
    idata.posterior.stretch[:] = 1
    bg.save(idata, tmp_path / "trace.nc")
    found = bg.predict(bg.load(tmp_path / "trace.nc"), [-1, 300])
    np.testing.assert_allclose(found.f_mean, reference.conditional(joint, 0.01, y)[0], rtol=1e-6)


def test_a_chirp_is_advised_a_warp_which_finds_where_it_is_quick():
    note = bg.check(fit(bg.GP(X, CHIRP), "map")).findings["stationarity"]
    assert "high end of 'x'" in note.evidence and ".warped()" in note.remedy
    stretch = value(fit(bg.GP(X, CHIRP, bg.Matern52().warped()), "map"), "stretch")
    assert stretch[-1] > 4 * stretch[0]


def test_auto_gp_finds_a_shift_and_a_stretch():
    shifted = (X > 3.3) + np.random.default_rng(0).normal(0, 0.15, 80)
    assert f"bg.Shifts(at=[{X[X > 3.3][0]}])" in str(bg.auto_gp(X, shifted))
    jitter = np.random.default_rng(1).uniform(-0.04, 0.04, 80)  # a series gets no stretch
    assert ".warped()" in str(bg.auto_gp(X + jitter, CHIRP))


def walk_with_a_jump(place, height):
    """150 steps of sd 1, one of which is `height` larger, and leads to the row `place`."""
    x = np.arange(150)
    return x, np.cumsum(np.random.default_rng(place).standard_normal(150) + height * (x == place))


@pytest.mark.parametrize("place", [4, 70, 131, 146])
def test_auto_gp_finds_a_jump_in_a_random_walk_wherever_it_is(place):
    x, y = walk_with_a_jump(place, -12)
    idata = fit(bg.auto_gp(x, y), "map")
    assert idata.posterior.mean_feature.values[-1] == f"shift at {place}"
    # A walk is expected to stay where it is, and over ten steps it strays with this sd.
    assert abs(bg.predict(idata, [159]).f_mean.item() - y[-1]) < 2 * np.sqrt(10)


@pytest.mark.parametrize("place", [4, 45, 70, 141])
@pytest.mark.filterwarnings("ignore:other values of jump_location")
def test_a_fit_finds_a_jump_that_a_rough_kernel_could_absorb(place):
    x, y = walk_with_a_jump(place, -8)
    kernel = bg.Matern12() + bg.ChangePoint(bg.Constant(), bg.Constant()).named("jump")
    idata = fit(bg.GP(x, y + x / 2, kernel), "map")  # a slow change could also serve as the trend
    assert place - 1 < value(idata, "jump_location") < place


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: bg.ChangePoint(bg.SE, LEVEL), "before must be a kernel"),
        (lambda: bg.ChangePoint(LEVEL, LEVEL, location="soon"), "which is no date"),
        (lambda: bg.ChangePoint(LEVEL, LEVEL, location="01/06/2020"), "its day or its month"),
        (lambda: bg.GP(np.c_[X, X], X, bg.ChangePoint(LEVEL, LEVEL)), "along one column"),
        (lambda: bg.GP(X, X, bg.ChangePoint(LEVEL, LEVEL, location=(7, 2))), "the first and then"),
        (lambda: bg.GP(X, X, bg.ChangePoint(LEVEL, LEVEL).warped()), "measures no distances"),
        (lambda: bg.SE().warped("log").warped(), "moves its inputs already"),
        (lambda: bg.GP(X, X, bg.SE().warped(), solver="state_space"), "no state-space form"),
    ],
)
def test_what_cannot_work_is_refused_by_name(build, words):
    with pytest.raises((TypeError, ValueError), match=words):
        build()
