"""Under `even_months`, every month is one step of the same length."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.data.columns import Column
from tests import reference
from tests.helpers import fit

MONTH = 365.25 / 12
Y = np.random.default_rng(0).normal(size=160).cumsum() / 5


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("1990-01-01", periods=160, freq="MS"),
        pd.date_range("1990-02-28", periods=160, freq="ME"),
        pd.date_range("1990-01-01 12:00", periods=160, freq="MS") + pd.Timedelta(days=14),
        pd.date_range("1990-01-01", periods=160, freq="MS", tz="UTC"),
    ],
    ids=["starts", "ends", "middles", "zoned"],
)
def test_the_model_is_that_of_numbered_months(dates):
    kernel = bg.Matern52(amplitude=1, lengthscale=3 * MONTH)
    model = bg.GP(dates[:-3], Y[:-3], kernel, mean=0, noise=0.3, even_months=True)
    steps = np.arange(160.0)
    covariance = reference.matern52(steps, steps, 1, 3) + 0.3**2 * np.eye(160)
    past, ahead = covariance[:-3, :-3], covariance[-3:, :-3]
    assert model.log_marginal_likelihood() == pytest.approx(reference.log_marginal(past, Y[:-3]))
    found = bg.forecast(fit(model), 3)
    np.testing.assert_array_equal(found.x, dates[-3:].tz_localize(None))
    np.testing.assert_allclose(found.f_mean, ahead @ np.linalg.solve(past, Y[:-3]))


def test_any_date_keeps_its_order_and_comes_back():
    column = Column("day", "dates", "2001-03-31", has_even_months=True)
    dates = pd.Series([*pd.date_range("1999-12-25", "2004-03-05", freq="17h"), pd.NaT])
    numbers = column.to_numbers(dates)
    assert (np.diff(numbers[:-1]) > 0).all() and np.isnan(numbers[-1])
    assert (column.from_numbers(numbers[:-1]).round("ms") == dates[:-1]).all()


def test_auto_gp_evens_months_and_quarters_but_not_days():
    def is_evened(frequency, **given):
        dates = pd.date_range("2001", periods=20, freq=frequency)
        return "even_months=True" in str(bg.auto_gp(dates, Y[:20], **given))

    assert is_evened("MS") and is_evened("QE")
    assert not (is_evened("4W") or is_evened("D") or is_evened("MS", even_months=False))


def test_it_needs_dates():
    with pytest.raises(ValueError, match="even_months needs dates"):
        bg.GP(np.arange(20), Y[:20], even_months=True)
