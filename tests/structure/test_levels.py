"""Fixed effects, a noise for each level, and priors that follow the spread within levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.cli.kernel_text import parse_kernel
from bayesgp.model.base import contents_of
from tests import reference
from tests.helpers import fit

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"t": rng.uniform(0, 10, 45), "site": list("aaabbc") * 7 + list("abc")})
CODES = TABLE.site.map({"a": 0, "b": 1, "c": 2}).to_numpy()
BARS = rng.uniform(0.05, 0.1, 45)
Y = np.sin(TABLE.t.to_numpy()) + rng.normal(0, np.array([0.1, 0.3, 0.05])[CODES])
FAR = Y + np.array([0, 6_700, -40])[CODES]
KERNEL = bg.Matern52(amplitude=1, lengthscale=2)


def prior(model, name):
    vector = contents_of(model).structure.parameters
    return vector.hyperparameters[vector.entry_names.index(name)].prior.arguments


def test_the_weights_are_those_of_least_squares_with_the_first_level_as_the_base():
    design = np.column_stack([np.ones(45), TABLE.t, CODES == 1, CODES == 2])
    mean, covariance = bg.weight_posterior(fit(bg.LinearModel(TABLE, FAR, noise=1e-3), "map"))
    assert mean.feature.values.tolist() == ["intercept", "t", "site[b]", "site[c]"]
    np.testing.assert_allclose(mean, np.linalg.lstsq(design, FAR)[0], atol=1e-6)
    np.testing.assert_allclose(covariance, 1e-6 * np.linalg.inv(design.T @ design), rtol=1e-5)


@pytest.mark.parametrize("scale", [None, 2.0])
def test_no_level_is_special(scale):
    def evidence(order):
        table = TABLE.assign(site=pd.Categorical(TABLE.site, list(order)))
        model = bg.GP(table, Y + CODES, KERNEL, mean="linear", mean_scale=scale, noise=0.2)
        return model.log_marginal_likelihood()

    assert evidence("cab") == pytest.approx(evidence("abc"), rel=1e-10)


def test_each_offset_has_the_prior_of_one_coefficient():
    model = bg.GP(TABLE, FAR, KERNEL, mean=bg.Levels("site"), noise=1)
    centred = np.eye(3)[CODES] - np.eye(3)[CODES].mean(axis=0)
    # The contrasts' mean square over these rows is scaled to 1.
    offsets = centred @ centred.T / np.mean(np.sum(centred**2, axis=1))
    covariance = (3 * FAR.std()) ** 2 * (1 + offsets) + reference.matern52(
        *[TABLE.t.values] * 2, 1, 2
    )
    cholesky = np.linalg.cholesky(covariance + np.eye(45))
    expected = stats.norm.logpdf(np.linalg.solve(cholesky, FAR - FAR.mean())).sum()
    expected -= np.log(np.diag(cholesky)).sum()
    assert model.log_marginal_likelihood() == pytest.approx(expected, abs=1e-4)


def test_weight_cov_is_for_the_reported_contrasts():
    variances, design = [4, 1, 0.25], np.column_stack([np.ones(45), CODES == 1, CODES == 2])
    model = bg.LinearModel(
        TABLE, Y, bg.Levels("site"), weight_cov=variances, intercept=False, noise=1
    )
    expected = reference.log_marginal(design * variances @ design.T + np.eye(45), Y)
    assert model.log_marginal_likelihood() == pytest.approx(expected)


@pytest.mark.parametrize(
    "arguments",
    [{"mean": "linear"}, {"mean": bg.Levels("site")}, {"kernel": bg.Group() + bg.Matern52()}],
    ids=str,
)
def test_offsets_do_not_set_the_scale_of_the_rest(arguments):
    model = bg.GP(TABLE, FAR, **arguments)
    within = np.sqrt(
        pd.Series(Y).groupby(CODES).transform(lambda y: y - y.mean()).pow(2).sum() / 42
    )
    assert prior(model, "noise")["sigma"] == pytest.approx(within)
    if "kernel" in arguments:
        assert np.exp(prior(model, "group_amplitude")["mu"]) == pytest.approx(FAR.std() / 2)
        assert np.exp(prior(model, "matern52_amplitude")["mu"]) == pytest.approx(within / 2)
    else:
        assert np.exp(prior(model, "amplitude")["mu"]) == pytest.approx(within)


def test_levels_of_one_row_each_leave_the_whole_spread():
    model = bg.GP({"id": list(map(str, range(45)))}, Y, bg.Group())
    assert prior(model, "noise")["sigma"] == pytest.approx(Y.std())


def test_group_noise_adds_each_levels_variance_to_the_error_bars(tmp_path):
    scales, new = np.array([0.1, 0.3, 0.05]), pd.DataFrame({"t": 4.0, "site": list("cab")})
    noise = bg.GroupNoise("site", scale={"c": 0.05, "a": 0.1}, error_bars=BARS)
    model = bg.GP(TABLE, Y, KERNEL, mean=0, noise=noise)
    t, variances = np.append(TABLE.t, new.t), scales[CODES] ** 2 + BARS**2
    joint = reference.matern52(t, t, 1, 2)
    expected = reference.log_marginal(joint[:45, :45] + np.diag(variances), Y)
    assert model.log_marginal_likelihood(noise=0.3) == pytest.approx(expected)

    bg.save(fit(model, "map"), tmp_path / "trace.nc")
    found = bg.predict(idata := bg.load(tmp_path / "trace.nc"), new, noise_sd=0.2)
    scales[1] = idata.posterior.noise.sel(noise_level="b").item()
    np.testing.assert_allclose(found.y_sd**2 - found.f_sd**2, scales[[2, 0, 1]] ** 2 + 0.04)


def test_a_new_level_has_no_y_under_group_noise_and_no_f_under_levels():
    new = {"t": [1.0, 1.0], "site": ["a", "z"]}
    idata = fit(bg.GP(TABLE, Y, KERNEL, noise=bg.GroupNoise("site", scale=0.2)), draws=5)
    with pytest.warns(bg.FitWarning, match="has not seen 'z'"):
        found, drawn = bg.predict(idata, new), bg.sample_functions(idata, new, draws=2)
    assert found.f_mean[0] == found.f_mean[1]
    assert np.isnan(found.y_sd).values.tolist() == [False, True]
    assert np.isnan(drawn.predictions.y).all("draw").values.tolist() == [[False, True]]
    idata = fit(bg.GP(TABLE, Y, KERNEL, mean="linear", noise=0.2), draws=5)
    with pytest.raises(ValueError, match="has not seen 'z' in column 'site', and has learned"):
        bg.predict(idata, new)


@pytest.mark.parametrize("parts", [{"mean": "linear"}, {"noise": bg.GroupNoise("site", scale=0.2)}])
def test_a_level_whose_rows_were_all_left_out_counts_as_unseen(parts):
    with pytest.warns(bg.FitWarning, match="left out 8 of 45 rows"):
        model = bg.GP(TABLE, np.where(CODES == 2, np.nan, Y), KERNEL, **{"noise": 0.2} | parts)
    bg.predict(idata := fit(model, draws=5), {"t": [1.0, 1.0], "site": ["a", "b"]})
    with pytest.warns(bg.FitWarning, match="has not seen 'c' in column 'site', so it uses the"):
        bg.predict(idata, {"t": [1.0, 1.0], "site": ["a", "c"]})


def test_levels_in_a_kernel_point_to_what_serves_there():
    with pytest.raises(ValueError, match="an offset for each level is Group"):
        bg.GP(TABLE, Y, KERNEL + bg.Features(bg.Levels("site")))
    with pytest.raises(ValueError, match="Levels is a mean: give --mean linear"):
        parse_kernel("SE() + Levels('site')")


def test_the_advice_for_a_noisy_level_mends_it():
    y = np.random.default_rng(1).normal(0, np.where(np.tile(CODES, 2) == 1, 6, 1))
    table = pd.concat([TABLE[["site"]]] * 2, ignore_index=True)
    found = bg.check(fit(bg.LinearModel(table, y), "map")).findings["changing_noise"]
    assert not found.ok and "noise=bg.GroupNoise('site')" in found.remedy
    mended = fit(bg.LinearModel(table, y, noise=bg.GroupNoise("site")), "map")
    assert bg.check(mended).findings["changing_noise"].ok


@pytest.mark.parametrize("given", [{"site": list("cab")}, list("cab")], ids=type)
def test_a_component_needs_only_its_own_columns(given):
    idata = fit(bg.GP(TABLE, Y + CODES, bg.Group(amplitude=1) + KERNEL, noise=0.2), draws=5)
    whole = bg.predict(idata, {"t": [7.0] * 3, "site": list("cab")}, component="group")
    assert bg.predict(idata, given, component="group").equals(whole.drop_vars("t"))
    with pytest.raises(ValueError, match="lacks the columns 't'"):
        bg.predict(idata, {"site": ["a"]}, component=["group", "matern52"])


def test_levels_that_are_far_apart_get_their_own_axes():
    for y, are_shared in [(Y, True), (FAR, False)]:
        axes = bg.plot_fit(fit(bg.GP(TABLE, y, KERNEL, mean="linear", noise=0.2), draws=5)).axes
        assert axes[0].get_shared_y_axes().joined(*axes[:2]) == are_shared
        assert max(np.ptp(ax.get_ylim()) for ax in axes) < 10


def test_text_that_is_really_dates_gets_no_levels():
    days = pd.date_range("2020", periods=15).strftime("%Y-%m-%d").repeat(3)
    with pytest.raises(TypeError, match="holds dates as text"):
        bg.LinearModel({"day": days}, Y)
