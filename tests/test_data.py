import datetime

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest

import bayesgp as bg
from tests.helpers import fit, value


def fixed(X, y, **options):
    return fit(bg.GP(X, y, bg.SE(amplitude=1, lengthscale=2), **({"noise": 0.1} | options)), "map")


def test_shapes_and_containers_give_the_same_fit(base):
    x, y = base
    expected = bg.predict(fixed(x, y)).f_mean.values
    for X, target in [
        (x[:, None], y[:, None]),
        (list(x), list(y)),
        (pd.Series(x, name="t"), pd.DataFrame({"v": y})),
        (pd.DataFrame({"y": x}).astype("Float64"), y),
    ]:
        np.testing.assert_array_equal(bg.predict(fixed(X, target)).f_mean, expected)


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-03-25", periods=20, unit="s"),
        pd.date_range("2024-03-25", periods=20, unit="ns", tz="UTC").tz_convert("Europe/Oslo"),
        pd.period_range("2024-03-25", periods=20, freq="D"),
        pd.to_timedelta(np.arange(20), unit="D"),
        np.datetime64("1400-01-01") + np.arange(20),
        [datetime.date(2024, 3, day) for day in range(1, 21)],
    ],
    ids=["seconds", "clock change", "periods", "durations", "medieval", "date objects"],
)
def test_dates_count_in_days(base, dates):
    expected = bg.predict(fixed(np.arange(20.0), base[1])).f_mean.values
    np.testing.assert_allclose(bg.predict(fixed(dates, base[1]), dates[3:]).f_mean, expected[3:])


@pytest.mark.parametrize(
    "kind",
    [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Europe/Oslo"), pl.Duration("us")],
    ids=str,
)
def test_polars_gives_what_pandas_does(base, kind):
    days = pl.Series("t", np.arange(19_800, 19_820, dtype="int32")).cast(pl.Date)
    times = days - days[0] if kind == pl.Duration else days.cast(kind)
    table = pl.DataFrame({"t": times, "site": ["a", "b"] * 10, "v": base[1], "sd": 0.1})
    table = table.with_columns(pl.col("site").cast(pl.Categorical))
    kernel = bg.SE(amplitude=1, lengthscale=3) + bg.Group(amplitude=1)
    plain = {"t": np.arange(20), "site": ["a", "b"] * 10}
    expected = bg.predict(fit(bg.GP(plain, base[1], kernel, noise=0.1), "map"), plain, y=base[1])
    idata = fit(bg.GP(table["t", "site"], table["v"], kernel, noise=table["sd"]), "map")
    found = bg.predict(idata, table, y=pl.Series(base[1]), noise_sd=table["sd"])
    np.testing.assert_allclose(found.log_density, expected.log_density)
    assert bg.sample_functions(idata, table[:3], draws=2).predictions.f.shape == (1, 2, 3)


def test_frames_are_matched_by_name_and_keep_their_index(base):
    x, y = base
    table = pd.DataFrame({"a": x, "m/s": np.cos(x)}, index=list("abcdefghijklmnopqrst"))
    idata = fixed(table, y)
    found = bg.predict(idata, table[["m/s", "a"]].assign(note="text").iloc[::-1])
    np.testing.assert_allclose(found.f_mean[::-1], bg.predict(idata, table.to_numpy()).f_mean)
    assert found.row.values[0] == "t"
    np.testing.assert_array_equal(found.a, x[::-1])
    with pytest.raises(ValueError, match="lacks the columns 'm/s'"):
        bg.predict(idata, table.rename(columns={"m/s": "b"}))
    with pytest.raises(ValueError, match="1 column"):
        bg.predict(idata, x)


def test_missing_rows_are_left_out_with_one_warning(base):
    x, y = (values.copy() for values in base)
    x[2], y[[2, 5]] = np.nan, np.nan
    with pytest.warns(bg.FitWarning, match="2 of 20 rows for missing values: 2, 5") as caught:
        idata = fixed(x, y)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert idata.observed_data.y.sel(row=6) == base[1][6]


def test_a_model_does_not_change_with_its_arrays(base):
    x, y = (values.copy() for values in base)
    model = bg.GP(x, y, bg.SE(amplitude=1, lengthscale=1), noise=1)
    x[:], y[:] = 0, 0
    np.testing.assert_array_equal(fit(model).observed_data.y, base[1])


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        ([0, np.inf, 2], [1, 2, 3], {}, "column 'x' is infinite in rows 1"),
        ([0, 1, 2], [1, 2, -np.inf], {}, "y is infinite in rows 2"),
        (["2020-01-01", "2020-01-02"], [1, 2], {}, "pd.to_datetime"),
        ([0, 1, 2], [1, 2], {}, "each of the 3 rows"),
        ([0, 1], np.ones((2, 2, 2)), {}, "y must be a 1-D or 2-D"),
        ([], [1], {}, "X is empty"),
        ([0], [], {}, "y is empty"),
        (np.ones((2, 2, 2)), [1, 2], {}, "1-D or 2-D"),
        ([1j, 2j], [1, 2], {}, "complex"),
        ([0, 1], [np.nan, np.nan], {}, "every row has a missing value"),
        ({"a": [0, 1], "b": [np.nan] * 2}, [0, 1], {}, "column 'b' is empty"),
        ([[0, 5], [1, 5], [2, 5]], [1, 3, 2], {}, "column 'x1' is constant"),
        ([0, 1, 2], [0.1, 0.1, 0.1], {}, "y is 0.1 in every row"),
        ([0], [1], {}, "only one row"),
        ([0, 1, 2, 1], [1, 2, 3, 4], {"noise": 0}, "rows 1, 3 have the same inputs"),
        ([0, 1], [1, 2], {"mean": "cubic"}, "'constant', 'linear'"),
        ([0, 1], [1, 2], {"solver": "fast"}, "solver must be"),
        (pd.Series([0, 1]), pd.Series([1, 2], index=[1, 0]), {}, "different orders"),
        (pd.DataFrame([[0, 1], [1, 0]], columns=["a", "a"]), [1, 2], {}, "several columns"),
        (np.arange(30_000), np.arange(30_000), {"solver": "dense"}, "at most 20,000 rows"),
    ],
)
def test_bad_data_names_the_cause(X, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bg.GP(X, y, **options)


def test_numbers_cannot_stand_in_for_dates(base):
    with pytest.raises(TypeError, match="holds numbers, but the model has dates"):
        bg.predict(fixed(pd.date_range("2020", periods=20), base[1]), [2021])


def test_two_rows_give_a_sound_fit():
    found = bg.predict(fit(bg.GP([0, 1], [1.0, 2.0])), [0.5])
    assert found.f_mean.item() == pytest.approx(1.5) and 0.1 < found.f_sd.item() < 1


@pytest.mark.parametrize("method", ["map", "mcmc"])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "shift"), [(1, 1e-4, 0), (1e6, 1, 0), (1e-3, 1e7, 300)]
)
def test_units_change_only_the_units_of_the_answer(base, method, x_unit, y_unit, shift):
    x, y = base
    plain = fit(bg.GP(x, y), method)
    scaled = fit(bg.GP((x + shift) * x_unit, (y + shift) * y_unit), method)
    for name, unit in [("amplitude", y_unit), ("lengthscale", x_unit), ("noise", y_unit)]:
        assert value(scaled, name) / unit == pytest.approx(value(plain, name), rel=1e-4)
    found = bg.predict(scaled, [(11 + shift) * x_unit]).y_upper.item() / y_unit - shift
    assert found == pytest.approx(bg.predict(plain, [11]).y_upper.item(), rel=1e-4)


def test_map_coordinates_equal_local_ones():
    rng = np.random.default_rng(0)
    sites = rng.uniform(0, 10, size=(20, 2))
    y = np.sin(sites.sum(axis=1) / 3) + 0.1 * rng.normal(size=20)
    near, far = (
        bg.predict(fit(bg.GP(sites + origin, y, bg.Matern32(isotropic=True)), "map"))
        for origin in ([0, 0], [5e5, 5.4e6])
    )
    np.testing.assert_allclose(far.f_mean, near.f_mean, atol=1e-6)
    np.testing.assert_allclose(far.f_sd, near.f_sd, atol=1e-6)


def test_integer_column_names_are_names(base):
    table = pd.DataFrame(np.c_[base[0], np.cos(base[0])])
    for training in (table, table[[1, 0]]):
        idata = fixed(training, base[1])
        expected = bg.predict(idata).f_mean.values
        for same in (table, table[[1, 0]], training.to_numpy()):
            np.testing.assert_allclose(bg.predict(idata, same).f_mean, expected)
    with pytest.raises(ValueError, match="name of one column and the position of another"):
        bg.predict(idata, derivative=1)


def test_arguments_with_different_indexes_are_refused(base):
    table = pd.DataFrame({"x": base[0], "y": base[1], "sd": 0.1})
    for X, y, noise in [
        (table.x[1:], table.y[:-1], None),
        ({"x": table.x}, table.y[::-1], None),
        (table.x.to_numpy(), table.y, table.sd[::-1]),
    ]:
        with pytest.raises(ValueError, match=r"different (orders|indexes)"):
            bg.GP(X, y, noise=noise)


def test_rows_without_a_storable_label_keep_their_position(base):
    index = pd.date_range("2020", periods=20, tz="UTC")
    x = pd.Series(base[0], index).mask(np.arange(20) < 3)
    with pytest.warns(bg.FitWarning, match="left out 3"):
        idata = fixed(x, base[1])
        drawn = bg.sample_functions(idata, x, draws=1)
    for rows in (idata.observed_data.row, drawn.predictions.row):
        np.testing.assert_array_equal(rows, np.arange(3, 20))


def test_nanosecond_dates_reach_past_their_own_range(base):
    dates = pd.date_range("2020", periods=20, unit="ns")
    idata, far = fixed(dates, base[1]), np.array(["2400-01-01"], dtype="datetime64[s]")
    drawn = bg.sample_functions(idata, far, draws=1)
    assert drawn.predictions_constant_data.X.item() == 380 * 365 + 92  # leap days
    assert drawn.predictions.x.values[0] == far[0]


def test_a_prior_with_a_random_parameter_is_refused(base):
    with pytest.raises(ValueError, match="prior of noise has a random parameter"):
        bg.GP(*base, noise=pm.LogNormal.dist(pm.Normal.dist(0, 1), 1))
