"""Leaving whole groups out equals refitting without them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from tests import reference
from tests.helpers import fit

RNG = np.random.default_rng(0)
T, SITE = np.sort(RNG.uniform(0, 10, 40)), RNG.choice(list("abcde"), 40)
Y = np.sin(T) + RNG.normal(0, 0.2, 40)
KERNEL = bg.Matern52(amplitude=1, lengthscale=2, on="t")


def refits(y, covariance):
    """Each site's log density given the others; and each row's mean and sd."""
    scores, means, sds = [], np.empty(len(y)), np.empty(len(y))
    for site in np.unique(SITE):
        order = np.argsort(is_out := site == SITE, kind="stable")
        mean, rest = reference.conditional(covariance[np.ix_(order, order)], 0.04, y[~is_out])
        rest += 0.04 * np.eye(len(mean))
        scores.append(stats.multivariate_normal(mean, rest).logpdf(y[is_out]))
        means[is_out], sds[is_out] = mean, np.sqrt(np.diag(rest))
    return np.array(scores), means, sds


@pytest.mark.parametrize("solver", ["dense", "state_space"])
def test_scores_and_predictions_equal_refits_to_rounding(solver):
    kernel = KERNEL + bg.Group(on="site", amplitude=0.3)
    options = {"mean_scale": 2.0, "noise": 0.2, "solver": solver, "transform": "log"}
    idata = fit(bg.GP({"t": T, "site": SITE}, np.exp(Y), kernel, **options))
    covariance = reference.matern52(T, T, 1, 2) + 0.09 * (SITE[:, None] == SITE) + 4
    scores, means, sds = refits(Y, covariance)
    found = bg.loo(idata, groups="site")
    assert found.elpd_i.group.values.tolist() == list("abcde")
    jacobians = pd.Series(-Y).groupby(SITE).sum()
    np.testing.assert_allclose(found.elpd_i, scores + jacobians, atol=1e-7)
    table = np.log(bg.residuals(idata, groups=SITE, ci_prob=0.9)[["median", "upper"]])
    np.testing.assert_allclose(table.T, [means, means + stats.norm.ppf(0.95) * sds], atol=1e-6)


def test_groups_of_one_row_are_the_usual_scores_under_a_likelihood():
    counts = np.random.default_rng(0).poisson(np.exp(1 + np.sin(T)))
    idata = fit(bg.GP({"t": T}, counts, KERNEL, likelihood=bg.Poisson()))
    np.testing.assert_allclose(bg.loo(idata, groups=np.arange(40)).elpd_i, bg.loo(idata).elpd_i)


def test_under_a_likelihood_it_is_close_to_the_ratio_of_two_evidences():
    counts = np.random.default_rng(0).poisson(np.exp(2 + np.sin(T)))

    def model(rows):
        return bg.GP({"t": T[rows]}, counts[rows], KERNEL, mean=2.0, likelihood=bg.Poisson())

    blocks = T // 2.5
    whole = model(T >= 0).log_marginal_likelihood()
    expected = [whole - model(blocks != k).log_marginal_likelihood() for k in range(4)]
    # The other rows keep their sites, and EP's evidence is level in those.
    np.testing.assert_allclose(
        bg.loo(fit(model(T >= 0)), groups=blocks).elpd_i, expected, atol=0.02
    )


def test_the_hyperparameters_are_reweighted_as_quadrature_would():
    model = bg.GP({"t": T}, Y, KERNEL, mean=0)
    noises = np.linspace(0.05, 0.6, 300)
    covariances = reference.matern52(T, T, 1, 2) + noises[:, None, None] ** 2 * np.eye(40)
    prior = stats.halfnorm.pdf(noises, scale=np.sqrt(np.mean(Y**2)))

    def evidence(rows):
        own = (reference.log_marginal(each[np.ix_(rows, rows)], Y[rows]) for each in covariances)
        return np.log(prior @ np.exp(list(own)))

    expected = [evidence(SITE != "") - evidence(site != SITE) for site in "abcde"]
    with warnings.catch_warnings(action="ignore"):
        found = bg.loo(fit(model), groups=SITE).elpd_i
    # 1,000 draws, whose weights vary by about their mean.
    np.testing.assert_allclose(found, expected, atol=4.5 / np.sqrt(1_000))


def test_a_group_that_sways_the_hyperparameters_is_named():
    y = Y + (SITE == "c") * np.random.default_rng(1).normal(0, 2, 40)
    with pytest.warns(UserWarning, match="hinge on group.*'c'"):
        bg.loo(fit(bg.GP({"t": T}, y, KERNEL)), groups=SITE)


def test_compare_takes_a_column_that_only_one_model_uses():
    table = pd.DataFrame({"t": T, "site": SITE})
    kernels = {"plain": KERNEL, "sites": KERNEL + bg.Group(on="site", amplitude=0.3)}
    traces = {name: fit(bg.GP(table, Y, k, mean=0, noise=0.2)) for name, k in kernels.items()}
    found = bg.compare(traces, groups="site").elpd["plain"]
    assert found == pytest.approx(refits(Y, reference.matern52(T, T, 1, 2))[0].sum())


@pytest.mark.filterwarnings("ignore:.*left out")
def test_labels_are_matched_to_the_rows_that_were_fitted():
    table = pd.DataFrame({"t": T, "y": Y, "site": SITE}).set_axis(range(100, 140))
    gappy = table.assign(y=table.y.mask(table.index == 103))
    found, expected = (
        bg.loo(fit(bg.GP(d[["t"]], d.y, KERNEL, mean=0, noise=0.2)), groups=d.site[::-1]).elpd
        for d in (gappy, gappy.dropna())
    )
    assert found == expected


@pytest.mark.parametrize(
    ("groups", "words"),
    [("site", r"groups=data\['site'\]"), (SITE[1:], "each of the 40"), ([1] * 40, "two groups")],
)
def test_groups_that_cannot_be_read_are_refused(groups, words):
    with pytest.raises(ValueError, match=words):
        bg.loo(fit(bg.GP({"t": T}, Y, KERNEL, noise=0.2)), groups=groups)


def fanning_out():
    rng, t = np.random.default_rng(0), np.tile(np.arange(6.0), 20)
    y = t * np.repeat(rng.normal(1, 0.5, 20), 6) + rng.normal(0, 0.2, 120)
    return pd.DataFrame({"t": t, "y": y, "g": np.repeat(range(20), 6)})


def new_groups(terms, data):
    return bg.check(fit(bg.from_formula(f"y ~ t + {terms}", data), "map")).findings["new_groups"]


def test_the_check_names_where_a_new_groups_spread_is_wrong():
    wrong = new_groups("(1 | g) + s(t, by=C(g))", fanning_out())
    assert not wrong.ok and "where 't' is 0 " in wrong.evidence and "Slopes" in wrong.remedy
    assert new_groups("(t | g)", fanning_out()).ok


def test_the_check_finds_slopes_that_hardly_widen_the_spread():
    data = fanning_out()
    data["y"] += np.random.default_rng(1).normal(0, 20, 20)[data.g]
    assert "in their slope along 't'" in (wrong := new_groups("(1 | g)", data)).evidence
    assert not wrong.ok and new_groups("(t | g)", data).ok
