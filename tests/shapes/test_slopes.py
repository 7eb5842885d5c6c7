"""Measured slopes, against the textbook's algebra and against differences of plain kernels."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgp as bg
from tests import own, reference
from tests.helpers import fit, matrix, problem, value_and_gradient

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 5, (7, 2)) * [1, 10], columns=["a", "b"])
Y = np.sin(X.a) + X.b / 20
SLOPES = {"a": np.cos(X.a).where(X.a > 1.5), "b": pd.Series(0.05 + RNG.normal(0, 0.01, 7))}
NEW = RNG.uniform(1, 5, (3, 2)) * [1, 10]
NOISE = {"noise": 0.1, "slope_noise": {"a": 0.2, "b": 0.01}}


def by_differences(covariance, rows, columns, step=1e-3):
    """The covariance of f or of its slope along a column, at each row, with each other."""
    steps = step * np.array([np.arange(2) == k for k in columns])
    is_slope = steps.any(axis=1)
    first, second = np.where(is_slope, 0.5 / step, 0.5), np.where(is_slope, -0.5 / step, 0.5)
    weights = np.hstack([np.diag(first), np.diag(second)])
    return weights @ covariance(np.vstack([rows + steps, rows - steps])) @ weights.T


def textbook(covariance, new_column=None):
    """The log evidence, and the moments at the new rows of f or of its slope."""
    known = [np.flatnonzero(np.isfinite(SLOPES[name])) for name in X]
    rows = np.vstack([X, *(X.values[own] for own in known), NEW])
    sizes = [len(X), *map(len, known)]
    columns = [*np.repeat([None, 0, 1], sizes), *[new_column] * len(NEW)]
    joint = by_differences(covariance, rows, columns)
    values = np.concatenate([Y, *(each.dropna() for each in SLOPES.values())])
    C = joint[: len(values), : len(values)] + np.diag(np.repeat([0.1, 0.2, 0.01], sizes) ** 2)
    cross = joint[len(values) :, : len(values)]
    variances = joint.diagonal()[len(values) :] - np.diag(cross @ np.linalg.solve(C, cross.T))
    return reference.log_marginal(C, values), cross @ np.linalg.solve(C, values), variances**0.5


def plain_matern(rows):
    r = 5**0.5 * np.linalg.norm((rows[:, None] - rows) / [2, 30], axis=-1)
    return (1 + r + r**2 / 3) * np.exp(-r) + 4 * (1 + rows @ rows.T)


@pytest.mark.parametrize("derivative", [None, 0, 1])
def test_the_evidence_and_the_predictions_are_the_textbooks(derivative):
    kernel = bg.Matern52(amplitude=1, lengthscale=[2, 30])
    model = bg.GP(X, Y, kernel, mean="linear", mean_scale=2, slopes=SLOPES, **NOISE)
    evidence, mean, sd = textbook(plain_matern, derivative)
    assert model.log_marginal_likelihood() == pytest.approx(evidence, abs=2e-3)
    found = bg.predict(fit(model), NEW, derivative=derivative)
    np.testing.assert_allclose([found.f_mean, found.f_sd], [mean, sd], rtol=2e-3)


@pytest.mark.parametrize(
    "kernel",
    [
        bg.RQ(amplitude=1, alpha=1.5, lengthscale=[2, 30]),
        bg.Matern(amplitude=1, nu=3.3, lengthscale=20, isotropic=True),
        bg.Periodic(amplitude=1, period=4, lengthscale=1, on=0) * bg.SE(lengthscale=30, on=1),
        bg.SE(amplitude=1, lengthscale=[0.6, 1]).warped("log") + bg.Features(amplitude=0.1),
        bg.Matern52(amplitude=1, lengthscale=900, sphere=True, on=[0, 1]),
        own.Gibbs(amplitude=1, growth=0.03, scale=8),
    ],
    ids=repr,
)
def test_any_differentiable_kernel_serves(kernel):
    model = bg.GP(X, Y, kernel, mean=0, slopes=SLOPES, **NOISE)
    evidence, *_ = textbook(lambda rows: matrix(kernel, rows))
    assert model.log_marginal_likelihood() == pytest.approx(evidence, rel=1e-3)


def test_a_mean_of_the_users_own_has_its_slope_taken_off():
    class Bowl(bg.Mean):
        def values(self, x, depth):
            return depth * x[:, 0] ** 2 * x[:, 1]

    kernel, (a, b) = bg.SE(amplitude=1, lengthscale=[2, 30]), X.values.T
    raised = {"a": SLOPES["a"] + 0.6 * a * b, "b": SLOPES["b"] + 0.3 * a**2}
    plain = bg.GP(X, Y, kernel, mean=0, slopes=SLOPES, **NOISE)
    model = bg.GP(X, Y + 0.3 * a**2 * b, kernel, mean=Bowl(depth=0.3), slopes=raised, **NOISE)
    assert model.log_marginal_likelihood() == pytest.approx(plain.log_marginal_likelihood())


@pytest.mark.parametrize(
    "arguments",
    [
        {"mean": own.Wave(height=pm.Normal.dist(0, 1), on=0)},
        {"likelihood": bg.Gamma(), "increasing": "b", "kernel": bg.Matern32()},
        {
            "likelihood": bg.Censored(is_above=Y.gt(Y.median())),
            "kernel": bg.SE(on="a") + bg.SE(on="b"),
        },
    ],
    ids=["own mean", "constraint", "limits"],
)
def test_the_gradient_follows_the_evidence(arguments):
    own_problem = problem(bg.GP(X, Y + 1, slopes=SLOPES, **arguments))
    marginal, theta = own_problem.unplanned, np.abs(np.median(own_problem.declarations.draw(99), 0))
    steps = 1e-3 * np.diag(theta)
    ends = (marginal.gradients(theta + sign * steps)[0] for sign in (1, -1))
    found = theta * value_and_gradient(marginal, theta)[1]
    np.testing.assert_allclose(found, np.subtract(*ends) / 2e-3, rtol=2e-3, atol=5e-3)


def test_other_units_change_only_the_answers_units():
    slopes = {"a": 1e3 * SLOPES["a"] / 60, "b": 1e3 * SLOPES["b"]}
    plain = fit(bg.GP(X, Y, slopes=SLOPES), "map")
    scaled = fit(bg.GP(X * [60, 1], 1e3 * Y, slopes=slopes), "map")
    expected = 1e3 * bg.predict(plain, NEW).f_mean
    np.testing.assert_allclose(bg.predict(scaled, NEW * [60, 1]).f_mean, expected, rtol=1e-3)


def test_slopes_stay_with_their_rows_and_update_adds_more():
    with pytest.warns(UserWarning, match="left out 1 of 7"):
        idata = fit(bg.GP(X, Y.where(X.index != 2), slopes={"a": SLOPES["a"]}), "map")
    later = bg.update(idata, NEW[:1], [1.0], slopes={"b": [0.04]}, progressbar=False)
    stored = later.constant_data.slopes
    np.testing.assert_array_equal(stored.sel(slope="a"), [*SLOPES["a"].drop(2), np.nan])
    np.testing.assert_array_equal(stored.sel(slope="b"), [np.nan] * 6 + [0.04])


def test_check_notices_slopes_that_disagree_with_y():
    x = np.linspace(0, 10, 30)
    y, slopes = np.sin(x) + RNG.normal(0, 0.02, 30), np.cos(x) + RNG.normal(0, 0.05, 30)

    def verdict(slopes, **arguments):
        idata = fit(bg.GP(x, y, bg.SE(lengthscale=2), slopes={0: slopes}, **arguments), "map")
        return bg.check(idata).findings["slopes"].verdict

    assert verdict(slopes) == "ok"
    assert verdict(-slopes, noise=0.02) == "fail"
    assert verdict(slopes + RNG.normal(0, 2, 30)) == "note"
    assert verdict(slopes, slope_noise=0.01) == "fail"


class Bell(bg.Stationary):
    def correlation(self, r):
        return np.exp(-(r**2) / 2)


@pytest.mark.parametrize("kind", [bg.SE, Bell])
@pytest.mark.parametrize("scale", [0.1, 0.3])
def test_exact_slopes_are_not_too_many_to_factorise(kind, scale):
    x = np.linspace(0, 1, 30)
    exact = {"mean": 0, "noise": 0, "slopes": {0: 5 * np.cos(5 * x)}, "slope_noise": 0}
    model = bg.GP(x, np.sin(5 * x), kind(amplitude=1, lengthscale=scale), **exact)
    gap = (x[:, None] - x) / scale
    K = np.exp(-(gap**2) / 2)
    joint = np.block([[K, gap * K / scale], [-gap * K / scale, (1 - gap**2) * K / scale**2]])
    values = np.append(np.sin(5 * x), 5 * np.cos(5 * x))
    joint += 1e-10 * np.eye(60)  # the noise floor
    squares, log_det = values @ np.linalg.solve(joint, values), np.linalg.slogdet(joint)[1]
    expected = -(squares + log_det + 60 * np.log(2 * np.pi)) / 2
    assert model.log_marginal_likelihood() == pytest.approx(expected, abs=0.01)


def test_slopes_that_agree_only_with_each_other_fail_even_if_the_fit_calls_y_noise():
    x = np.linspace(0, 4, 10)
    idata = fit(bg.GP(x, np.sin(x), bg.SE(), slopes={0: -np.cos(x)}))
    finding = bg.check(idata).findings["slopes"]
    assert not finding.ok and finding.evidence.startswith("They are -1 times as steep")


@pytest.mark.parametrize("factor", [-1, 0.1])
def test_one_column_of_the_wrong_sign_or_unit_fails_by_name(factor):
    a, b = np.random.default_rng(0).random((2, 20))
    slopes = {"a": 3 * np.cos(3 * a), "b": np.full(20, factor / 2)}
    model = bg.GP({"a": a, "b": b}, np.sin(3 * a) + b / 2, bg.SE(), slopes=slopes, noise=0.01)
    finding = bg.check(fit(model, "map")).findings["slopes"]
    assert finding.verdict == "fail"
    assert finding.evidence.startswith(f"Those along 'b' are {factor} times as steep")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"slopes": SLOPES["a"]}, "must give values by column"),
        ({"slopes": {"c": SLOPES["a"]}}, "there is no column 'c'"),
        ({"slopes": {"a": [1, 2]}}, "the slope along 'a' must have one value for each"),
        ({"slopes": {"a": SLOPES["a"][::-1]}}, "different orders"),
        ({"slopes": {"b": SLOPES["b"].where(X.index != 3, -999)}}, "along 'b' is -999 in rows 3"),
        ({"slopes": {"a": "b"}}, "takes values, and not the name"),
        ({"increasing": True}, "True or False for each of the columns"),
        ({"slope_noise": 0.1}, "give those too"),
        ({"slopes": {"a": SLOPES["a"]}, "slope_noise": {"b": 1}}, "no slopes along 'b'"),
        ({"slopes": SLOPES, "kernel": bg.Matern12()}, "Matern12 is too rough .* along 'a'"),
        ({"slopes": SLOPES, "solver": "vecchia"}, "solver='vecchia' cannot serve: .* Use 'dense'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        bg.GP(X, Y, **arguments)
