"""Totals and residuals, against Gaussian algebra; and the report that opens with them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from tests.helpers import fit

#: Four Monte Carlo errors of a mean of 4,000 draws, in sds; and of their sd, as a share.
MEAN_ERROR, SD_ERROR = 4 / 4_000**0.5, 4 / 8_000**0.5
DAYS = pd.date_range("2024-01-01", periods=70, name="day")


def rough(t):
    return np.exp(-np.abs(t[:, None] - t) / 20)


@pytest.fixture(scope="module")
def known():
    """A fit to 50 days, and the mean and covariance of f on the next 20."""
    K, y = rough(np.arange(70.0)), np.random.default_rng(0).normal(size=50)
    gain = np.linalg.solve(K[:50, :50] + 0.25 * np.eye(50), K[:50, 50:]).T
    model = bg.GP(DAYS[:50], y, bg.Matern12(amplitude=1, lengthscale=20), mean=0, noise=0.5)
    return fit(model), gain @ y, K[50:, 50:] - gain @ K[:50, 50:]


def assert_sums(found, weights, mean, covariance):
    sd = np.sqrt(np.einsum("gi,ij,gj->g", weights, covariance, weights))
    assert (np.abs(found["mean"] - weights @ mean) < MEAN_ERROR * sd).all()
    np.testing.assert_allclose(found.sd, sd, rtol=SD_ERROR)


def test_totals_by_month_have_the_joint_moments(known):
    idata, mean, covariance = known
    found = bg.total(idata, horizon=20, by=pd.Grouper(key="day", freq="MS"), random_seed=1)
    assert found.index.month.tolist() == [2, 3]
    months = 1.0 * (DAYS[50:].month.to_numpy() == [[2], [3]])
    assert_sums(found, months, mean, covariance + 0.25 * np.eye(20))


def test_a_weighted_average_of_the_curve_leaves_the_noise_out(known):
    idata, mean, covariance = known
    X = pd.DataFrame({"day": DAYS[50:], "area": np.arange(1.0, 21)})
    found = bg.total(idata, X, weights="area", average=True, of="mu", random_seed=1)
    assert_sums(found, X.area.to_numpy()[None] / X.area.sum(), mean, covariance)


def test_a_mean_that_one_draw_decides_is_left_out_and_the_median_stays():
    """Far from the data, log mu is N(0, 6²). Beside them it is known well."""
    kernel = bg.SE(amplitude=6, lengthscale=1)
    idata = fit(bg.GP([0.0, 1], [1.0, 2], kernel, mean=0, noise=0.1, transform="log"))
    near, far = (bg.total(idata, [x], of="mu", random_seed=1).iloc[0] for x in (0.0, 50.0))
    assert near[["mean", "sd"]].notna().all() and far[["mean", "sd"]].isna().all()
    assert abs(np.log(far["median"])) < 6 * MEAN_ERROR * np.sqrt(np.pi / 2)


@pytest.mark.filterwarnings("ignore:left out 1 of")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"by": "shop"}, "no column 'shop'"),
        ({"horizon": 2, "weights": [1, np.nan]}, "weights is missing"),
        ({"horizon": 2, "weights": [1, -1], "average": True}, "add up to 0"),
        ({"X": pd.to_datetime(["2024-05-01", None])}, "needs every row's inputs"),
        ({"of": "f"}, "of must be one of"),
    ],
)
def test_a_total_that_would_mislead_is_refused(known, arguments, words):
    with pytest.raises(ValueError, match=words):
        bg.total(known[0], **arguments)


@pytest.mark.parametrize("shared", [0.0, 0.6])
def test_a_grand_total_has_the_spread_that_shared_shocks_give(shared):
    count, length, rng = 6, 900, np.random.default_rng(0)
    shocks = rng.normal(size=(1 + count, length)) @ np.linalg.cholesky(rough(np.arange(length))).T
    Y = np.sqrt(shared) * shocks[0] + np.sqrt(1 - shared) * shocks[1:]
    kernel = bg.Matern12(amplitude=1, lengthscale=20)
    models = {k: bg.GP(np.arange(length), y, kernel, mean=0, noise=0.01) for k, y in enumerate(Y)}
    idata = fit(models, predictive=False, draws=10)
    each = bg.total(idata, horizon=1, by="series", random_seed=1).sd
    whole = bg.total(idata, horizon=1, random_seed=1).sd.item()
    # The variance of the past's summed errors is itself estimated from so many of them.
    error = np.hypot(4 / np.sqrt(2 * length), SD_ERROR)
    assert whole == pytest.approx(each.mean() * np.sqrt(count + count * 5 * shared), rel=error)


def test_series_that_end_at_different_times_have_no_common_horizon():
    kernel, y = bg.SE(amplitude=1, lengthscale=2), np.sin(np.arange(20))
    idata = fit({n: bg.GP(np.arange(n), y[:n], kernel, noise=0.1) for n in (15, 20)})
    with pytest.raises(ValueError, match="end at different times, '15' on 14 and '20' on 19"):
        bg.total(idata, horizon=2)


def test_residuals_are_those_of_fits_without_each_row(known):
    table, K = bg.residuals(known[0], ci_prob=0.9), rough(np.arange(50.0)) + 0.25 * np.eye(50)
    assert table.day.tolist() == DAYS[:50].tolist()
    for k, row in table.iterrows():
        rest = np.arange(50) != k
        gain = np.linalg.solve(K[rest][:, rest], K[rest, k])
        left_out = stats.norm(gain @ table.y[rest], np.sqrt(K[k, k] - gain @ K[rest, k]))
        expected = [*left_out.ppf([0.5, 0.05, 0.95]), 2 * left_out.cdf(row.y)]
        expected[-1] = min(expected[-1], 2 - expected[-1])
        assert row[["median", "lower", "upper", "p_tail"]].tolist() == pytest.approx(expected)


def test_a_counts_tails_both_include_it():
    y, kernel = np.array([0, 1, 2, 3, 9]), bg.SE(amplitude=1e-6, lengthscale=1)
    idata = fit(bg.GP(np.arange(5), y, kernel, mean=np.log(2), likelihood=bg.Poisson()))
    tails = np.minimum(stats.poisson(2).cdf(y), stats.poisson(2).sf(y - 1))
    np.testing.assert_allclose(bg.residuals(idata).p_tail, np.minimum(2 * tails, 1), rtol=1e-4)


def test_a_forecasts_report_opens_with_the_answer(tmp_path):
    rng, offer = np.random.default_rng(0), np.where(np.arange(70) % 9 == 4, "<b>sale", "none")
    logs = 0.5 * (DAYS.day_of_week > 4) + np.log(1.5) * (offer != "none") + rng.normal(0, 0.002, 70)
    idata = fit(bg.auto_gp({"day": DAYS, "offer": offer}, 100 * np.exp(logs)), "map")
    bg.write_report(idata, tmp_path / "report.html", horizon=2, X={"offer": ["none", "<b>sale"]})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    titles = ["The forecast", "Totals", "Effects", "What the data show", "Cycles", "Diagnostics"]
    places = [page.index(f"<h2>{title}</h2>") for title in titles]
    assert places == sorted(places) and "It repeats every 7 days" in page and "<b>sale" not in page
    effect = page.split("offer[&lt;b&gt;sale]</td>")[1].split("<td>")[1].split("%")[0]
    assert float(effect) == pytest.approx(50, abs=4 * 150 * 0.002 / 8**0.5 + 0.05)
