"""Kernels that users write, against plain NumPy."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesgp as bg
from tests import own, reference
from tests.helpers import fit, matrix, value

EVEN = np.arange(1, 31)[:, None] / 4
UNEVEN = np.random.default_rng(0).uniform(0.2, 8, (30, 1))
NEW = np.array([[0.6], [3.1], [9.0]])
KERNELS = {
    "Brownian": (own.Brownian, own.brownian, {}),
    "Gibbs": (own.Gibbs, own.gibbs, {"growth": -0.1, "scale": 2.0}),
    "neural network": (own.NeuralNetwork, own.neural_network, {"bias": 2.0, "weight": 0.7}),
}


def wavy(X):
    return np.sin(X[:, 0]) + 0.2 * np.random.default_rng(1).normal(size=len(X))


@pytest.mark.parametrize(
    ("name", "spacing", "solver"),
    [
        *itertools.product(KERNELS, ["even", "uneven"], ["dense"]),
        ("Brownian", "even", "vecchia"),
        ("Gibbs", "uneven", "vecchia"),
    ],
)
def test_likelihood_predictions_and_derivatives(name, spacing, solver):
    X = EVEN if spacing == "even" else UNEVEN
    (cls, formula, given), y = KERNELS[name], wavy(X)
    X, y = (X[:20], y[:20]) if solver == "vecchia" else (X, y)  # so all rows are neighbours
    model = bg.GP(X, y, cls(amplitude=1.5, **given), mean=0, noise=0.2, solver=solver)

    def k(A, B):
        return 1.5**2 * formula(A, B, **given)

    expected = reference.log_marginal(k(X, X) + 0.04 * np.eye(len(X)), y)
    assert model.log_marginal_likelihood() == pytest.approx(expected, rel=1e-9)
    idata, points = fit(model, "map"), np.vstack([X, NEW, NEW + 1e-3, NEW - 1e-3])
    mean, cov = reference.conditional(k(points, points), 0.04, y)
    found = bg.predict(idata, NEW)
    np.testing.assert_allclose(
        [found.f_mean, found.f_sd**2], [mean[:3], np.diag(cov)[:3]], rtol=1e-7
    )
    if name == "Brownian":
        with pytest.raises(ValueError, match="Brownian is too rough for a derivative"):
            bg.predict(idata, NEW, derivative=True)
        return
    found, D = bg.predict(idata, NEW, derivative=True), np.kron([0, 1, -1], np.eye(3)) / 2e-3
    np.testing.assert_allclose(
        [found.f_mean, found.f_sd**2], [D @ mean, np.diag(D @ cov @ D.T)], rtol=1e-4
    )


@pytest.mark.parametrize(
    "kernel",
    [
        own.Brownian(),
        own.Gibbs(growth=pm.Normal.dist(0, 0.2), scale=pm.LogNormal.dist(0.5, 0.5)),
        own.NeuralNetwork(bias=pm.LogNormal.dist(1, 0.5), weight=pm.Uniform.dist(0.3, 3)),
    ],
    ids=KERNELS,
)
def test_each_fits_checks_saves_and_loads(kernel, tmp_path):
    idata = fit(bg.GP(UNEVEN, wavy(UNEVEN), kernel))
    assert bg.check(idata).findings["convergence"].ok
    bg.save(idata, tmp_path / "trace.nc")
    found = bg.predict(bg.load(tmp_path / "trace.nc"), NEW[:2], draws=200)
    assert found.identical(bg.predict(idata, NEW[:2], draws=200))
    assert (np.abs(found.f_mean - np.sin(NEW[:2, 0])) < 4 * found.f_sd).all()


def test_a_hyperparameter_of_either_sign_has_the_posterior_of_quadrature():
    y, kernel = wavy(UNEVEN), own.Gibbs(amplitude=1, growth=pm.Normal.dist(0, 0.3), scale=1.5)
    draws = fit(
        bg.GP(UNEVEN, y, kernel, mean=0, noise=0.2), predictive=False
    ).posterior.growth.values
    edges = np.linspace(-1, 1, 1_001)
    log_mass = [
        stats.norm.logpdf(g, 0, 0.3)
        + reference.log_marginal(own.gibbs(UNEVEN, UNEVEN, g, 1.5) + 0.04 * np.eye(30), y)
        for g in edges[1:] - 0.001
    ]
    below = np.cumsum(np.exp(log_mass - np.logaddexp.reduce(log_mass)))
    assert 0.01 < below[499] < 0.99  # both signs matter
    for k in np.searchsorted(below, [0.05, 0.5, 0.95]):
        assert reference.share_error(draws < edges[k + 1], below[k], draws) < 4


@pytest.mark.parametrize(
    "build", [own.Brownian, lambda: own.Brownian() * (bg.SE() + bg.Constant())]
)
def test_the_default_amplitude_follows_the_covariances_units(build):
    days, seconds = (bg.GP(unit * UNEVEN, wavy(UNEVEN), build()) for unit in (1, 86_400))
    first, second = (
        bg.sample_prior(model, draws=5, random_seed=0).prior.f for model in (days, seconds)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_dates_count_in_days_since_the_first():
    class Fading(bg.Kernel):
        def covariance(self, x, x2, life):
            return pt.exp(-(x + x2)[..., 0] / life)

    dates, days = pd.date_range("2020-05-01", periods=4, freq="36h"), 1.5 * np.arange(4)
    model = bg.GP(dates, np.ones(4), Fading(amplitude=1, life=pd.Timedelta("48h")), mean=0, noise=1)
    K = np.exp(-np.add.outer(days, days) / 2) + np.eye(4)
    assert model.log_marginal_likelihood() == pytest.approx(reference.log_marginal(K, np.ones(4)))


def test_hyperparameters_are_named_like_our_own():
    kernel = own.Gibbs(growth=pm.Normal.dist()).named("warp") + own.PoweredExponential(
        power=pm.Uniform.dist(1, 2)
    )
    model = bg.GP(UNEVEN, wavy(UNEVEN), kernel, noise=1)
    assert [v.name for v in model.pymc_model.free_RVs] == [
        *["warp_amplitude", "warp_growth"],
        *(f"poweredexponential_{name}" for name in ["amplitude", "lengthscale", "power"]),
    ]
    assert repr(kernel.parts[0]) == "Gibbs(growth=Normal(0, 1)).named('warp')"
    with pytest.raises(ValueError, match=r"power must be between 1 and 2, not 2\.5"):
        model.log_marginal_likelihood(poweredexponential_power=2.5)


def test_a_subclass_that_changes_the_correlation_gets_its_own_derivative():
    class Gaussian(bg.Matern52):
        def correlation(self, r):
            return pt.exp(-(r**2) / 2)

    ours, expected = (
        bg.predict(
            fit(bg.GP(UNEVEN, wavy(UNEVEN), cls(amplitude=1, lengthscale=2), noise=0.2), "map"),
            NEW,
            derivative=True,
        )
        for cls in (Gaussian, bg.SE)
    )
    np.testing.assert_allclose(
        [ours.f_mean, ours.f_sd], [expected.f_mean, expected.f_sd], rtol=1e-7
    )


def test_a_subclass_that_keeps_the_expression_keeps_its_forms_and_its_trust():
    class Mixin(bg.Stationary):
        pass

    class Renamed(Mixin, bg.Matern32):
        pass

    class Cycle(bg.Periodic):
        pass

    ours, expected = (
        bg.GP(
            UNEVEN, wavy(UNEVEN), cls(amplitude=1, lengthscale=2), noise=1, solver=solver
        ).log_marginal_likelihood()
        for cls, solver in [(Renamed, "state_space"), (bg.Matern32, "dense")]
    )
    assert ours == pytest.approx(expected)
    far = np.append(0.1, 1e8 * UNEVEN)  # rounding alone makes this matrix indefinite
    far = np.append(far, far + 0.25)
    assert "Cycle" in str(bg.GP(far, np.sin(far), Cycle(period=1)))


def kernel_of(expression, **given):
    return type("Mine", (bg.Kernel,), {"covariance": staticmethod(expression)})(**given)


@pytest.mark.parametrize(
    ("expression", "variance"),
    [
        (lambda x, x2: ((1 + abs(x - x2)) * pt.exp(-abs(x - x2)))[..., 0], np.ones(3)),
        (lambda x, x2: (1 + (r := pt.sqrt(((x - x2) ** 2).sum(axis=-1)))) * pt.exp(-r), np.ones(3)),
        (
            lambda x, x2: (
                (pt.minimum(x, x2) ** 2 * (3 * pt.maximum(x, x2) - pt.minimum(x, x2)))[..., 0] / 6
            ),
            NEW[:, 0],
        ),
    ],
    ids=["Matérn 3/2 by abs", "by a root", "integrated Brownian motion"],
)
def test_a_corner_in_the_expression_does_not_spoil_a_derivative(expression, variance):
    idata = fit(bg.GP([1.0], [0.0], kernel_of(expression, amplitude=1), mean=0, noise=1e9), "map")
    np.testing.assert_allclose(
        bg.predict(idata, NEW, derivative=True).f_sd ** 2, variance, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("expression", "given", "message"),
    [
        (lambda x, x2: pt.exp(-((x - 0.9 * x2) ** 2))[..., 0], {}, "of Mine is not symmetric"),
        (lambda x, x2: pt.maximum(x, x2)[..., 0], {}, "of Mine is not positive semidefinite"),
        (lambda x, x2: pt.minimum(x, x2)[..., 0] - 1, {}, "not positive semidefinite"),
        (
            lambda x, x2, p: pt.exp(-(abs(x - x2) ** p))[..., 0],
            {"p": pm.Uniform.dist(1, 3)},
            "semidefinite.* when p = 2",
        ),
        (lambda x, x2: pt.log(-x * x2)[..., 0], {}, "of Mine is not finite"),
        (lambda x, x2: ((x - x.mean()) * (x2 - x2.mean()))[..., 0], {}, "which other rows"),
        (lambda x, x2: pt.minimum(x[:, 0], x2[:, 0]), {}, r"x\[\.\.\., 0\]"),
        (lambda x, x2: pt.minimum(x, x2), {}, r"Mine.covariance must give one value for each pair"),
        (lambda x, x2: 1.0 + (x[..., 0] == x2[..., 0]), {}, "of Mine means something else.*pt.eq"),
        (
            lambda x, x2, a: pt.exp(-pt.sqrt((((x - x2) / a) ** 2).sum(axis=-1))),
            {"a": pm.LogNormal.dist()},
            "of Mine has no finite gradient in 'a'",
        ),
        (lambda x, x2: min(x, x2), {}, "formula of Mine, whose inputs .* 1 column.*pt.minimum"),
        (lambda x, x2: None, {}, "formula of Mine returns nothing"),
        (lambda x, x2, a: x, {"a": [1, 2]}, "a must be one number or one prior, not list"),
        (lambda x, x2, noise: x, {"noise": 1}, "cannot call a hyperparameter 'noise'"),
        (lambda x, x2, amplitude=1: x, {}, "cannot call a hyperparameter 'amplitude'"),
        (lambda x, x2, a: x, {}, "Mine needs a number or a prior for 'a'"),
        (
            lambda x, x2, a=1: x,
            {"b": 1},
            "Mine takes no argument 'b'; its arguments are 'amplitude', 'on', 'a'$",
        ),
        (lambda x, x2, a: x, {"a": np.nan}, "a must be finite"),
        (lambda x, x2, a: x, {"a": pm.Poisson.dist(3)}, "a needs a continuous prior"),
        (lambda x, x2, a: x, {"a": pm.Flat.dist()}, "a needs a proper prior"),
    ],
)
def test_what_is_no_covariance_is_refused_by_name(expression, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bg.GP(UNEVEN, wavy(UNEVEN), bg.SE() + kernel_of(expression, **given))


def test_a_misspelt_argument_is_answered_with_the_right_ones():
    with pytest.raises(
        TypeError, match=r"'length_scale'; its arguments are 'alpha', .*'lengthscale'"
    ):
        bg.RQ(length_scale=2)


def test_a_fixed_number_acts_as_a_default_does_and_keeps_every_digit():
    def covariance(x, x2, kind=1, base=3.0):
        return pt.log(base) if kind == 1 else pt.sqrt(base)

    for given, expected in [
        ({}, np.log(3)),
        ({"kind": 1, "base": 5}, np.log(5)),
        ({"kind": 2}, np.sqrt(3)),
    ]:
        assert matrix(kernel_of(covariance, amplitude=1, **given), [0.0]).item() == pytest.approx(
            expected, rel=1e-14
        )


def test_a_default_may_be_a_prior():
    prior = pm.HalfNormal.dist()
    model = bg.GP(UNEVEN, wavy(UNEVEN), kernel_of(lambda x, x2, a=prior: a, amplitude=1), noise=1)
    assert [v.name for v in model.pymc_model.free_RVs] == ["a"]


def test_an_object_of_a_class_since_redefined_is_refused_before_the_fit(monkeypatch):
    model = bg.GP(UNEVEN, wavy(UNEVEN), kernel_of(lambda x, x2: (x * x2)[..., 0]))
    kernel_of(lambda x, x2: 1 + (x * x2)[..., 0])
    monkeypatch.setattr("bayesgp.fitting.fit.run_method", None)
    with pytest.raises(ValueError, match=r"your class Mine gives other values now.* anew"):
        fit(model)


def test_it_is_also_refused_inside_a_pymc_model():
    with pm.Model(), pytest.raises(ValueError, match="of Brownian is not positive semidefinite"):
        gp = bg.Marginal(cov_func=own.Brownian(amplitude=pm.HalfNormal("a")))
        gp.marginal_likelihood("y", UNEVEN - 3, wavy(UNEVEN), sigma=1)


def test_rows_outside_a_kernels_domain_are_refused():
    idata = fit(bg.GP(UNEVEN, wavy(UNEVEN), own.Brownian(amplitude=1), noise=0.2), "map")
    for ask in (bg.predict, bg.sample_functions):
        with pytest.raises(ValueError, match="Brownian is not defined at rows 1 of X"):
            ask(idata, [2.0, -1.0])


def test_a_posterior_that_leaves_the_valid_range_warns():
    def covariance(x, x2, shift):
        return (
            pt.exp(-((x - x2) ** 2) / 8)[..., 0]
            - pt.maximum(shift - 0.999, 0) * pt.eq(x, x2)[..., 0]
        )

    kernel = kernel_of(covariance, amplitude=1, shift=pm.Uniform.dist(0, 1.02))
    with pytest.warns(bg.FitWarning) as caught:
        idata = fit(
            bg.GP(UNEVEN, np.sin(UNEVEN), kernel, noise=0.14), "map", initvals={"shift": 1.01}
        )
    assert value(idata, "shift") > 1
    assert any("at the posterior's draws, the covariance of Mine" in str(w.message) for w in caught)
