"""Columns that are no inputs: those that hold row data, and those that nothing uses."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.sklearn import BayesGPRegressor
from tests.combinations.case import FIRST, Case
from tests.combinations.features import KERNELS, MEANS, OBSERVATIONS
from tests.helpers import fit

rng = np.random.default_rng(0)
TOWNS = pd.DataFrame({"t": np.arange(40.0), "people": rng.integers(40_000, 60_000, 40)})
CASES = rng.poisson(0.004 * TOWNS.people)
NEW = pd.DataFrame({"people": [50_000, 100_000], "t": [40.0, 41.0]})


@pytest.mark.parametrize(
    ("likelihood", "law"),
    [
        (bg.Poisson(50_000), stats.poisson(200)),
        (bg.NegativeBinomial(50_000, dispersion=1e-6), stats.poisson(200)),
        (bg.Binomial(400), stats.binom(400, 0.5)),
    ],
)
def test_a_constant_carries_on(likelihood, law):
    y = law.rvs(40, random_state=0)
    idata = fit(bg.GP(TOWNS.t, y, bg.SE(amplitude=1e-4, lengthscale=9), likelihood=likelihood))
    found = [bg.forecast(idata, 2).y_mean, bg.predict(idata, [40.0]).y_mean]
    np.testing.assert_allclose(np.hstack(found), y.mean(), rtol=1e-3)
    drawn = bg.sample_functions(idata, [40.0], random_seed=1).predictions.y
    assert abs(drawn.mean() - y.mean()) < 5 * law.std() / np.sqrt(200)


@pytest.fixture(scope="module")
def named():
    return fit(bg.GP(TOWNS, CASES, likelihood=bg.Poisson("people")), "map")


def test_a_named_column_is_no_input_and_is_read_from_new_rows(named, tmp_path):
    given = fit(bg.GP(TOWNS[["t"]], CASES, likelihood=bg.Poisson(TOWNS.people)), "map")
    expected = bg.predict(given, NEW, row_data={"exposure": NEW.people})
    np.testing.assert_allclose(expected.y_mean, [200, 400], rtol=0.05)
    bg.save(named, tmp_path / "trace.nc")
    for idata in named, bg.load(tmp_path / "trace.nc"):
        assert bg.predict(idata, NEW).equals(expected)
    np.testing.assert_array_equal(bg.forecast(named, X=NEW[::-1]).y_mean, expected.y_mean[::-1])
    later = bg.update(named, NEW, [190, 410], progressbar=False)
    assert later.constant_data.exposure.values[-2:].tolist() == NEW.people.tolist()
    regressor = BayesGPRegressor(likelihood=bg.Poisson("people"), method="map").fit(TOWNS, CASES)
    np.testing.assert_allclose(regressor.predict(NEW[list(TOWNS)]), expected.y_mean, rtol=1e-3)


def test_without_its_column_there_is_a_rate_and_no_count(named):
    drawn = bg.sample_functions(named, [40.0]).predictions
    for found in bg.forecast(named, 2), bg.predict(named, [40.0]), drawn:
        assert not {"y", "y_mean"} & set(found) and "column 'people'" in found.attrs["missing"]
    np.testing.assert_allclose(bg.forecast(named, 2).mu_median, 0.004, rtol=0.05)
    with pytest.raises(ValueError, match="exposure of this y: give X the column 'people'"):
        bg.predict(named, [40.0], y=[200])
    with pytest.raises(ValueError, match="gives the exposure, and so is no input"):
        bg.GP(TOWNS, CASES, bg.SE(on="people"), likelihood=bg.Poisson("people"))


def test_error_bars_and_masks_may_be_named_too(base):
    x, y = base
    table = pd.DataFrame({"sd": 0.1 + x / 50, "x": x, "low": y < -0.5})
    y, new = np.maximum(y, -0.5), table[:3]
    by_name = {"noise": bg.KnownNoise("sd"), "likelihood": bg.Censored(is_below="low")}
    by_value = {"noise": table.sd, "likelihood": bg.Censored(is_below=table.low)}
    found = bg.predict(fit(bg.GP(table, y, **by_name), "map"), new, y=y[:3])
    given = fit(bg.GP(table.x, y, **by_value), "map")
    assert found.equals(
        bg.predict(given, new.x, y=y[:3], noise_sd=new.sd, row_data={"is_below": new.low})
    )


class WithNotes(Case):
    """The same, with a column of notes and gaps after t, which moves every later position."""

    def __init__(self, *names):
        super().__init__(*names)
        self.columns.insert(1, "notes")

    def X(self, rows):
        return super().X(rows.assign(notes=np.where(rows.v > 2, "secret", None)))


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in KERNELS if name not in ("LinearModel", "auto_gp")),
        *(name for name in MEANS if name != "linear"),
        *OBSERVATIONS,
        "outputs",
    ],
)
def test_an_unused_column_changes_nothing_and_is_not_stored(name):
    with_notes, without = WithNotes(name).build(), Case(name).build()
    assert str(with_notes).splitlines()[1:] == str(without).splitlines()[1:]
    ours, theirs = (bg.sample_prior(m, draws=3, random_seed=1) for m in (with_notes, without))
    assert ours.prior.equals(theirs.prior) and ours.constant_data.equals(theirs.constant_data)
    assert "secret" not in str(ours.attrs) and len(FIRST) == len(set(ours.prior.t.values))


def test_an_unused_time_serves_forecasts_and_no_prediction_needs_it():
    table = pd.DataFrame({"year": np.arange(2000, 2023), "sale": np.arange(23) % 3 // 2})
    idata = fit(
        bg.GP(table, 10 * table.sale + rng.normal(0, 0.1, 23), bg.Features(on="sale")), "map"
    )
    found = bg.forecast(idata, X={"sale": [1, 0]})
    assert found.year.values.tolist() == [2023, 2024]
    np.testing.assert_allclose(bg.predict(idata, {"sale": [1, 0]}).f_mean, found.f_mean)


def test_an_array_may_hold_all_the_columns_or_only_those_in_use(base):
    x, y = base
    wide = np.column_stack([np.where(x < 5, np.nan, x), x])
    idata, alone = fit(bg.GP(wide, y, bg.SE(on=1)), "map"), fit(bg.GP(x, y, bg.SE()), "map")
    quick, expected = bg.Predictor(idata), bg.Predictor(alone)
    for X in wide, x:
        np.testing.assert_allclose(quick.moments(X), expected.moments(x))
    slopes = np.column_stack([0 * x, expected.gradient(x).mean])
    np.testing.assert_allclose(quick.gradient(wide).mean, slopes)
    mean = quick.to_pytensor(pt.as_tensor(wide)).mean.eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(mean, expected.moments(x).mean)
    assert bg.relevance(idata).relevance["x0"] == 0
