"""Means that users write, against quadrature and closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from tests import own, reference
from tests.helpers import fit, value

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 20)
Y = -0.4 * np.sin(3 * X) + np.cos(X / 2) + 0.5 * rng.normal(size=20)
NEW = np.array([0.7, 4.0, 9.0])
FIXED = {"amplitude": 1, "lengthscale": 3}


def assert_quantiles(draws, cuts, shares):
    for cut, share in zip(cuts, shares, strict=True):
        assert reference.share_error(draws < cut, share, draws) < 4


def test_a_saturation_curve_on_puromycin_matches_quadrature(public_data, tmp_path):
    table = pd.read_csv(public_data / "puromycin.csv").query("state == 'treated'")
    x, y = table.conc.to_numpy(), table.rate.to_numpy()
    mean = own.Saturation(top=pm.LogNormal.dist(5, 1), half=pm.LogNormal.dist(-3, 1))
    model = bg.GP(
        table.conc,
        table.rate,
        bg.SE(amplitude=5, lengthscale=0.3),
        mean=mean,
        noise=pm.LogNormal.dist(2, 1),
    )
    bg.save(fit(model), tmp_path / "trace.nc")
    idata = bg.load(tmp_path / "trace.nc")

    edges = [np.linspace(*ends, 101) for ends in [(4.9, 5.9), (-4.2, -1.4), (1.2, 4.0)]]
    top, half, noise = np.ix_(*(np.exp((e[1:] + e[:-1]) / 2) for e in edges))
    values, vectors = np.linalg.eigh(reference.se(x, x, 5, 0.3))
    residuals = (y - top[..., None] * x / (half[..., None] + x)) @ vectors
    spectrum = values + noise[..., None] ** 2
    log_mass = -0.5 * (residuals**2 / spectrum + np.log(spectrum)).sum(axis=-1)
    log_mass -= ((np.log(top) - 5) ** 2 + (np.log(half) + 3) ** 2 + (np.log(noise) - 2) ** 2) / 2
    mass = np.exp(log_mass - special.logsumexp(log_mass))
    for axis, name in enumerate(["mean_top", "mean_half", "noise"]):
        below = np.cumsum(mass.sum(axis=tuple({0, 1, 2} - {axis})))
        cells = np.searchsorted(below, [0.05, 0.5, 0.9])
        assert_quantiles(idata.posterior[name].values, np.exp(edges[axis][cells + 1]), below[cells])

    gain = reference.se(0.4, x, 5, 0.3) @ vectors / spectrum
    exact = (mass * (top * 0.4 / (half + 0.4) + (gain * residuals).sum(axis=-1))).sum()
    found = bg.predict(idata, [0.4])
    assert abs(found.f_mean.item() - exact) < 4 * found.f_mean_mcse
    assert bg.check(idata).findings["convergence"].ok


@pytest.mark.parametrize("solver", ["dense", "state_space", "weight_space", "vecchia", "inducing"])
def test_a_height_of_either_sign_is_a_gaussian_weight(solver, tmp_path):
    """The mean is linear in its height, so the whole posterior has a closed form."""
    kernel, correlation = (
        (bg.SE, sk.RBF(3)) if solver == "weight_space" else (bg.Matern52, sk.Matern(3, nu=2.5))
    )
    mean = own.Wave(height=pm.Normal.dist(0, 2), rate=3)
    bg.save(
        fit(bg.GP(X, Y, kernel(**FIXED), mean=mean, noise=0.5, solver=solver), draws=500),
        tmp_path / "trace.nc",
    )
    idata = bg.load(tmp_path / "trace.nc")
    h, K = np.sin(3 * X), correlation(X[:, None]) + 0.25 * np.eye(20)
    precision = 1 / 4 + h @ np.linalg.solve(K, h)
    height = stats.norm(h @ np.linalg.solve(K, Y) / precision, precision**-0.5)
    assert height.median() < 0
    assert_quantiles(
        idata.posterior.mean_height.values, height.ppf([0.05, 0.5, 0.95]), [0.05, 0.5, 0.95]
    )

    # Given one draw of the height, the rest is exact.
    one = idata.isel(chain=[0], draw=[0])
    drawn, points = (
        one.posterior.mean_height.item(),
        np.concatenate([X, NEW, NEW + 1e-4, NEW - 1e-4]),
    )
    shift, cov = reference.conditional(correlation(points[:, None]), 0.25, Y - drawn * h)
    f, D = drawn * np.sin(3 * points[20:]) + shift, np.kron([0, 1, -1], np.eye(3)) / 2e-4
    tolerance = {"atol": 0.01 if solver == "weight_space" else 1e-6}  # 0.1 sd is negligible
    np.testing.assert_allclose(bg.predict(one, NEW).f_mean, f[:3], **tolerance)
    np.testing.assert_allclose(bg.predict(one, NEW).f_sd, np.sqrt(np.diag(cov)[:3]), **tolerance)
    np.testing.assert_allclose(bg.predict(one, NEW, derivative=True).f_mean, D @ f, **tolerance)
    np.testing.assert_allclose(
        bg.predict(one, NEW, component="mean").f_mean, drawn * np.sin(3 * NEW)
    )
    precision = np.linalg.inv(K)
    errors, sds = precision @ (Y - drawn * h) / np.diag(precision), np.diag(precision) ** -0.5
    np.testing.assert_allclose(
        one.log_likelihood.y[0, 0], stats.norm.logpdf(errors, 0, sds), **tolerance
    )
    assert bg.check(idata).ok


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_real_hyperparameter_does_not_mind_its_units(unit):
    def height(unit):
        mean = own.Wave(height=pm.Normal.dist(0, 2 * unit), rate=3)
        return (
            fit(bg.GP(X, unit * Y, mean=mean), "laplace", predictive=False).posterior.mean_height
            / unit
        )

    np.testing.assert_allclose(height(unit), height(1), atol=1e-3)


@pytest.mark.parametrize(
    ("basis", "features"),
    [
        (None, []),
        (bg.Polynomial(0), [X**0]),
        (bg.Polynomial(1), [X**0, X]),
        (bg.Fourier(2 * np.pi, 1), [np.sin(X), np.cos(X)]),
    ],
    ids=repr,
)
def test_a_mean_has_no_intercept_but_that_of_its_basis(basis, features):
    wave, H = own.Wave(height=pm.Normal.dist()), np.reshape(features, (-1, 20))
    options = {"mean": wave} if basis is None else {"mean": basis + wave, "mean_scale": 2}
    found = bg.GP(X, Y, bg.SE(**FIXED), noise=0.5, **options).log_marginal_likelihood(
        mean_height=-1
    )
    K = reference.se(X, X, 1, 3) + 4 * H.T @ H + 0.25 * np.eye(20)
    assert found == pytest.approx(reference.log_marginal(K, Y + np.sin(X)))


def test_a_fixed_mean_is_the_same_as_taking_it_from_y():
    values = {"amplitude": 1, "lengthscale": 2, "noise": 0.4}
    ours = bg.GP(X, Y, mean=own.Wave(height=7) + bg.Polynomial(1))
    plain = bg.GP(X, Y - 7 * np.sin(X), mean="linear")
    assert str(ours).split()[-20:] == str(plain).split()[-20:]
    assert ours.log_marginal_likelihood(**values) == pytest.approx(
        plain.log_marginal_likelihood(**values)
    )


def test_the_intercepts_prior_leaves_a_free_mean_its_reach():
    class Line(bg.Mean):
        def values(self, x, slope):
            return slope * x[:, 0]

    years = 2000 + X
    mean = Line(slope=pm.Normal.dist(0, 3)) + bg.Polynomial(0)
    idata = fit(
        bg.GP(years, 2 * X + 0.1 * Y, bg.Constant(amplitude=1e-3), mean=mean, noise=0.1), "map"
    )
    slope, intercept = np.polyfit(years, 2 * X + 0.1 * Y, 1)
    assert value(idata, "mean_slope") == pytest.approx(slope, abs=0.001)  # its sd is 0.007
    assert value(idata, "mean_weights") == pytest.approx(intercept, abs=2)


def test_names_in_a_sum_of_means():
    def names(mean):
        return [v.name for v in bg.GP(X, Y, bg.SE(**FIXED), mean=mean, noise=1).pymc_model.free_RVs]

    wave, curve = own.Wave(height=pm.Normal.dist()), own.Saturation(top=pm.Normal.dist(), half=1)
    assert names(wave + curve) == ["mean_height", "mean_top"]
    assert names(wave + wave.named("tide")) == ["mean_height", "mean_tide_height"]
    assert names(wave + wave) == ["mean_wave1_height", "mean_wave2_height"]


def test_draws_plots_and_the_report_include_the_mean(tmp_path):
    model = bg.GP(X, Y - 50 * np.sin(X), mean=own.Wave(height=pm.Normal.dist(-50, 5)))
    prior = bg.sample_prior(model, [np.pi / 2], random_seed=0).prior
    assert np.median(np.abs(prior.f[0, :, 0] - prior.mean_height[0])) < 3 * np.std(
        Y - 50 * np.sin(X)
    )
    idata = fit(model)
    assert [ax.get_title("left").split(",")[0] for ax in bg.plot_components(idata).axes] == [
        "mean",
        "matern52",
    ]
    bg.write_report(idata, tmp_path / "report.html")
    assert "mean_height as it is" in (tmp_path / "report.html").read_text(encoding="utf-8")


def mean_of(expression, **given):
    return type("Mine", (bg.Mean,), {"values": staticmethod(expression)})(**given)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mean_of(lambda x: x), r"Mine.values must give a vector.*x\[:, 0\]"),
        (lambda: mean_of(lambda x: x[:3, 0]), "Mine.values must give one value for each row"),
        (lambda: mean_of(lambda x: x[:, 0] - x.mean()), "Mine.values depends on which other rows"),
        (
            lambda: mean_of(lambda x: pt.log(x[:, 0] - 0.1)),
            "Mine.values is not finite in rows 11$",
        ),
        (
            lambda: mean_of(lambda x, weights: x, weights=1),
            "cannot call a hyperparameter 'weights'",
        ),
        (
            lambda: mean_of(lambda x: 1.0 * (x[:, 0] == X[3])),
            "Mine.values means something else.*pt.eq",
        ),
        (
            lambda: mean_of(lambda x, a: pt.sqrt((x[:, 0] - X.min()) / a), a=pm.LogNormal.dist()),
            "Mine.values has no finite gradient in 'a'",
        ),
        (lambda: own.Wave(), "Wave needs a number or a prior for 'height'"),
        (lambda: own.Wave(height=1) + 3, r"Polynomial\(0\) is an intercept"),
        (lambda: own.Wave, r"write Wave\(...\)"),
        (bg.Mean, "Mean must define values"),
    ],
)
def test_a_bad_mean_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bg.GP(X, Y, mean=build())


def test_a_mean_that_has_changed_or_is_undefined_is_refused():
    idata = fit(
        bg.GP(X, Y, bg.SE(**FIXED), mean=mean_of(lambda x: pt.log(x[:, 0])), noise=1), "map"
    )
    with pytest.raises(ValueError, match="Mine is not defined at rows 0 of X"):
        bg.predict(idata, [-1.0, 1.0])
    mean_of(lambda x: pt.log1p(x[:, 0]))
    with pytest.raises(ValueError, match="gives other values now"):
        bg.predict(idata)
