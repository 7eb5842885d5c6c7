"""The files in `models/`. Mauna Loa is run by the command's tests, births by test_scale,
the survival likelihood by those in `likelihoods`, and the change point by those in `structure`."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesgp as bg
from examples.common import read
from models import (
    classifier,
    cokriging,
    disease_map,
    function_space,
    radial_velocity,
    robust,
    spatial,
    varying_noise,
    weight_space,
)
from tests.helpers import fit, value


@pytest.fixture
def table(base):
    return pd.DataFrame({"x": base[0] / 5 - 1, "y": base[1]})


def log_density(model):
    return model.compile_logp(mode="FAST_COMPILE")


def test_the_function_space_model_is_the_librarys(table):
    plain = log_density(function_space.in_pymc(table))
    ours = log_density(function_space.build(table).pymc_model)
    names = ["amplitude_log__", "lengthscale_log__", "noise_log__"]
    for values in np.random.default_rng(0).normal(size=(5, 3)):
        point = dict(zip(names, values, strict=True))
        assert ours(point) == pytest.approx(plain(point), rel=1e-9)


def test_the_weight_space_model_is_the_librarys(table):
    """By Bayes's rule, p(y, θ) = p(y, θ, w) / p(w | y, θ) at any w."""
    plain = log_density(weight_space.in_pymc(table))
    ours = log_density(weight_space.build(table).pymc_model)
    features = table.x.to_numpy()[:, None] ** np.arange(3)
    for log_scale, log_noise, *weights in np.random.default_rng(0).normal(size=(5, 5)):
        point = {"weight_scale_log__": log_scale, "noise_log__": log_noise}
        precision = np.exp(-2 * log_noise)
        cov = np.linalg.inv(precision * features.T @ features + np.exp(-2 * log_scale) * np.eye(3))
        given_y = stats.multivariate_normal(precision * cov @ features.T @ table.y, cov)
        joint = plain(point | {"weights": np.array(weights)})
        assert ours(point) == pytest.approx(joint - given_y.logpdf(weights), rel=1e-9)


def test_the_robust_model_discounts_the_known_outliers():
    weights = value(fit(robust.build(read("stackloss.csv")), "map"), "noise_weights")
    assert set(np.argsort(weights)[:3] + 1) == {3, 4, 21}


def test_the_varying_noise_model_finds_that_the_rich_differ_more():
    table = read("engel.csv")
    found = bg.predict(fit(varying_noise.build(table), "map"), np.log([500, 1500]))
    poor, rich = np.sqrt(found.y_sd**2 - found.f_sd**2)
    assert rich > 2 * poor


def test_the_spatial_model_recovers_a_field():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 1_000, (2, 100))
    truth = 6 + np.sin(x / 300) * np.cos(y / 300)
    table = pd.DataFrame({"x": x + 1.8e5, "y": y + 3.3e5, "zinc": rng.lognormal(truth, 0.1)})
    found = bg.predict(fit(spatial.build(table), "map"))
    assert np.std(found.f_mean - truth) < np.std(np.log(table.zinc) - truth)


def test_the_disease_map_is_closer_to_the_risks_than_the_raw_ratios_are():
    rng, (x1, x2) = np.random.default_rng(0), np.indices((9, 9)).reshape(2, -1)
    risk, expected = np.exp(0.4 * np.sin(x1 / 2) * np.cos(x2 / 3)), rng.uniform(2, 30, 81)
    table = pd.DataFrame(
        {"x1": x1, "x2": x2, "expected": expected, "deaths": rng.poisson(expected * risk)}
    )
    found = bg.predict(fit(disease_map.build(table), "map", draws=5))
    assert np.std(found.mu_median - risk) < np.std(table.deaths / expected - risk)


def test_the_classifier_bends_its_boundary_and_leaves_the_test_rows_out():
    xs, ys = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    table = pd.DataFrame(
        {"xs": xs, "ys": ys, "yc": xs**2 + ys**2 < 0.6, "split": ["train", "test"] * 100}
    )
    idata, test = fit(classifier.build(table), "map", draws=5), table[1::2]
    assert idata.observed_data.y.size == 100
    assert (
        np.mean((bg.predict(idata, test).mu_mean > 0.5) == test.yc.to_numpy()) > 0.85
    )  # a line: 0.55


@pytest.mark.parametrize(("e", "omega"), [(0.0, 0.0), (0.3, 1.0), (0.9, -2.5)])
def test_the_keplerian_is_the_speed_of_an_orbit_along_the_line_of_sight(e, omega):
    def position(mean_anomaly):
        """In the orbit's plane, turned so that the imaginary axis is the line of sight."""
        E = optimize.brentq(lambda E: E - e * np.sin(E) - mean_anomaly, -30, 30, xtol=1e-14)
        return (np.cos(E) - e + 1j * np.sqrt(1 - e**2) * np.sin(E)) * np.exp(1j * omega)

    guess = min(np.linspace(-np.pi, np.pi, 999), key=lambda M: abs(np.angle(position(M) / 1j)))
    at_transit = optimize.newton(lambda M: position(M).real, guess)
    times = np.linspace(0, 9, 40)
    anomalies = at_transit + 2 * np.pi * (times - 1.5) / 4
    speeds = [(position(M + 1e-6) - position(M - 1e-6)).imag / 2e-6 for M in anomalies]
    orbit = {"semi_amplitude": 7, "period": 4, "transit": 1.5, "eccentricity": e, "omega": omega}
    found = radial_velocity.Keplerian(**orbit).values(times[:, None], **orbit).eval()
    np.testing.assert_allclose(found, 7 * np.sqrt(1 - e**2) * np.array(speeds), atol=1e-5)


def test_the_radial_velocity_model_finds_a_planet_under_spots_and_offsets():
    rng, tel = np.random.default_rng(0), np.array(["harps", "pfs"] * 30)
    time = 2457780 + np.sort(rng.uniform(0, 20, 60))
    planet = -6 * np.sin(2 * np.pi * (time - 2457582.9360) / 0.3693038)
    rest = 18 * np.sin(2 * np.pi * time / 9.64) + 6700 * (tel == "harps") + rng.normal(0, 1, 60)
    table = pd.DataFrame({"time": time, "tel": tel, "mnvel": planet + rest, "errvel": 1.0})
    found = value(fit(radial_velocity.build(table), "map"), "mean_semi_amplitude")
    assert found == pytest.approx(6, abs=4 * np.sqrt(2 / 30))  # as if the spots took half the rows


def test_cokriging_learns_cadmium_from_the_other_metals_and_never_sees_the_test_rows():
    rng = np.random.default_rng(0)
    x, y, field = rng.uniform(0, 5, 40), rng.uniform(0, 5, 40), rng.normal(size=(40, 1))
    metals = pd.DataFrame(
        [1, 20, 75] * rng.lognormal(field, 0.1, (40, 3)), columns=["Cd", "Ni", "Zn"]
    )
    table = metals.assign(Xloc=x, Yloc=y, split=["train"] * 30 + ["test"] * 10)
    idata, test = fit(cokriging.build(table), "map"), table[30:]
    assert idata.observed_data.y.size == 110
    errors = bg.predict(idata, test.assign(output="Cd")).f_mean - np.log(test.Cd.to_numpy())
    assert errors.std() < 0.3  # from cadmium alone it would be 1
