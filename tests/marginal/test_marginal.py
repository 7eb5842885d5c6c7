import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.gp import cov
from scipy import stats

import bayesgp as bg
from tests import reference
from tests.helpers import ARVIZ_DEPRECATION, fit

QUICK = {"mode": "FAST_COMPILE"}
rng = np.random.default_rng(0)
X, NEW = rng.uniform(0, 5, (15, 2)), rng.uniform(0, 5, (4, 2))
Y = np.sin(X).sum(axis=1) + 0.2 * rng.normal(size=15)
FIXED = bg.SE(amplitude=1, lengthscale=1)


def theirs(a, ls):
    return a**2 * cov.Matern52(2, ls) + cov.ExpQuad(2, ls[0], active_dims=[1])


def ours(a, ls):
    return bg.Matern52(amplitude=a, lengthscale=ls) + bg.SE(amplitude=1, lengthscale=ls[0], on=1)


def built(Marginal, covariance, inputs=lambda: X, rows=1.0):
    with pm.Model() as model:
        cov_func = covariance(pm.HalfNormal("a"), pm.LogNormal("ls", shape=2))
        gp = Marginal(mean_func=pm.gp.mean.Constant(pm.Normal("c", 0.3)), cov_func=cov_func)
        gp.marginal_likelihood("y", X=inputs(), y=Y, sigma=rows * pm.HalfNormal("s"), jitter=1e-6)
    return model, gp


@pytest.mark.parametrize(
    ("covariance", "options"),
    [
        (theirs, {}),
        (ours, {}),
        (ours, {"rows": np.linspace(1, 2, 15)}),
        (ours, {"inputs": lambda: 2 * pm.Data("X", X / 2)}),
        (ours, {"inputs": lambda: X ** pm.LogNormal("warp")}),
        (lambda *values: ours(*values).to_pymc(2), {}),
    ],
    ids=["PyMC's", "ours", "noise by row", "pm.Data", "uncertain inputs", "to_pymc"],
)
def test_the_density_and_its_gradient_are_pymcs(covariance, options):
    (found, _), (expected, _) = (
        built(*pair, **options) for pair in [(bg.Marginal, covariance), (pm.gp.Marginal, theirs)]
    )
    point = {name: v - [0.3, 0.1][: v.size] for name, v in expected.initial_point().items()}
    point = {name: v.squeeze() for name, v in point.items()}
    for result in (lambda m: m.compile_logp(**QUICK), lambda m: m.compile_dlogp(**QUICK)):
        np.testing.assert_allclose(result(found)(point), result(expected)(point), rtol=1e-8)


def moments(variable):
    op = variable.owner.op
    return [part.eval(**QUICK) for part in op.dist_params(variable.owner)]


@pytest.mark.parametrize("pred_noise", [False, True])
def test_a_term_of_a_sum_is_predicted_as_by_pymc(pred_noise):
    results = []
    for Marginal, first in [(bg.Marginal, FIXED), (pm.gp.Marginal, cov.ExpQuad(2, 1))]:
        with pm.Model():
            term = Marginal(mean_func=pm.gp.mean.Constant(2), cov_func=first)
            total = term + Marginal(cov_func=cov.Matern32(2, 3))
            total.marginal_likelihood("y", X, Y, 0.3)
            given = {"gp": total, "X": X, "y": Y, "sigma": 0.3}
            results.append(moments(term.conditional("f", NEW, pred_noise, given, jitter=0)))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_predict_needs_no_jitter_in_small_units_and_takes_dates(base):
    x, y = base
    dates = pd.DataFrame({"when": pd.Timestamp("2020") + pd.to_timedelta(np.append(x, 11), "D")})
    with pm.Model():
        gp = bg.Marginal(cov_func=bg.SE(amplitude=pm.HalfNormal("a"), lengthscale=2, on="when"))
        gp.marginal_likelihood("y", dates[:20], 1e-4 * y, 1e-5)
        mean, variance = gp.predict(dates[20:], {"a": 1e-4}, diag=True, pred_noise=True)
    both = np.append(x, 11)
    centre, [spread] = reference.conditional(reference.se(both, both, 1, 2), 0.01, y)
    np.testing.assert_allclose([mean, variance], [1e-4 * centre, 1e-8 * (spread + 0.01)], rtol=1e-6)


def test_a_smooth_conditional_can_be_drawn_far_from_the_origin(base):
    with pm.Model() as model:
        gp = bg.Marginal(cov_func=cov.ExpQuad(1, 1))
        gp.marginal_likelihood("y", 2000 + base[0][:, None], base[1], 0.1)
        f = gp.conditional("f", np.linspace(2000, 2010, 300)[:, None])
    assert np.abs(pm.draw(f, random_seed=1, **QUICK) - np.sin(np.linspace(0, 10, 300))).max() < 0.5
    assert np.isfinite(model.compile_logp(**QUICK)({"f": np.zeros(300)}))


def test_other_data_are_read_like_the_first_and_terms_may_be_of_any_kind():
    table = pd.DataFrame(
        {"t": pd.date_range("2020", periods=15), "u": X[:, 0], "g": list("abc") * 5}
    )
    with pm.Model():
        trend = bg.Marginal(mean_func=pm.gp.mean.Linear([1, 0, 0]))
        smooth = bg.Marginal(cov_func=bg.SE(amplitude=1, lengthscale=1, on="u"))
        total = trend + smooth + bg.Marginal(cov_func=bg.Group(amplitude=1))
        total += bg.Marginal(cov_func=cov.Constant(2))
        total.marginal_likelihood("y", table, Y + np.arange(15), 0.3)
        later = {"X": table[["g", "u", "t"]][5:], "y": (Y + np.arange(15))[5:], "sigma": 0.3}
        found, _ = (trend + smooth).predict(table[:1], given={"gp": total} | later, jitter=0)
    K, codes = reference.se(X[:, 0], X[:, 0], 1, 1), np.arange(10) % 3
    total = K[5:, 5:] + np.equal.outer(codes, codes) + 2 + 0.09 * np.eye(10)
    np.testing.assert_allclose(found, K[:1, 5:] @ np.linalg.solve(total, Y[5:]))


def test_new_data_reach_a_compiled_density():
    with pm.Model() as model:
        bg.Marginal(cov_func=FIXED).marginal_likelihood("y", pm.Data("X", X), pm.Data("Y", Y), 0.3)
        logp = model.compile_logp(**QUICK)
        logp({})
        pm.set_data({"X": NEW, "Y": Y[:4]})
    K = reference.se(NEW[:, 0], NEW[:, 0], 1, 1) * reference.se(NEW[:, 1], NEW[:, 1], 1, 1)
    assert logp({}) == pytest.approx(reference.log_marginal(K + 0.09 * np.eye(4), Y[:4]))


def test_prior_draws_have_the_covariance():
    with pm.Model():
        y = bg.Marginal(cov_func=FIXED).marginal_likelihood("y", [0, 1], [0, 0], 0.5)
    draws = pm.draw(y, 2_000, random_seed=1, **QUICK)
    expected = [[1.25, np.exp(-0.5)], [np.exp(-0.5), 1.25]]
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=4 * 1.25 / np.sqrt(1_000))


@pytest.fixture
def sampled(base):
    """A model, and a trace that stands for its posterior."""
    with pm.Model(coords={"t": base[0]}) as model:
        kernel = bg.SE(amplitude=1, lengthscale=pm.LogNormal("ls"))
        gp = bg.Marginal(mean_func=pm.gp.mean.Constant(0.5), cov_func=kernel)
        gp.marginal_likelihood("v", pm.Data("x", base[0]), base[1], 0.1, dims="t")
    groups = {
        "posterior": xr.Dataset({"ls": (("chain", "draw"), np.tile([[1.0], [2.0]], 400))}),
        "observed_data": xr.Dataset({"v": ("t", base[1])}, {"t": base[0]}),
        "constant_data": xr.Dataset({"x": ("x_dim_0", base[0])}),
    }
    return model, gp, xr.DataTree.from_dict(groups)


def test_add_loo_equals_refitting_without_each_row(base, sampled):
    (x, y), (_, gp, idata) = base, sampled
    gp.add_loo(idata, random_seed=1)
    for chain, row in [(0, 0), (1, 7)]:
        order = np.append(np.delete(np.arange(20), row), row)
        K = reference.se(x[order], x[order], 1, chain + 1)
        [mean], [[variance]] = reference.conditional(K, 0.01, y[order[:-1]] - 0.5)
        left_out = stats.norm(0.5 + mean, np.sqrt(variance + 0.01))
        where = {"chain": chain, "t": x[row]}
        np.testing.assert_allclose(idata.log_likelihood.v.sel(where), left_out.logpdf(y[row]), 1e-6)
        assert stats.kstest(idata.posterior_predictive.v.sel(where), left_out.cdf).pvalue > 1e-4


def test_add_loo_refuses_data_that_have_changed(base, sampled):
    model, gp, idata = sampled
    pm.set_data({"x": base[0] * 2}, model)
    with pytest.raises(ValueError, match="'x' is not what this trace was sampled with"):
        gp.add_loo(idata)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sigma": cov.ExpQuad(2, 1)}, "independent between rows, not ExpQuad"),
        ({"sigma": np.eye(15)}, "not a matrix"),
        ({"sigma": np.ones(3)}, "15 rows, but sigma has 3"),
        ({"sigma": -1}, "0 or more"),
        ({"is_observed": False}, "is_observed=False"),
        ({"y": np.array([Y, Y])}, "not a batch"),
        ({"y": Y[:5]}, "each of the 15 rows"),
        ({"y": np.where(np.arange(15) == 3, np.nan, Y)}, "rows 3 have missing values"),
    ],
)
def test_the_rest_is_refused_by_name(change, message):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=message):
        arguments = {"X": X, "y": Y, "sigma": 0.1} | change
        bg.Marginal(cov_func=FIXED).marginal_likelihood("y", **arguments)


def test_pymcs_way_of_scaling_is_pointed_to_ours():
    with pytest.raises(TypeError, match="scale a kernel with amplitude="):
        pm.HalfNormal.dist() ** 2 * FIXED


def test_what_a_prediction_lacks_is_named():
    with pm.Model():
        gp = bg.Marginal(cov_func=FIXED)
        with pytest.raises(ValueError, match="call marginal_likelihood first"):
            gp.conditional("f", NEW)
        gp.marginal_likelihood("y", X, Y, np.full(15, 0.1))
        with pytest.raises(ValueError, match="pred_noise needs a single sigma"):
            gp.conditional("f", X, pred_noise=True)
        with pytest.raises(ValueError, match="together, not 'X'"):
            gp.conditional("f", NEW, given={"X": X})


@pytest.mark.study
@pytest.mark.filterwarnings(ARVIZ_DEPRECATION)
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_pm_sample_and_az_loo_agree_with_the_library(base, sampler):
    with pm.Model():
        kernel = bg.SE(amplitude=pm.LogNormal("amplitude"), lengthscale=pm.LogNormal("lengthscale"))
        gp = bg.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", *base, sigma=0.1)
        idata = pm.sample(chains=2, cores=2, nuts_sampler=sampler, random_seed=1, progressbar=False)
    kernel = bg.SE(amplitude=pm.LogNormal.dist(), lengthscale=pm.LogNormal.dist())
    library = fit(bg.GP(*base, kernel, mean=0, noise=0.1))
    a, b = (trace.log_likelihood.y.values.sum(axis=2) for trace in (gp.add_loo(idata), library))
    assert abs(a.mean() - b.mean()) < 4 * np.hypot(reference.mcse(a), reference.mcse(b))
    assert az.loo(idata).n_data_points == az.loo_pit(idata).y.size == 20
