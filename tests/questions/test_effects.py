"""`effects` against closed forms."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import main
from tests import reference
from tests.helpers import fit

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"t": np.tile(np.arange(6.0), 8), "subject": np.repeat(list("abcdefgh"), 6)})
ROWS = ROWS.assign(arm=np.where(ROWS.subject < "e", "old", "new"), flag=RNG.integers(2, size=48))
IS_OLD = (ROWS.arm == "old").to_numpy()
Y = 1 + 0.2 * ROWS.t * IS_OLD + np.repeat(RNG.normal(0, 0.3, 8), 6) + RNG.normal(0, 0.1, 48)
SAME = ROWS.subject.to_numpy()[:, None] == ROWS.subject.to_numpy()
#: The effects rest on this many independent draws.
DRAWS = 4_000


def mixed(y=Y, **options):
    kernel = bg.Group(on="subject") * bg.Slopes("0 + t", scale=[0.2])
    kernel += bg.Group(on="subject", amplitude=0.3)
    mean = bg.Terms("t * arm + flag")
    return fit(bg.GP(ROWS, y, kernel, mean=mean, mean_scale=2.0, noise=0.1, **options))


def design(rows):
    is_old = rows.arm == "old"
    return np.column_stack([np.ones(len(rows)), rows.t, is_old, rows.flag, rows.t * is_old])


def weights():
    """Their mean and covariance, by generalised least squares."""
    H, t = design(ROWS), ROWS.t.to_numpy()
    precision = np.linalg.inv(SAME * (0.09 + 0.04 * np.outer(t, t)) + 0.01 * np.eye(48))
    covariance = np.linalg.inv(H.T @ precision @ H + np.eye(5) / 4)
    return covariance @ H.T @ precision @ Y, covariance


def assert_gaussian(table, contrasts, mean, covariance, draws=DRAWS):
    contrasts = np.atleast_2d(contrasts)
    sd = np.sqrt(np.vecdot(contrasts @ covariance, contrasts))
    np.testing.assert_array_less(np.abs(table["mean"] - contrasts @ mean), 4.5 * sd / draws**0.5)
    np.testing.assert_allclose(table.sd, sd, rtol=4.5 / np.sqrt(2 * draws))


def test_the_whole_table_is_of_the_population_and_leaves_the_groups_out():
    table = bg.effects(mixed(), random_seed=0)
    assert table.index.tolist() == [("t", "per unit"), ("arm", "old vs new"), ("flag", "1 vs 0")]
    assert_gaussian(table, [[0, 1, 0, 0, 0.5], [0, 0, 1, 0, 2.5], [0, 0, 0, 1, 0]], *weights())


def test_a_difference_at_each_time_and_at_given_rows():
    table = bg.effects(idata := mixed(), "arm", ["old", "new"], by="t", random_seed=0)
    assert table.index.names == ["input", "contrast", "t"]
    assert_gaussian(table, [[0, 0, -1, 0, -t] for t in range(6)], *weights())
    at_ten = bg.effects(idata, "arm", X={"t": [10], "flag": [0]}, random_seed=0)
    assert_gaussian(at_ten, [0, 0, 1, 0, 10], *weights())


def test_under_logs_the_population_average_includes_the_groups_spread():
    idata = mixed(np.exp(Y), transform="log")
    w = np.random.default_rng(1).multivariate_normal(*weights(), 200_000)
    at = [pd.DataFrame({"t": [t], "arm": "new", "flag": 0}) for t in (0.0, 5.0)]
    first, last = (np.exp(w @ design(X)[0] + (0.09 + 0.04 * X.t[0] ** 2) / 2) for X in at)
    for ratio, expected in {False: last - first, True: last / first}.items():
        found = bg.effects(idata, "t", [0, 5], X=at[0], ratio=ratio, random_seed=0).iloc[0]
        shares = [np.mean(expected < found[name]) for name in ("lower", "median", "upper")]
        np.testing.assert_allclose(shares, [0.055, 0.5, 0.945], atol=4.5 * 0.5 / DRAWS**0.5)
        assert found.p_positive == pytest.approx(np.mean(last > first), abs=4.5 * 0.5 / DRAWS**0.5)


def test_a_ratio_per_unit_is_that_of_a_log_linear_model():
    idata = fit(bg.LinearModel(ROWS.t, np.exp(Y), transform="log", weight_scale=1, noise=0.3))
    mean, covariance = (each.values for each in bg.weight_posterior(idata))
    found = bg.effects(idata, ratio=True, random_seed=0)
    error = 4.5 * 1.25 * np.sqrt(covariance[1, 1] / DRAWS)
    assert np.log(found.loc["t", "ratio per unit"]["median"]) == pytest.approx(mean[1], abs=error)


def test_groups_that_are_asked_about_keep_their_own_effects():
    idata = mixed()
    slopes = bg.effects(idata, "t", by="subject", random_seed=0)
    lines = bg.predict(idata, ROWS.assign(flag=0)).f_mean.values.reshape(8, 6)
    assert (np.abs(slopes["mean"] - np.diff(lines)[:, 0]) < 4.5 * slopes.sd / DRAWS**0.5).all()
    between = bg.effects(idata, "subject", ["a", "b"], X=ROWS[:1], random_seed=0).iloc[0]
    assert abs(between["mean"] - (lines[1, 0] - lines[0, 0])) < 4.5 * between.sd / DRAWS**0.5


def test_the_average_slope_of_a_curve_is_that_of_its_derivative():
    x = np.exp(np.linspace(-4, 4, 200))
    y = np.log(x) + np.random.default_rng(0).normal(0, 0.1, 200)
    idata = fit(bg.from_formula("y ~ log(x)", {"x": x, "y": y}), "map")
    slope = bg.weight_posterior(idata).mean[1].item() * np.mean(1 / x)
    # A difference over 8% of x to each side, and to one side at the ends, is within 1% of it.
    assert bg.effects(idata, random_seed=0)["mean"].item() == pytest.approx(slope, rel=0.01)

    t = np.linspace(0, 5, 30)
    idata = fit(bg.GP(t, np.sin(t), bg.SE(amplitude=1, lengthscale=1), mean=0, noise=0.2))
    points = np.concatenate([t, np.maximum(t - 0.05, 0), np.minimum(t + 0.05, 5)])
    posterior = reference.conditional(reference.se(points, points, 1, 1), 0.04, np.sin(t))
    contrast = np.kron([-1, 1], 1 / (points[60:] - points[30:60])) / 30
    assert_gaussian(bg.effects(idata, random_seed=0), contrast, *posterior)


def test_an_average_over_some_rows_allows_for_the_others(monkeypatch):
    monkeypatch.setattr("bayesgp.prediction.effects._POINTS", 200)
    x = np.random.default_rng(0).normal(size=2_000)
    idata = fit(bg.from_formula("y ~ I(x**2)", {"x": x, "y": x**2}, noise=0.01), "map")
    found = bg.effects(idata, random_seed=0).iloc[0]
    assert found.sd == pytest.approx(2 / np.sqrt(100), rel=0.25)  # the slopes are 2x
    assert abs(found["mean"] - 2 * x.mean()) < 3 * found.sd


def test_each_output_gets_its_own_rows():
    t = np.linspace(0, 1, 12)
    y = pd.DataFrame({"up": 100 * t, "down": -t}) + RNG.normal(0, [1, 0.01], (12, 2))
    found = bg.effects(fit(bg.GP(t, y, mean="linear"), "map"), random_seed=0)
    np.testing.assert_allclose(found["median"].droplevel([0, 1])[["up", "down"]], [100, -1], 0.05)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["arm", ["old", "newer"]], {}, "'newer' is no value of 'arm'"),
        (["t", [1]], {}, "two or more"),
        (["t", [1, 1]], {}, "differ"),
        ([None, [1, 2]], {}, "needs the column"),
        (["time"], {}, "'time'"),
        (["t"], {"by": "week"}, "no column 'week'"),
        (["t", [-99, 0]], {"ratio": True}, "stays above 0"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(arguments, options, words):
    with pytest.raises(ValueError, match=words):
        bg.effects(mixed(), *arguments, **options)


def test_the_table_heads_the_commands_output_and_its_report(tmp_path, capsys):
    ROWS.assign(y=Y, subject=np.repeat(range(8), 6)).to_csv(path := tmp_path / "d.csv", index=False)
    words = ["fit", str(path), "--method", "map", "--seed", "0", "--out", str(tmp_path / "out")]
    formula = "y ~ t * arm + (1 | subject)"
    assert main([*words, "--formula", formula]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text("utf-8")
    assert (
        printed.index("old vs new") < printed.index("mean_weights") < printed.index("convergence")
    )
    assert page.index("old vs new") < page.index("convergence")
    expected = bg.effects(fit(bg.from_formula(formula, ROWS.assign(y=Y)), "map"), random_seed=0)
    found = pd.read_csv(tmp_path / "out" / "effects.csv")
    np.testing.assert_allclose(found["median"], expected["median"], rtol=1e-3)
    assert main([*words, "--force", "--formula", formula, "--y", "y"]) == 2
