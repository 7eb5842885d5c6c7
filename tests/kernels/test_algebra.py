import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgp as bg

rng = np.random.default_rng(0)
FRAME, Y = pd.DataFrame(rng.normal(size=(12, 2)), columns=["a", "b"]), rng.normal(size=12)


def names(kernel):
    return [v.name for v in bg.GP(FRAME, Y, kernel, noise=1).pymc_model.free_RVs]


def test_names_follow_the_structure():
    same = bg.SE(on="a")
    kernel = same + bg.SE() * bg.Periodic(period=1, on="b") + bg.RQ().named("rough") + same
    assert " ".join(names(kernel)) == (
        "se1_amplitude se1_lengthscale product_amplitude product_se_lengthscale "
        "product_periodic_lengthscale rough_amplitude rough_lengthscale rough_alpha "
        "se2_amplitude se2_lengthscale"
    )
    coords = bg.GP(FRAME, Y, kernel).pymc_model.coords
    assert coords["product_se_input"] == coords["rough_input"] == ("a", "b")


def test_a_product_has_one_amplitude_fixed_if_any_factor_fixes_it():
    assert names(bg.Constant() * bg.Constant()) == ["product_amplitude"]
    assert names(bg.Constant() * bg.Constant(amplitude=2)) == []
    assert names((bg.Constant() + bg.Features()) * bg.Constant()) == [
        "product_sum_constant_amplitude",
        "product_sum_features_amplitude",
    ]


def test_fixed_entries_of_a_lengthscale_are_not_listed():
    model = bg.GP(FRAME, Y, bg.SE(lengthscale={"a": 1.0}))
    assert model.pymc_model.coords["input"] == ("b",)


def test_one_distribution_gives_each_use_an_independent_copy():
    prior = pm.Gamma.dist(3, 2)
    model = bg.GP(FRAME, Y, bg.SE(amplitude=prior, lengthscale=prior), noise=prior)
    drawn = bg.sample_prior(model, draws=400, random_seed=0).prior
    table = np.column_stack([drawn[name][0] for name in ["amplitude", "lengthscale", "noise"]])
    assert np.abs(np.corrcoef(table.T) - np.eye(4)).max() < 4 / np.sqrt(400)
    assert np.abs(table.mean(axis=0) - 1.5).max() < 4 * np.sqrt(0.75 / 400)
    assert "Gamma(3, 2)" in repr(model)


def test_kernels_are_immutable():
    kernel = bg.SE(lengthscale=1)
    with pytest.raises(AttributeError, match="immutable"):
        kernel.lengthscale = 2
    assert kernel.named("other") is not kernel and kernel.name is None


def test_a_period_in_the_wrong_unit_warns():
    dates = pd.date_range("2020-01-01", periods=12, freq="MS")
    with pytest.warns(bg.FitWarning, match="dates count in days"):
        bg.GP(dates, Y, bg.Periodic(period=1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bg.SE(lengthscale=-1), "lengthscale must be positive"),
        (lambda: bg.SE(amplitude="1"), "amplitude must be None, a number"),
        (lambda: bg.Matern(nu=0), "nu must be positive"),
        (lambda: bg.SE(isotropic=True, lengthscale=[1, 2]), "one lengthscale"),
        (lambda: bg.RQ(amplitude=1)([0.0]), "'lengthscale', 'alpha'"),
        (lambda: names(bg.SE(lengthscale=[1, 2, 3])), "3 entries, for 2"),
        (lambda: names(bg.SE(on="c")), "no column 'c'"),
        (lambda: names(bg.SE(on="a", lengthscale={"b": 1})), "does not use column 'b'"),
        (lambda: names(bg.Periodic(period=1)), "one column"),
        (lambda: names(bg.SE(lengthscale=pd.Timedelta(days=1))), "not in dates"),
        (lambda: names(bg.SE().named("k") + bg.RQ().named("k")), "named 'k'"),
        (lambda: names(bg.SE(amplitude=pm.Normal.dist(-3))), "is below 0"),
        (lambda: names(bg.SE(amplitude=pm.Uniform.dist(-9, 1))), "is below 0"),
        (lambda: names(bg.SE(amplitude=pm.HalfFlat.dist())), "proper prior"),
        (lambda: bg.SE(amplitude=1) * bg.SE(amplitude=pm.HalfNormal.dist()), "one amplitude"),
        (lambda: names(bg.Features(weight_cov=[[1, 2], [2, 1]])), "positive semidefinite"),
        (lambda: names(bg.Features(weight_cov=np.eye(3))), "2 feature"),
        (lambda: names(bg.Features(bg.Polynomial(100))), "the limit is 2,000"),
    ],
)
def test_bad_kernels_name_the_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_variable_of_another_model_is_refused():
    with pm.Model():
        named = pm.HalfNormal("mine")
    with pytest.raises(TypeError, match="another PyMC model"):
        names(bg.SE(amplitude=named))
