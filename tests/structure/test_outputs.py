"""Several outputs, against the textbook's Kronecker product, and through the whole workflow."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.sklearn import BayesGPRegressor
from bayesgp.trace.convergence import mixing_of
from bayesgp.trace.posterior import Posterior
from bayesgp.trace.summary import summary
from tests import reference
from tests.helpers import fit, problem, value_and_gradient

rng = np.random.default_rng(0)
X = pd.Series(np.sort(rng.uniform(0, 10, 24)), name="t")
Y = pd.DataFrame({"zinc": np.sin(X), "lead": -np.sin(X), "tin": np.cos(X)})
Y += rng.normal(0, 0.1, Y.shape)
Y.loc[8:15, "lead"] = np.nan
UNITS, SHIFTS = np.array([1e4, 1e-5, 1]), np.array([3e6, -1e-3, 0])
NEW = pd.DataFrame({"t": [4.5, 11.0]}, index=["gap", "beyond"])


@pytest.fixture(scope="module")
def idata():
    return fit(bg.GP(X, Y * UNITS + SHIFTS), "map")


def test_predictions_are_the_textbooks(idata, tmp_path):
    bg.save(idata, tmp_path / "trace.nc")
    found = bg.predict(bg.load(tmp_path / "trace.nc"), NEW)
    assert found.output.values.tolist() == np.repeat(list(Y), 2).tolist()
    assert found.row.values.tolist() == ["gap", "beyond"] * 3

    fitted = idata.posterior.dataset.isel(chain=0, draw=0)
    scale, noise = (fitted[name].values / UNITS for name in ("product_coregion_scale", "noise"))
    long = Y.assign(t=X).melt("t").dropna()
    t = np.append(long.t, np.tile(NEW.t, 3))
    which = np.append(pd.Categorical(long.variable, list(Y)).codes, np.repeat(range(3), 2))
    between = np.outer(scale, scale) * fitted.product_coregion_correlation.values
    joint = between[np.ix_(which, which)] * reference.matern52(
        t, t, 1, fitted.product_matern52_lengthscale.item()
    )
    joint += np.diag((3 * Y.std(ddof=0).values) ** 2)[np.ix_(which, which)]
    old, new, means = which[:-6], which[-6:], Y.mean().values
    mean, cov = reference.conditional(joint, noise[old] ** 2, long.value - means[old])
    np.testing.assert_allclose((found.f_mean - SHIFTS[new]) / UNITS[new], mean + means[new], 1e-6)
    np.testing.assert_allclose((found.y_sd / UNITS[new]) ** 2, np.diag(cov) + noise[new] ** 2, 1e-6)

    [f] = bg.sample_functions(idata, NEW, draws=4_000, random_seed=0).predictions.f.values
    sd = np.sqrt(np.diag(cov))
    assert np.abs((np.cov((f / UNITS[new]).T) - cov) / np.outer(sd, sd)).max() < 4.5 / 2_000**0.5


@pytest.mark.parametrize("solver", ["dense", "state_space", "vecchia"])
@pytest.mark.parametrize("noise", [None, 0])
def test_an_outputs_unit_changes_only_its_answers_unit(solver, noise):
    def answer(units, shifts):
        model = bg.GP(
            X, Y * units + shifts, bg.Matern32(), mean="linear", noise=noise, solver=solver
        )
        theta = np.append(units, [0.2, 0.6, 0.4, 2.0, *(0.1 * units if noise is None else [])])
        marginal = problem(model).unplanned
        rows = np.add(problem(model).likelihood.data.X[::7], [0.1, 0])
        value, gradient = value_and_gradient(marginal, theta)
        [mean], [variance] = marginal.condition(theta[None]).moments(rows)
        own = rows[:, 1].astype(int)
        moments = (mean - shifts[own]) / units[own], variance / units[own] ** 2
        return np.hstack([value + Y.count() @ np.log(units), gradient * theta, *moments])

    expected = answer(np.ones(3), np.zeros(3))
    np.testing.assert_allclose(answer(UNITS, SHIFTS), expected, rtol=1e-4, atol=1e-7)


def test_several_columns_are_short_for_the_long_form():
    bars = pd.DataFrame(np.linspace(0.01, 0.1, Y.size).reshape(Y.shape), columns=Y.columns)
    wide = bg.GP(X, Y, noise=bg.KnownNoise(bars[["tin", "zinc", "lead"]], extra=None))
    table = Y.assign(t=X).melt("t", var_name="output").assign(bar=bars.melt().value).dropna()
    table["output"] = pd.Categorical(table.output, list(Y))
    long = bg.GP(
        table[["t", "output"]],
        table.value,
        bg.Coregion("output") * bg.Matern52(),
        mean=bg.Levels("output"),
        noise=bg.GroupNoise("output", error_bars=table.bar),
    )
    assert str(wide).splitlines()[1:] == str(long).splitlines()[1:]
    thetas = problem(wide).declarations.draw(3)
    np.testing.assert_allclose(*(problem(m).unplanned.log_density(thetas) for m in (wide, long)))


@pytest.mark.parametrize("rank", [None, 1, 2])
def test_the_prior_of_the_correlations_treats_all_levels_alike(rank):
    model = bg.GP({"k": list("abcd")}, range(4), bg.Coregion("k", rank=rank), noise=1)
    [found] = bg.sample_prior(model, draws=1_000, random_seed=0).prior.correlation.values
    assert np.linalg.eigvalsh(found).min() > 0
    expected = stats.beta(2, 2, -1, 2).rvs(20_000, 0)  # each entry of a uniform 4 × 4 matrix
    if rank:  # points in a ball are the first coordinates of points on a sphere
        sphere = np.random.default_rng(0).normal(size=(2, 20_000, rank + 2))
        expected = np.vecdot(*(sphere / np.linalg.norm(sphere, axis=2, keepdims=True))[..., :rank])
    for pair in zip(*np.triu_indices(4, 1), strict=True):
        assert stats.ks_2samp(found[:, *pair], expected).pvalue > 1e-4


def test_diagnostics_are_of_the_correlations_and_not_of_the_loadings():
    """Where the anchor has no loading, the others' may all change sign between chains."""
    kernel = bg.Coregion("output", rank=1, scale=1) * bg.SE(lengthscale=2)
    idata = fit(bg.GP(X, Y, kernel, noise=0.1), "laplace", draws=200)
    [anchor], vine = (
        Posterior.of(idata).process.leaves[0].formula.anchors,
        idata.posterior.product_coregion_vine,
    )
    vine[:] = np.random.default_rng(0).uniform(0.8, 0.9, vine.shape)
    vine[:2] = 1 - vine[:2]
    vine[..., anchor] = np.random.default_rng(1).uniform(0, 1, vine.shape[:2]) * 1e-300
    rhat = mixing_of(Posterior.of(idata)).rhat
    assert len(rhat) == 3 and rhat.min() < 1.02
    assert not any("vine" in name for name in summary(idata).index)


def test_the_rest_of_the_workflow(idata):
    assert [ax.get_ylabel() for ax in bg.plot_fit(idata).axes] == list(Y)
    assert bg.check(idata).ok
    assert bg.relevance(idata).index.tolist() == [(name, "t") for name in Y]
    assert bg.forecast(idata, 2, step=1).output.values.tolist() == np.repeat(list(Y), 2).tolist()
    later = bg.update(idata, NEW, (Y[:2] * UNITS + SHIFTS).set_axis(NEW.index), progressbar=False)
    assert later.observed_data.y.size == Y.count().sum() + 6
    scored = bg.predict(idata, X[:2], y=(Y * UNITS + SHIFTS)[:2][["tin", "lead", "zinc"]])
    named = bg.predict(idata, {"t": X[:2], "output": ["lead"] * 2}, y=Y.lead[:2] * 1e-5 - 1e-3)
    np.testing.assert_allclose(scored.log_density[2:4], named.log_density)


def test_the_regressor_has_a_column_for_each_output():
    kernel, complete = bg.SE(lengthscale=2), Y[["zinc", "tin"]]
    regressor = BayesGPRegressor(kernel, noise=0.1, method="map").fit(X.to_frame(), complete)
    mean, sd = regressor.predict(X.to_frame(), return_std=True)
    assert sd.shape == (24, 2) and np.abs(mean - complete).max(axis=None) < 0.3
    assert regressor.sample_y(NEW, 5).shape == (2, 2, 5)


def test_the_regressor_fills_one_outputs_gap_from_the_others():
    regressor = BayesGPRegressor(bg.SE(lengthscale=2), noise=0.1, method="map").fit(X.to_frame(), Y)
    assert np.abs(regressor.predict(X.to_frame())[8:16, 1] + np.sin(X[8:16])).max() < 0.3
    with pytest.raises(ValueError, match="y contains NaN"):
        regressor.fit(X.to_frame(), Y[["lead"]])


@pytest.mark.parametrize("on", [["output"], 1, -1])
def test_a_coregion_of_the_outputs_is_recognised_however_it_is_placed(on):
    models = [bg.GP(X, Y, bg.Coregion(each) * bg.SE()) for each in (on, "output")]
    found, expected = (problem(model).declarations.vector.entry_names for model in models)
    assert found == expected


def test_rows_of_an_update_carry_on_the_numbering_and_name_their_outputs():
    idata = fit(bg.GP(X, Y, bg.SE(lengthscale=2), noise=0.1), "map")
    later = pd.DataFrame({"zinc": [np.nan, 0.5], "lead": [1.0, np.nan], "tin": np.nan})
    idata = bg.update(idata, [11.0, 13.0], later, progressbar=False)
    idata = bg.update(idata, {"t": [14.0], "output": ["tin"]}, [0.1], progressbar=False)
    assert idata.observed_data.row.values[-3:].tolist() == ["zinc[25]", "lead[24]", "tin[26]"]


def test_counts_of_two_species_share_what_they_know():
    rate = np.exp(2 + np.sin(X))
    counts = pd.DataFrame(np.random.default_rng(0).poisson([rate, 3 * rate]).T).where(
        Y.notna().values[:, :2]
    )
    idata = fit(bg.GP(X, counts, bg.SE(lengthscale=2), likelihood=bg.Poisson()), "map", draws=5)
    found = bg.predict(idata, {"t": X[8:16], "output": ["y1"] * 8})
    assert np.abs(found.f_mean - np.log(3 * rate[8:16]).values).max() < 3 * found.f_sd.max() < 1.5


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: bg.LinearModel(X, Y), "LinearModel models one column of y"),
        (lambda: bg.auto_gp(X, Y), "auto_gp models one column of y"),
        (lambda: bg.GP(X, Y, noise=bg.StudentTNoise()), "cannot serve several outputs"),
        (lambda: bg.GP(X, Y > 0, likelihood=bg.Bernoulli()), "classes of one column"),
        (lambda: bg.GP(X, Y.assign(tin=np.nan)), "no values in column 'tin'"),
        (lambda: bg.GP(X.rename("output"), Y), "no input may be called 'output'"),
        (lambda: bg.GP(X, Y, noise=Y[["tin", "lead"]].abs()), "a column for each of the outputs"),
        (lambda: bg.GP(X, Y, noise={"gold": 1}), "names 'gold', but the levels"),
        (lambda: bg.GP(X, Y[::-1]), "the same index in different orders"),
        (lambda: bg.GP(X, Y, noise=[5, 0.1, 1]), "a scale for each output, give a dictionary"),
        (lambda: bg.GP(X, Y, noise=Y.std()), "a scale for each output, give a dictionary"),
        (lambda: bg.GP(X, Y, bg.Coregion("output", rank=4)), "needs at least 4 levels"),
        (
            lambda: bg.GP(X, np.sin(np.outer(X, range(1, 41)))),
            "780 correlations to learn.*give a low rank",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_each_output_is_centred_on_its_own_rows(idata):
    plain, centred = (bg.predict(idata, component="product", center=c) for c in (False, True))
    own = plain.f_mean.to_series().groupby(plain.output.values).transform("mean")
    sizes = pd.Series(UNITS, list(Y))[plain.output.values].to_numpy()
    np.testing.assert_allclose((plain.f_mean - centred.f_mean) / sizes, own / sizes, atol=1e-9)
    assert (centred.f_sd / sizes < 0.5).all()
    labels = [ax.get_ylabel() for ax in bg.plot_components(idata).axes]
    assert labels == [f"{name}, centred" for name in Y]


@pytest.mark.parametrize("plot", [bg.plot_functions, bg.plot_components])
def test_no_output_of_many_goes_without_a_panel(plot):
    many = pd.DataFrame({name: np.sin(X + k) for k, name in enumerate("abcdefghi")})[::3]
    kernel = bg.Coregion("output", rank=1, scale=1) * bg.SE(lengthscale=2)
    figure = plot(fit(bg.GP(X[::3], many, kernel, noise=0.5), "map"))
    assert [ax.get_ylabel()[0] for ax in figure.axes if ax.lines] == list(many)


def test_outputs_may_be_censored():
    """Far beyond a limit that every value passes, a row says nothing, as if it were missing."""
    is_below = pd.DataFrame(False, Y.index, Y.columns).assign(tin=X > 8)
    kernel = bg.Coregion("output", scale=1) * bg.SE(lengthscale=1.5)
    options = {"noise": {"zinc": 0.1, "lead": 0.2, "tin": 0.3}, "mean": 0}
    censored = bg.Censored(is_below=is_below)
    models = [
        bg.GP(X, Y.mask(is_below, 50), kernel, likelihood=censored, **options),
        bg.GP(X, Y.mask(is_below), kernel, **options),
    ]
    found, expected = (
        problem(m).unplanned.log_density(np.array([[0.2, 0.6, 0.4]])) for m in models
    )
    assert found == pytest.approx(expected)


def test_group_noise_has_a_scale_for_each_output_and_level():
    table, sds = pd.DataFrame({"t": X, "lab": ["p", "q"] * 12}), np.array([[1, 2], [3, 4], [5, 6]])
    marginal = problem(bg.GP(table, Y * UNITS, noise=bg.GroupNoise("lab"))).unplanned
    rows, theta = marginal.data.X, np.append([1, 1, 1, 0.5, 0.5, 0.5, 1], sds)
    expected = sds[rows[:, 2].astype(int), rows[:, 1].astype(int)] ** 2
    np.testing.assert_allclose(marginal.sites(theta[None]).variances[0], expected)
    assert "noise[lead: q]" in str(bg.GP(table, Y * UNITS, noise=bg.GroupNoise("lab")))


def test_error_bars_in_another_order_are_refused():
    bars = pd.DataFrame({"lead_err": 0.1, "zinc_err": 0.2, "tin_err": 0.3}, Y.index)
    with pytest.raises(ValueError, match="would pair 'lead_err' with the output 'zinc'"):
        bg.GP(X, Y, noise=bars)
    data = problem(bg.GP(X, Y, noise=bars.iloc[:, [1, 0, 2]])).likelihood.data
    assert pd.unique(data.row_data["noise_sd"]).tolist() == [0.2, 0.1, 0.3]


def test_a_term_that_unlike_outputs_share_draws_a_warning():
    with pytest.warns(bg.FitWarning, match="'matern12' has one size for all the outputs"):
        bg.GP(X, Y * UNITS, bg.Coregion("output") * bg.SE() + bg.Matern12())


def test_a_backtest_scores_each_output_in_its_own_unit():
    """The labs alternate, so no two rows of one series are a step apart."""
    table = pd.DataFrame({"t": np.arange(24.0), "lab": ["p", "q"] * 12})
    wide = Y[["zinc", "tin"]] * [1e4, 1]
    model = bg.GP(table, wide, mean=bg.Levels("lab"))
    scores = bg.backtest(model, 2, origins=1, method="map", progressbar=False)
    mae = wide.diff(2).abs()[22:].mean()
    pd.testing.assert_series_equal(scores.mae["naive"], mae, check_names=False)
    step = wide[:22].diff(2).abs().mean() / np.sqrt(2)
    pd.testing.assert_series_equal(scores.mase["naive"], mae / step, check_names=False)
    assert scores.notna().all(axis=None)


@pytest.mark.parametrize(
    ("outputs", "bars"),
    [
        (["x", "y"], ["dx", "dy"]),
        (["Cd", "Er"], ["Cd_err", "Er_err"]),
        (["NO", "NO2"], ["NO_sd", "NO2_sd"]),
        (["g", "r"], ["magerr_g", "magerr_r"]),
    ],
)
def test_the_order_of_error_bars_is_told_from_names_that_overlap(outputs, bars):
    def model(names):
        y = Y[["zinc", "tin"]].set_axis(outputs, axis=1)
        return bg.GP(X, y, noise=pd.DataFrame(dict(zip(names, [0.1, 0.2], strict=True)), y.index))

    for names in (bars, ["err1", "err2"], ["colour_sd", "mag_sd"]):
        assert pd.unique(problem(model(names)).likelihood.data.row_data["noise_sd"])[0] == 0.1
    with pytest.raises(ValueError, match=f"would pair .* in the order of '{outputs[0]}'"):
        model(bars[::-1])
