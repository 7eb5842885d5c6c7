import io

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests import reference
from tests.helpers import fit


def test_the_curve_is_the_prediction_and_reaches_x(base_fit):
    _, ax = plt.subplots()
    assert bg.plot_fit(base_fit, [14.0], ci_prob=0.5, ax=ax) is ax.figure
    x, mean = ax.lines[0].get_data()
    found = bg.predict(base_fit, [0.0, 14.0], ci_prob=0.5)
    np.testing.assert_allclose([x[[0, -1]], mean[[0, -1]]], [found.x, found.f_mean])
    outline = ax.collections[0].get_paths()[0].vertices
    assert outline[outline[:, 0] == 14, 1].max() == pytest.approx(found.y_upper.values[1])


def test_dates_and_awkward_names_reach_the_axes(base):
    dates = pd.date_range("2020-01-01", periods=20, name=r"$\bad{$")
    figure = bg.plot_fit(fit(bg.GP(dates, pd.Series(base[1], name="_$a$")), "map"))
    figure.savefig(io.BytesIO())  # as mathematics, the name would not parse
    [ax] = figure.axes
    assert ax.get_ylabel() == r"_\$a\$"
    assert mdates.num2date(np.mean(ax.get_xlim())).date().isoformat() == "2020-01-10"


def test_two_inputs_give_maps_the_right_way_round():
    X = np.random.default_rng(0).uniform(size=(30, 2))
    figure = bg.plot_fit(fit(bg.LinearModel(X, X[:, 0], weight_scale=10, noise=0.01)))
    mean = figure.axes[0].collections[0].get_array()
    np.testing.assert_allclose(mean[:, -1] - mean[:, 0], np.ptp(X[:, 0]), atol=0.01)


@pytest.mark.parametrize(("rows", "is_marked"), [(30, True), (3_000, False)])
def test_many_rows_do_not_hide_the_maps(rows, is_marked):
    X = np.random.default_rng(0).uniform(size=(rows, 2))
    mean, sd, *_ = bg.plot_fit(fit(bg.LinearModel(X, X[:, 0], noise=0.1), "map")).axes
    assert (mean.collections[1].get_linewidth()[0] > 0) == is_marked
    assert len(sd.collections) == 1 + is_marked


def test_more_inputs_are_ranked_by_their_effect_in_ys_units():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 3)) * [1, 1000, 1], columns=["a", "b", "c"])
    y = table @ [1, 0.003, 0] + 0.1 * rng.normal(size=400)
    bars = bg.plot_fit(fit(bg.LinearModel(table, y), "map")).axes[0]
    assert [label.get_text() for label in bars.get_yticklabels()] == ["b", "a", "c"]
    widths = [bar.get_width() for bar in bars.patches]
    np.testing.assert_allclose(widths, [3, 1, 0], rtol=4 / np.sqrt(400), atol=0.02)


def test_functions_from_a_trace_a_model_a_kernel_and_ready_draws(base, base_fit):
    drawn = bg.sample_functions(base_fit, [3.0, 1.0, 2.0], draws=3)
    [ax] = bg.plot_functions(drawn).axes
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), drawn.predictions.f[0, 0, [1, 2, 0]])
    kernel = bg.SE(amplitude=1, lengthscale=1)
    for source, X, title in [
        (base_fit, None, "posterior"),
        (bg.GP(*base), None, "prior"),
        (kernel, base[0], "prior"),
    ]:
        [ax] = bg.plot_functions(source, X, draws=4).axes
        assert len(ax.lines) == 4 and ax.get_title("left").endswith(title)


def test_the_kernel_is_drawn_with_the_quantiles_of_its_draws(base_fit):
    [ax] = bg.plot_kernel(base_fit, ci_prob=0.5).axes
    distance, median = ax.lines[1].get_data()
    a, scale = (base_fit.posterior[name].values.ravel() for name in ("amplitude", "lengthscale"))
    exact = reference.matern52(0.0, distance[60], a, scale)
    band = ax.collections[0].get_paths()[0].vertices
    band = band[band[:, 0] == distance[60], 1]
    shares = [np.mean(exact < cut) for cut in (band.min(), median[60], band.max())]
    np.testing.assert_allclose(shares, [0.25, 0.5, 0.75], atol=4 * 0.5 / np.sqrt(200))


def test_components_are_drawn_as_predicted(base):
    kernel = bg.SE(lengthscale=8).named("slow") + bg.Periodic(period=6.3).named("cycle")
    idata = fit(bg.GP(*base, kernel), "map")
    for derivative, label in [(None, "y"), (True, "y per unit of x")]:
        axes = bg.plot_components(idata, derivative=derivative, center=False).axes
        assert [ax.get_title("left").split(",")[0] for ax in axes] == ["slow + mean", "cycle"]
        assert axes[0].get_ylabel() == label
        total = sum(ax.lines[0].get_ydata() for ax in axes)
        whole = bg.predict(idata, axes[0].lines[0].get_xdata(), derivative=derivative)
        np.testing.assert_allclose(total, whole.f_mean, atol=1e-9)


def test_components_are_centred_by_default(base):
    kernel = bg.SE(lengthscale=8).named("slow") + bg.Periodic(period=6.3).named("cycle")
    idata = fit(bg.GP(base[0], base[1] + 50, kernel), "map")
    for name, ax in zip(["slow", "cycle"], bg.plot_components(idata).axes, strict=True):
        x, drawn = ax.lines[0].get_data()
        plain = [bg.predict(idata, at, component=name).f_mean.values for at in (x, base[0])]
        np.testing.assert_allclose(drawn, plain[0] - plain[1].mean(), atol=1e-9)
        assert ax.get_ylabel() == "y, centred"


@pytest.mark.filterwarnings("ignore:the fit has not seen")
def test_each_level_gets_its_own_panel_or_line(base):
    table = pd.DataFrame({"t": base[0], "site": ["b", "$a$"] * 10})
    kernel = bg.Matern52() + bg.Group() * bg.Matern52()
    idata = fit(bg.GP(table, base[1] + 3 * (table.site == "b"), kernel), "map")
    axes = bg.plot_fit(idata, {"t": 12, "site": "new"}).axes
    assert [ax.get_title("left") for ax in axes] == [r"site = \$a\$", "site = b", "site = new"]
    t, mean = axes[1].lines[0].get_data()
    np.testing.assert_allclose(mean, bg.predict(idata, {"t": t, "site": ["b"] * len(t)}).f_mean)
    for ax in (bg.plot_components(idata).axes[1], bg.plot_functions(idata).axes[0]):
        assert [text.get_text() for text in ax.get_legend().texts] == [r"site = \$a\$", "site = b"]


def test_each_panel_of_checks_carries_its_verdict(base):
    line = fit(bg.LinearModel(*base), "map")
    titles = {ax.get_title("left") for ax in bg.plot_checks(line).axes}
    findings = bg.check(line).findings
    assert "leftover_structure: fail" in titles
    drawn = {name: f for name, f in findings.items() if name not in ("convergence", "forecast")}
    assert titles == {f"{name}: {f.verdict}" for name, f in drawn.items() if f.verdict != "n/a"}
