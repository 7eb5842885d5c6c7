"""Values with a unit are converted to that of the training data, or refused."""

import astropy.units as u
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from astropy.table import QTable
from astropy.time import Time, TimeDelta
from numpy.testing import assert_allclose

import bayesgp as bg
from bayesgp.sklearn import BayesGPRegressor
from tests.data.common import (
    Q,
    X,
    fitted,
    fixed_values,
    model,
    reloaded,
    rows,
    se,
    textbook_mean,
    x,
    y,
    z,
)

DATES = pd.date_range("2020", periods=12)


def labelled(values, unit):
    return xr.DataArray(values, attrs={"units": unit})


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """A fit of metres against days, which has been through a file."""
    return reloaded(fitted(x * u.d, y * u.m), tmp_path_factory.mktemp("units"))


@pytest.mark.parametrize(
    "new",
    [
        [2.0],
        48 * u.h,
        [48 * u.h],
        {"x": [48] * u.h},
        Q([48], "hour"),
        xr.DataArray(Q([48], "hour")),
        labelled([2], "days"),
    ],
    ids=["plain", "scalar", "list", "dictionary", "pint", "pint in xarray", "spelled otherwise"],
)
def test_48_hours_are_two_days(days, new):
    assert_allclose(bg.predict(days, new).f_mean, textbook_mean([2.0]))


def test_a_new_y_is_converted(days):
    found, expected = (bg.predict(days, [2], y=new).log_density for new in ([84] * u.cm, [0.84]))
    assert_allclose(found, expected)


def test_each_column_has_its_own_unit():
    schema = rows(QTable({"a": x * u.d, "b": z * u.m})).schema
    assert_allclose(schema.read(QTable({"b": 100 * z * u.cm, "a": 24 * x * u.h})).X, X)
    assert_allclose(schema.read([[48 * u.h, 50 * u.cm]]).X, [[2, 0.5]])


@pytest.mark.parametrize("new", [[2] * u.m, Q([2], "m"), labelled([48], "hours")])
def test_a_unit_that_cannot_be_converted_is_refused(days, new):
    with pytest.raises(ValueError, match="cannot be converted to the model's unit, 'd'"):
        bg.predict(days, new)


def test_two_time_scales_are_not_mixed():
    schema = rows(Time(59_000 + x, format="mjd", scale="tdb")).schema
    seconds = 86_400 * (schema.read(Time(59_002, format="mjd")).X.item() - 2 + x.min())
    assert seconds == pytest.approx(37 + 32.184, abs=0.002)  # TAI − UTC, and TT − TAI


def test_a_unit_that_the_model_cannot_know_gets_a_warning_and_another_spelling_a_question():
    with pytest.warns(bg.FitWarning, match="numbers are used as they are"):
        assert rows(x).schema.read([2] * u.h).X.item() == 2
    with pytest.raises(ValueError, match="or as plain numbers in that unit"):
        rows(labelled(x, "m/s")).schema.read(labelled([2], "m s-1"))


@pytest.mark.parametrize(
    ("inputs", "lengthscale"),
    [
        (x * u.d, 48 * u.h),
        (x * u.d, TimeDelta(48 * u.h)),
        (Q(x, "day"), pd.Timedelta(hours=48)),
        (DATES, Q(48, "hour")),
    ],
)
def test_hyperparameters_are_converted(inputs, lengthscale):
    kernel = se(amplitude=300 * u.cm, lengthscale=lengthscale)
    found = fixed_values(model(inputs, y * u.m, kernel, noise=10 * u.cm))
    assert found == {"amplitude": 3, "lengthscale": 2, "noise": 0.1}


def test_a_fixed_mean_is_converted():
    idata = fitted(x, y * u.m, mean=50 * u.cm)
    assert bg.predict(idata, [1e3]).f_mean.item() == 0.5
    assert '["mean", 0.5]' in idata.attrs["recipe"]  # for a refit
    with pytest.raises(ValueError, match="mean, unless it is a basis, a Mean or a number"):
        model(x, y * u.m, mean=[1, 2] * u.m)


@pytest.mark.parametrize(
    ("output", "bars"),
    [
        (y * u.m, np.full(12, 10) * u.cm),
        (y * u.deg_C, np.full(12, 0.1) * u.K),
        (Q(y, "degC"), Q(np.full(12, 0.18), "delta_degF")),
        (y * u.ABmag, np.full(12, 100) * u.mmag),
        (labelled(y, "degC"), labelled(np.full(12, 0.1), "kelvin")),
    ],
    ids=["lengths", "kelvin", "fahrenheit", "magnitudes", "text"],
)
def test_error_bars_are_converted_without_an_offset(output, bars):
    assert_allclose(rows(x, output, noise=bars).row_data["noise_sd"], 0.1)


def test_a_quantity_needs_data_with_a_unit():
    with pytest.raises(TypeError, match="48 h, but no unit is known"):
        model(x, kernel=se(lengthscale=48 * u.h))


def test_an_isotropic_kernel_refuses_mixed_units():
    model({"a": x * u.m, "b": Q(z, "meter")}, kernel=se(isotropic=True))
    with pytest.raises(ValueError, match="its columns are in 'm', 'km'"):
        model({"a": x * u.m, "b": z * u.km}, kernel=se(isotropic=True))


def test_marginal_converts():
    gp = bg.Marginal(cov_func=se())
    with pm.Model():
        gp.marginal_likelihood("y", x * u.d, y * u.m, sigma=10 * u.cm, jitter=0)
        mean, _ = gp.predict([48] * u.h, diag=True, jitter=0)
    assert_allclose(mean, textbook_mean([2.0]))


def test_the_regressor_converts():
    regressor = BayesGPRegressor(se(), mean=0, noise=10 * u.cm, method="map")
    regressor.fit(x[:, None] * u.d, y * u.m)
    assert_allclose(regressor.predict([[48]] * u.h), textbook_mean([2.0]))
