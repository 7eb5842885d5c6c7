"""Every solver against dense NumPy. A new solver joins by adding its cases."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytest
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp.process.quantity import quantity_of
from bayesgp.solvers import gram
from bayesgp.solvers.inducing import solver as inducing
from bayesgp.solvers.vecchia import solver as vecchia
from tests import reference
from tests.helpers import problem, sized, value_and_gradient

FREE = pm.HalfNormal.dist(1)


class Case(NamedTuple):
    X: np.ndarray
    build: object
    #: The covariance of f, including the mean's, at theta without the noise's entries.
    covariance: object
    theta: list
    #: The noise's variance in each row, from X and its entries, which end theta.
    noise: object = lambda X, sd: np.full(len(X), sd**2)
    noise_entries: int = 1
    #: The columns along which new rows may differ from the old.
    steps: object = 1


rng = np.random.default_rng(0)
SCATTERED = np.vstack([rng.normal(size=(140, 2))] * 2)[:150]  # ten rows repeat
GRID = np.delete(np.arange(80.0), [7, 30])[:, None] / 8
SIGMA = np.array([[2.0, 0.6], [0.6, 0.5]])


def matern(nu):
    def correlation(X, scales):
        with np.errstate(all="ignore"):  # at a large order, scikit-learn overflows where r = 0
            return np.nan_to_num(sk.Matern(scales, nu=nu)(X), nan=1.0)

    return Case(
        SCATTERED[100:] if nu % 1 != 0.5 else SCATTERED,
        lambda X, y: bg.GP(X, y, bg.Matern(nu=nu), mean="linear", mean_scale=2),
        lambda X, a, *scales: a**2 * correlation(X, scales) + 4 * (1 + X @ X.T),
        [1.3, 0.8, 1.9, 0.4],
    )


CASES = {
    "dense, Matérn 1/2": matern(0.5),
    "dense, Matérn 5/2": matern(2.5),
    "dense, Bessel": matern(0.8),
    "dense, large order": matern(31),
    "dense, on a grid": Case(
        GRID,
        lambda X, y: bg.GP(X, y, bg.RQ() * bg.Periodic(period=FREE) + bg.Constant(), mean=0),
        lambda X, a, scale, alpha, shape, period, level: (
            a**2 * sk.RationalQuadratic(scale, alpha) * sk.ExpSineSquared(shape, period) + level**2
        )(X),
        [1.2, 3.0, 0.7, 0.9, 2.2, 0.5, 0.3],
    ),
    "dense, features": Case(
        SCATTERED,
        lambda X, y: bg.GP(X, y, bg.Features(weight_cov=SIGMA, amplitude=FREE), mean_scale=1),
        lambda X, a: a**2 * X @ SIGMA @ X.T + 1,
        [0.7, 0.4],
    ),
    "linear": Case(
        SCATTERED,
        lambda X, y: bg.LinearModel(X, y, weight_cov=SIGMA, weight_scale=FREE, intercept=False),
        lambda X, a: a**2 * X @ SIGMA @ X.T,
        [0.7, 0.4],
    ),
}
CASES["dense, free order"] = Case(
    SCATTERED[100:],
    lambda X, y: bg.GP(X, y, bg.Matern(), mean=0),
    lambda X, a, first, second, nu: a**2 * sk.Matern([first, second], nu=nu)(X),
    [1.3, 0.8, 1.9, 1.2, 0.4],
)
CASES["dense, many columns"] = Case(
    np.random.default_rng(1).normal(size=(40, 12)),
    lambda X, y: bg.GP(X, y, bg.Matern32() + bg.SE(on=0), mean=0),
    lambda X, a, *rest: (
        a**2 * sk.Matern(rest[:12], nu=1.5)(X) + rest[12] ** 2 * sk.RBF(rest[13])(X[:, :1])
    ),
    [1.3, *np.linspace(2, 9, 12), 0.6, 0.9, 0.4],
)


def varying(X, level, variation, *weights):
    u = (X[:, 1] - X[:, 1].min()) / np.ptp(X[:, 1])
    return (level * np.exp(np.sqrt(2) * np.cos(np.pi * np.outer(u, range(1, 13))) @ weights)) ** 2


FEW, BARS = SCATTERED[:30], np.linspace(0.1, 0.6, 30)
NOISES = {
    "error bars": (bg.KnownNoise(BARS), [], lambda X: BARS**2),
    "error bars and more": (bg.KnownNoise(BARS, None), [0.3], lambda X, more: BARS**2 + more**2),
    "Student-t": (bg.StudentTNoise(), [0.3, 4, *BARS], lambda X, s, df, *w: s**2 / np.array(w)),
    "varying": (bg.VaryingNoise(on=1), [0.3, 0.5, *rng.normal(0, 0.2, 12)], varying),
}
for name, (noise, entries, variance) in NOISES.items():
    CASES[f"dense, {name}"] = Case(
        FEW,
        lambda X, y, noise=noise: bg.GP(X, y, bg.SE(lengthscale=1), mean_scale=1, noise=noise),
        lambda X, a: a**2 * sk.RBF(1)(X) + 1,
        [1.3, *entries],
        variance,
        len(entries),
    )
    CASES[f"linear, {name}"] = CASES[f"dense, {name}"]._replace(
        build=lambda X, y, noise=noise: bg.LinearModel(
            X, y, weight_cov=SIGMA, weight_scale=FREE, intercept=False, noise=noise
        ),
        covariance=lambda X, a: a**2 * X @ SIGMA @ X.T,
    )
    for solver in ("state_space", "weight_space", "vecchia", "inducing"):
        kernel, correlation = bg.Matern32, sk.Matern(1, nu=1.5)
        if solver == "weight_space":
            kernel, correlation = bg.SE, sk.RBF(1)
        CASES[f"{solver}, {name}"] = CASES[f"dense, {name}"]._replace(
            build=partial(
                bg.GP, kernel=kernel(lengthscale=1, on=0), mean_scale=1, noise=noise, solver=solver
            ),
            covariance=lambda X, a, correlation=correlation: a**2 * correlation(X[:, :1]) + 1,
        )

TIMES = 3 * SCATTERED[:, :1]  # unsorted, uneven, and some repeated
for nu in (0.5, 2.5, 7.5):
    CASES[f"state_space, ν = {nu}"] = matern(nu)._replace(
        X=TIMES,
        build=lambda X, y, nu=nu: bg.GP(
            X, y, bg.Matern(nu=nu), mean="linear", mean_scale=2, solver="state_space"
        ),
        theta=[1.3, 1.9, 0.4],
    )
CASES["state_space, cycles"] = Case(
    TIMES,
    lambda X, y: bg.GP(
        X,
        y,
        bg.Matern32() * bg.Periodic(period=FREE) + bg.Matern12() * bg.Matern32() + bg.Constant(),
        mean=0,
        solver="state_space",
    ),
    lambda X, a, scale, shape, period, b, first, second, level: (
        a**2 * sk.Matern(scale, nu=1.5) * sk.ExpSineSquared(shape, period)
        + b**2 * sk.Matern(first, nu=0.5) * sk.Matern(second, nu=1.5)
        + level**2
    )(X),
    [1.2, 3.0, 0.9, 2.2, 0.6, 2.0, 1.5, 0.5, 0.3],
)
CASES["weight_space, a sum"] = Case(
    SCATTERED,
    lambda X, y: bg.GP(
        X,
        y,
        bg.SE() + bg.SE(on=1) + bg.Features(weight_cov=SIGMA, amplitude=FREE) + bg.Constant(),
        mean=0,
        solver="weight_space",
    ),
    lambda X, a, first, second, b, scale, c, level: (
        a**2 * sk.RBF([first, second])(X)
        + b**2 * sk.RBF(scale)(X[:, 1:])
        + c**2 * X @ SIGMA @ X.T
        + level**2
    ),
    [1.3, 2.5, 1.9, 0.7, 0.6, 0.3, 0.5, 0.4],
)
CASES["vecchia, groups and features"] = Case(
    np.column_stack([SCATTERED[:50, 0], np.arange(50) % 3]),
    lambda X, y: bg.GP(
        X,
        y,
        bg.Matern12(on=0) * bg.Group(on=1) + bg.Features(on=0, amplitude=FREE),
        mean_scale=1,
        solver="vecchia",
    ),
    lambda X, a, scale, b: (
        a**2 * sk.Matern(scale, nu=0.5)(X[:, :1]) * (X[:, 1:] == X[:, 1])
        + b**2 * X[:, :1] * X[:, 0]
        + 1
    ),
    [1.3, 0.8, 0.7, 0.4],
)
CASES["inducing, groups and features"] = CASES["vecchia, groups and features"]._replace(
    build=lambda X, y: bg.GP(
        X,
        y,
        bg.Matern12(on=0) * bg.Group(on=1) + bg.Features(on=0, amplitude=FREE),
        mean_scale=1,
        solver="inducing",
    )
)


def of_levels(X, b, scale, first, second, share, period, quality, offset, c, length):
    """Two outputs that oscillate together; an offset for each site; and a path for each."""
    t, which, same = X[:, 0], X[:, 1].astype(int).clip(0, 1), X[:, 2:] == X[:, 2]
    correlation = np.where(which[:, None] == which, 1, 2 * share - 1)
    sds = np.array([first, second])[which]
    together = np.outer(sds, sds) * correlation * reference.oscillator(t, t, period, quality)
    paths = c**2 * same * sk.Matern(length, nu=1.5)(X[:, :1])
    return b**2 * sk.Matern(scale, nu=0.5)(X[:, :1]) + together + offset**2 * same + paths + 1


CASES["state_space, levels"] = Case(
    np.column_stack([TIMES[110:, 0], np.arange(40) % 2, np.arange(40) % 3]),
    partial(
        bg.GP,
        kernel=bg.Matern12(on=0)
        + bg.Coregion(1) * bg.Oscillator(period=FREE, on=0)
        + bg.Group(on=2)
        + bg.Group(on=2) * bg.Matern32(on=0),
        mean_scale=1,
        solver="state_space",
    ),
    of_levels,
    [0.5, 2.0, 1.2, 0.6, 0.2, 2.2, 0.55, 0.7, 0.4, 1.5, 0.3],
    steps=np.array([1, 0, 1]),
)

#: Settings at which each approximation has reached the exact answer.
LIMITS = {
    "state_space": {"least_share": 1e-18},
    "weight_space": {"fineness": 1.55},
    "vecchia": {"neighbours": 50, "predictors": 50},
    "inducing": {"points": 50},
}


def at_its_limit(model, thetas):
    return sized(model, thetas, **LIMITS.get(problem(model).candidates[0].name, {}))


class Setting:
    def __init__(self, case):
        self.case, self.X = case, case.X
        self.y = np.sin(case.X).sum(axis=1) + 0.3 * np.random.default_rng(1).normal(
            size=len(case.X)
        )
        self.thetas = np.outer([1, 1.3, 0.8], case.theta)
        self.marginal = at_its_limit(case.build(case.X, self.y), self.thetas)
        self.new = np.vstack(
            [case.X[:2], case.X[:3] + 0.37 * case.steps, case.X[:1] + 30 * case.steps]
        )

    def split(self, theta):
        """The entries for the covariance of f, and the noise's variances."""
        count = len(theta) - self.case.noise_entries
        return theta[:count], self.case.noise(self.X, *theta[count:])

    def log_marginal(self, theta):
        own, noise = self.split(theta)
        return reference.log_marginal(self.case.covariance(self.X, *own) + np.diag(noise), self.y)

    def conditional(self, theta, y, new, left_out=None):
        (own, noise), kept = self.split(theta), np.arange(len(y)) != left_out
        joint = self.case.covariance(np.vstack([self.X[kept], new]), *own)
        return reference.conditional(joint, noise[kept], y[kept])


@pytest.fixture(scope="module", params=CASES)
def setting(request):
    return Setting(CASES[request.param])


def test_log_marginal_likelihood(setting):
    expected = [setting.log_marginal(theta) for theta in setting.thetas]
    np.testing.assert_allclose(setting.marginal.log_density(setting.thetas), expected, rtol=1e-10)


def test_gradient_matches_finite_differences(setting):
    theta = setting.thetas[0]
    value, gradient = value_and_gradient(setting.marginal, theta)
    expected = [
        (setting.log_marginal(theta + step) - setting.log_marginal(theta - step)) / 2e-5
        for step in 1e-5 * np.eye(len(theta))
    ]
    assert value == pytest.approx(setting.log_marginal(theta), rel=1e-10)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)


def test_a_batch_of_gradients_is_each_by_itself(setting):
    expected = [np.append(*value_and_gradient(setting.marginal, each)) for each in setting.thetas]
    found = np.column_stack(setting.marginal.gradients(setting.thetas))
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


def test_conditional_moments(setting):
    means, variances = setting.marginal.condition(setting.thetas).moments(setting.new)
    for theta, mean, variance in zip(setting.thetas, means, variances, strict=True):
        expected, cov = setting.conditional(theta, setting.y, setting.new)
        np.testing.assert_allclose(mean, expected, rtol=1e-8, atol=1e-9)
        np.testing.assert_allclose(variance, np.diag(cov), rtol=1e-8)


def test_leave_one_out_equals_really_leaving_each_row_out(setting):
    rows = np.arange(0, len(setting.y), 7)
    means, variances = setting.marginal.condition(setting.thetas).leave_one_out(rows)
    for k, row in enumerate(rows):
        [mean], [[variance]] = setting.conditional(
            setting.thetas[1], setting.y, setting.X[[row]], row
        )
        assert (means[1, k], variances[1, k]) == pytest.approx((mean, variance), rel=1e-7)


def test_left_out_errors_of_other_data_sets(setting):
    theta, Y = setting.thetas[0], np.random.default_rng(0).normal(size=(2, len(setting.y)))
    errors, sd = setting.marginal.condition(theta[None]).left_out_errors(Y)
    for row in (0, 17):
        [mean], [[variance]] = setting.conditional(theta, Y[1], setting.X[[row]], row)
        expected = Y[1, row] - mean, np.sqrt(variance + setting.split(theta)[1][row])
        assert (errors[1, row], sd[row]) == pytest.approx(expected, rel=1e-7)


def test_products_with_the_precision(setting):
    theta, vectors = setting.thetas[0], np.random.default_rng(0).normal(size=(2, len(setting.y)))
    own, noise = setting.split(theta)
    expected = np.linalg.solve(setting.case.covariance(setting.X, *own) + np.diag(noise), vectors.T)
    found = setting.marginal.condition(theta[None]).precision_times(vectors)
    np.testing.assert_allclose(found, expected.T, rtol=1e-6, atol=1e-7)


def test_joint_draws(setting):
    count, theta = 20_000, setting.thetas[0]
    draws = setting.marginal.condition(theta[None]).draw(
        setting.new, count, np.random.default_rng(0)
    )
    mean, cov = setting.conditional(theta, setting.y, setting.new)
    sd = np.sqrt(np.diag(cov))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / np.sqrt(count)
    assert np.abs((np.cov(draws.T) - cov) / np.outer(sd, sd)).max() < 4.5 * np.sqrt(2 / count)


def test_prior_draws(setting):
    count, theta = 20_000, setting.thetas[0]
    draws = setting.marginal.solver.draw_prior(theta, setting.new, count, np.random.default_rng(0))
    cov = setting.case.covariance(setting.new, *setting.split(theta)[0])
    sd = np.sqrt(np.diag(cov))
    assert np.abs((draws.T @ draws / count - cov) / np.outer(sd, sd)).max() < 4.5 * np.sqrt(
        2 / count
    )


class Oscillating(sk.RBF):
    def __call__(self, X, Y=None):
        return reference.oscillator(X[:, 0], (X if Y is None else Y)[:, 0], 2, 3)


PARTS = {
    "Matérn": (lambda: bg.Matern52() + bg.Matern12(), sk.Matern(2, nu=2.5), sk.Matern(0.7, nu=0.5)),
    "SE": (lambda: bg.SE() + bg.SE(), sk.RBF(2), sk.RBF(0.7)),
    "oscillator": (
        lambda: bg.Oscillator(period=FREE, quality=3) + bg.Matern12(),
        Oscillating(),
        sk.Matern(0.7, nu=0.5),
    ),
    "cycle": (
        lambda: bg.Matern52() * bg.Periodic(period=3, lengthscale=1) + bg.Matern12(),
        sk.Matern(2, nu=2.5) * sk.ExpSineSquared(1, 3),
        sk.Matern(0.7, nu=0.5),
    ),
}


@pytest.mark.parametrize("derivative", [False, True])
@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("dense", "cycle"),
        ("state_space", "Matérn"),
        ("state_space", "cycle"),
        ("state_space", "oscillator"),
        ("weight_space", "SE"),
        ("vecchia", "cycle"),
        ("inducing", "cycle"),
    ],
)
def test_a_component_and_its_derivative(name, parts, derivative):
    (build, first, second), X, thetas = PARTS[parts], TIMES[:40], np.array([[1, 2, 1, 0.7, 0.3]])
    y, new, count = np.sin(X[:, 0]), np.array([X[0], [0.4], [0.9], X.max(0) + 2, [40]]), 20_000
    marginal = at_its_limit(bg.GP(X, y, build(), mean_scale=1, solver=name), thetas)

    def covariance(step):
        """Of f at the rows, and of the quantity, a linear function of the first term's values."""
        points, A = new, np.eye(len(new))
        if derivative:
            points, A = np.vstack([new + step, new - step]), np.hstack([A, -A]) / (2 * step)
        cross = A @ first(points, X)
        return np.block([[(first + second)(X) + 1, cross.T], [cross, A @ first(points) @ A.T]])

    # With one derivative only, a difference's variance errs in proportion to the step.
    joint = 2 * covariance(1e-4) - covariance(2e-4)
    mean, cov = reference.conditional(joint, 0.3**2, y)

    of = quantity_of(process := marginal.solver.process, next(iter(process.terms)), derivative)
    conditional, sd = marginal.condition(thetas), np.sqrt(np.diag(cov))
    # Central differences are good to about 1e-7 here.
    found = np.vstack(conditional.moments(new, of))
    np.testing.assert_allclose(found, [mean, sd**2], atol=1e-5 if derivative else 1e-8, rtol=0)
    draws = conditional.draw(new, count, np.random.default_rng(0), of)
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / np.sqrt(count)
    assert np.abs((np.cov(draws.T) - cov) / np.outer(sd, sd)).max() < 4.5 * np.sqrt(2 / count)


def test_patches_built_afresh_give_the_same_gradient(monkeypatch):
    kept = Setting(CASES["vecchia, groups and features"])
    monkeypatch.setattr(vecchia, "_KEPT_BYTES", 0)
    afresh = Setting(CASES["vecchia, groups and features"])
    expected, found = (value_and_gradient(s.marginal, s.thetas[0])[1] for s in (kept, afresh))
    np.testing.assert_array_equal(found, expected)


def test_blocks_of_inducing_features_may_be_kept_or_worked_out_again(monkeypatch):
    theta = np.array([1.3, 0.8, 1.9, 0.4])
    marginal = sized(bg.GP(SCATTERED, np.sin(SCATTERED[:, 0]), solver="inducing"), theta[None])
    marginal = marginal.with_solver(marginal.solver.with_settings(points=20))
    value, gradient = value_and_gradient(marginal, theta)
    monkeypatch.setattr(inducing, "_BLOCK_ROWS", 40)
    monkeypatch.setattr(inducing, "_KEPT_BYTES", 8 * 80 * 20)  # two of the four blocks
    assert np.append(*value_and_gradient(marginal, theta)) == pytest.approx([value, *gradient])


def test_an_impossible_setting_spoils_only_itself(setting):
    thetas = setting.thetas.copy()
    thetas[1, 0] = np.inf
    found = setting.marginal.log_density(thetas)
    assert found[1] == -np.inf
    assert found[2] == pytest.approx(setting.log_marginal(thetas[2]))


def test_recomputed_differences_give_the_same_gradient(monkeypatch):
    kept = Setting(CASES["dense, Matérn 5/2"])
    expected = value_and_gradient(kept.marginal, kept.thetas[0])[1]
    monkeypatch.setattr(gram, "_KEPT_BYTES", 0)
    monkeypatch.setattr(gram, "BLOCK_ENTRIES", 500)
    recomputed = value_and_gradient(Setting(CASES["dense, Matérn 5/2"]).marginal, kept.thetas[0])[1]
    np.testing.assert_allclose(recomputed, expected, rtol=1e-10)
