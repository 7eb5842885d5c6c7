"""Many series get a model each, and one trace that every answer takes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesgp as bg
from bayesgp.cli import main
from bayesgp.runtime import each_series
from tests.helpers import fit

MONTHS, NAMES = pd.date_range("2018-01-01", periods=42, freq="MS"), ["<i>coats", "hats/caps"]
QUIET = {"method": "map", "random_seed": 1, "progressbar": False}


def sales():
    """Opposite seasons, at sizes a thousand times apart."""
    rng, season = np.random.default_rng(0), np.cos(2 * np.pi * np.arange(42) / 12)
    y = [1e4 * np.exp(0.8 * season + rng.normal(0, 0.03, 42)), rng.normal(-4 * season, 0.2)]
    parts = (
        pd.DataFrame({"month": MONTHS, "item": n, "y": v}) for n, v in zip(NAMES, y, strict=True)
    )
    return pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0)


PAST, LATER = (sales().query(f"month {side} '2021'") for side in ("<", ">="))
X = PAST[["month", "item"]]


@pytest.fixture(scope="module")
def idata():
    return fit(bg.auto_gp(X, PAST.y), "map")


def test_each_series_gets_what_a_fit_of_its_own_gives(idata):
    found = bg.forecast(idata, 6).to_dataframe()
    for name, own in PAST.groupby("item"):
        alone = bg.forecast(fit(bg.auto_gp(own.month, own.y), "map"), 6)
        together = found[found.item == name]
        assert together.month.tolist() == MONTHS[36:].tolist()
        # Another seed stops the optimiser elsewhere, within 0.15 sd of the peak.
        assert (abs(together.y_median - alone.y_median.values) < 0.15 * alone.y_sd.values).all()
    assert "f_mean" not in found and found.mu_mean.notna().all()


def test_predict_keeps_the_rows_order_and_labels(idata):
    found = bg.predict(idata, LATER[["item", "month"]], y=LATER.y)
    assert found.row.values.tolist() == LATER.index.tolist()
    own = LATER[LATER.item == NAMES[0]]
    expected = bg.predict(idata[NAMES[0]], own.month, y=own.y).log_density
    np.testing.assert_allclose(found.log_density.sel(row=own.index), expected)
    assert bg.predict(idata, MONTHS[:3]).sizes["row"] == 6
    with pytest.raises(ValueError, match="no fit of the series 'socks'"):
        bg.predict(idata, {"month": MONTHS[:1], "item": ["socks"]})
    with pytest.raises(ValueError, match="the same index in different orders"):
        bg.predict(idata, LATER, y=LATER.y[::-1])
    with pytest.raises(ValueError, match="one series at a time"):
        bg.loo(idata)


def test_one_file_holds_them_all_and_a_child_saves_alone(idata, tmp_path):
    bg.save(idata, tmp_path / "all.nc")
    xr.testing.assert_identical(bg.forecast(bg.load(tmp_path / "all.nc"), 2), bg.forecast(idata, 2))
    bg.save(child := idata[NAMES[0]], tmp_path / "one.nc")
    xr.testing.assert_identical(bg.forecast(bg.load(tmp_path / "one.nc"), 2), bg.forecast(child, 2))


@pytest.mark.parametrize(
    ("columns", "by", "labels"),
    [
        (
            {"code": PAST.item.map(dict(zip(NAMES, [1001, 1002], strict=True)))},
            None,
            ["1001", "1002"],
        ),
        ({"item": PAST.item, "code": PAST.item.str.len(), "shop": "one"}, None, NAMES),
        ({"item": PAST.item, "shop": "one"}, ["shop", "item"], [f"one, {n}" for n in NAMES]),
    ],
)
def test_labels_are_found_among_text_and_codes(columns, by, labels):
    models = pickle.loads(pickle.dumps(bg.auto_gp(PAST[["month"]].assign(**columns), PAST.y, by)))
    assert list(models) == labels and "against month, 36 rows" in str(models[labels[0]])


def test_repeated_dates_without_a_label_need_a_word():
    with pytest.raises(ValueError, match=r"the times in 'month' repeat.*by=\[\]"):
        bg.auto_gp(PAST.month, PAST.y)
    assert "72 rows" in str(bg.auto_gp(X, PAST.y, by=[]))
    assert "72 rows" in str(bg.auto_gp(X, PAST.y, noise=bg.GroupNoise("item")))


def test_a_series_that_fails_is_named_and_the_others_are_kept():
    table = pd.concat([PAST, pd.DataFrame({"month": MONTHS[:20], "item": "gone", "y": 0.0})])
    with pytest.warns(bg.FitWarning, match="series 'gone', y is 0 in every row.*left out"):
        idata = fit(bg.auto_gp(table[["month", "item"]], table.y), "map")
    report = bg.check(idata)
    assert len(idata.children) == 2 and next(iter(report.findings)) == "gone" and not report.ok
    with pytest.warns(bg.FitWarning, match="the total lacks the series 'gone'"):
        bg.total(idata, horizon=2)
    with pytest.warns(bg.FitWarning), pytest.raises(ValueError, match="a fit for every row's"):
        bg.total(idata, table[["month", "item"]])


def test_draws_are_the_same_wherever_they_are_made_and_traces_stay_small(monkeypatch):
    models = {name: bg.GP(own.month, own.y.rank()) for name, own in PAST.groupby("item")}
    here = fit(models)
    with ThreadPoolExecutor(2) as executor:
        xr.testing.assert_identical(fit(models, executor=executor), here)
    monkeypatch.setattr(each_series, "_STARTING_SECONDS", 0)
    xr.testing.assert_identical(fit(models, cores=2), here)
    child = here[NAMES[0]]
    assert (child.posterior.sizes["draw"], child.log_likelihood.sizes["draw"]) == (1000, 100)


def test_a_backtest_has_a_row_for_each_series():
    table = bg.backtest(bg.auto_gp(X, PAST.y), 3, origins=1, **QUIET)
    own = PAST[PAST.item == NAMES[1]].sort_values("month").y.to_numpy()
    assert table.loc["model"].index.tolist() == NAMES
    assert table.mae["naive", NAMES[1]] == pytest.approx(np.abs(own[-3:] - own[-15:-12]).mean())


def test_residuals_and_the_plot_name_each_series(idata):
    table = bg.residuals(idata).loc[PAST.index]
    pd.testing.assert_frame_equal(table[["month", "item", "y"]], PAST, check_dtype=False)
    assert [ax.get_title("left") for ax in bg.plot_fit(idata).axes] == NAMES
    plt.close("all")


def test_the_command_writes_one_table_its_totals_and_one_report(tmp_path, capsys):
    PAST.to_csv(tmp_path / "past.csv", index=False)
    LATER.to_csv(tmp_path / "later.csv", index=False)
    flags = "--x month --y y --by item --horizon 3 --total item --method map --seed 1 --out"
    assert main(["forecast", str(tmp_path / "past.csv"), *flags.split(), str(tmp_path)]) == 0
    found, totals = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("forecast", "totals"))
    assert found.columns[:3].tolist() == ["item", "month", "y_median"] and len(found) == 6
    gaps = totals["mean"] - found.groupby("item").y_mean.sum().to_numpy()
    assert (gaps.abs() < 4 * totals.sd / 4_000**0.5).all()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;coats" in page and "<i>" not in page
    assert page.index("The forecast") < page.index("Totals") < page.index("In a backtest")
    capsys.readouterr()
    assert main(["predict", str(tmp_path / "trace.nc"), str(tmp_path / "later.csv")]) == 0
    assert "on the 12 rows that have 'y'" in capsys.readouterr().err
