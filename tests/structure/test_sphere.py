"""Kernels on the globe: no place on it, and no seam, is special."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import bayesgp as bg
from tests.helpers import fit, matrix, problem, sized

rng = np.random.default_rng(0)
#: Unit vectors about longitude 0 on the equator. The last ten are new places.
POINTS = np.column_stack([np.ones(130), rng.uniform(-0.2, 0.2, (130, 2))])
POINTS /= np.linalg.norm(POINTS, axis=1, keepdims=True)
Y = np.sin(12 * POINTS[:120, 1]) + 5 * POINTS[:120, 2] + rng.normal(0, 0.1, 120)
TURNS = {
    "180°": Rotation.from_euler("z", 180, degrees=True),
    "pole": Rotation.from_euler("y", -90, degrees=True),
    "any": Rotation.random(rng=rng),
}


def stations(turn=None):
    x, y, z = (POINTS if turn is None else TURNS[turn].apply(POINTS)).T
    return pd.DataFrame({"lat": np.degrees(np.arcsin(z)), "lon": np.degrees(np.arctan2(y, x))})


def test_distances_are_chords_in_km():
    found = matrix(bg.Matern12(amplitude=1, lengthscale=1_000, sphere=True), stations("pole"))
    chords = 6371.0088 * np.linalg.norm(POINTS[:, None] - POINTS, axis=2)
    np.testing.assert_allclose(found, np.exp(-chords / 1_000), rtol=1e-8)


def answers(turn, solver):
    table = stations(turn)
    model = bg.GP(table[:120], Y, bg.Matern32(sphere=True), solver=solver)
    thetas = problem(model).declarations.draw(2)
    marginal = sized(model, thetas, neighbours=6, predictors=8)
    moments = marginal.condition(thetas).moments(table[120:].to_numpy())
    return np.hstack([thetas, marginal.log_density(thetas)[:, None], *moments])


@pytest.mark.parametrize("solver", ["dense", "vecchia"])
@pytest.mark.parametrize("turn", TURNS)
def test_a_rotation_of_the_globe_changes_nothing(turn, solver):
    np.testing.assert_allclose(answers(turn, solver), answers(None, solver), rtol=1e-7)


def test_a_map_runs_on_across_the_seam():
    kernel = bg.SE(amplitude=1, lengthscale=800, sphere=True)
    figure = bg.plot_fit(fit(bg.GP(stations("180°")[:120], Y, kernel, noise=0.1), draws=5))
    figure.canvas.draw()
    ax = figure.axes[0]
    assert ax.get_xlabel() == "lon" and np.ptp(ax.get_xlim()) < 30
    assert {"175", "180", "−175"} <= {label.get_text() for label in ax.get_xticklabels()}


@pytest.mark.parametrize(("turn", "words"), [("180°", "seam at 180°"), ("pole", "around a pole")])
def test_a_flat_kernel_is_warned_of_the_seam_and_the_poles(turn, words):
    with pytest.warns(bg.FitWarning, match=rf"{words}.*on=\['lon', 'lat'\] and sphere=True"):
        bg.GP(stations(turn)[:120], Y, bg.Matern52())
    assert "sphere=True" in str(bg.GP(stations(turn)[:120], Y))
    # These need no warning: a small region, and projected coordinates under the same names.
    bg.GP(stations()[:120], Y)
    bg.GP(1_000 * stations(turn)[:120], Y)


def test_functions_run_on_across_the_seam():
    model = bg.GP(stations("180°")[:120], Y, bg.SE(sphere=True))
    [ax] = bg.plot_functions(model, {"lat": [0] * 4, "lon": [-175, -179, 175, 179]}, draws=1).axes
    np.testing.assert_allclose(np.diff(ax.lines[0].get_xdata()), [4, 2, 4])


def test_a_trend_in_longitude_is_warned_of_the_seam():
    table, kernel = stations("180°")[:120], bg.SE(sphere=True)
    with pytest.warns(bg.FitWarning, match="seam at 180°, so the trend along 'lon' jumps"):
        bg.GP(table, Y, kernel, mean="linear")
    # These need no warning: the message's remedies, and a region away from the seam.
    bg.GP(table, Y, kernel, mean=bg.Polynomial(1, on="lat") + bg.Fourier(360, 1, on="lon"))
    bg.GP(stations()[:120], Y, kernel, mean="linear")


def test_auto_gp_goes_onto_the_sphere_where_it_must():
    table = stations("180°")[:30]
    title = str(bg.auto_gp(table, Y[:30] + table.lat)).splitlines()[0]
    assert "sphere=True" in title and "linear" not in title


def test_what_is_no_place_is_refused():
    table = stations("180°")[:120]
    with pytest.raises(ValueError, match=r"needs on=\(longitude, latitude\), in that order"):
        bg.GP(table, Y, bg.SE(on=["lat", "lon"], sphere=True))
    with pytest.raises(ValueError, match="as a latitude in degrees, but it is beyond ±90 in rows"):
        bg.GP(table.to_numpy(), Y, bg.SE(sphere=True))
    idata = fit(bg.GP(table, Y, bg.SE(amplitude=1, lengthscale=800, sphere=True), noise=1), draws=5)
    with pytest.raises(ValueError, match="beyond ±90 in rows 1"):
        bg.predict(idata, {"lon": [0, 0], "lat": [0, 91]})
