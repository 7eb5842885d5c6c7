import json

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.gp import cov

import bayesgp as bg
from tests import reference

X = np.random.default_rng(0).uniform(0, 3, (6, 3))
GIVEN = {"amplitude": 2, "lengthscale": [0.5, 1.5], "on": [2, 0]}
THEIRS = {"input_dim": 3, "ls": [1.5, 0.5], "active_dims": [0, 2]}


def value(expression):
    return expression.eval(mode="FAST_COMPILE")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (bg.SE(**GIVEN), cov.ExpQuad(**THEIRS)),
        (bg.Matern32(**GIVEN) + bg.SE(**GIVEN), cov.Matern32(**THEIRS) + cov.ExpQuad(**THEIRS)),
        pytest.param(
            bg.RQ(alpha=2.5, **GIVEN), cov.RatQuad(alpha=2.5, **THEIRS), marks=pytest.mark.study
        ),
    ],
    ids=["SE", "sum", "RQ"],
)
def test_matrices_and_spectra_are_pymcs(ours, theirs):
    converted, expected = ours.to_pymc(3), 4 * theirs
    for use in [
        lambda k: (k + cov.WhiteNoise(1))(X),
        lambda k: k(X, X[:2]),
        lambda k: k(X, diag=True),
        lambda k: k.power_spectral_density(X[:, :2]),
    ]:
        np.testing.assert_allclose(value(use(converted)), value(use(expected)), rtol=1e-6)


@pytest.mark.parametrize("kernel", [bg.SE, bg.Matern12])
def test_hsgp_approximates_the_kernel_with_a_finite_gradient(kernel):
    x, scale = np.linspace(0, 1, 9)[:, None], pt.dscalar()
    covariance = kernel(amplitude=1, lengthscale=scale).to_pymc(1)
    features, root = pm.gp.HSGP(m=[2_000], L=[4], cov_func=covariance).prior_linearized(x)
    results = [(features * root) @ (features * root).T, covariance(x), pt.grad(root.sum(), scale)]
    found, expected, slope = (r.eval({scale: 0.5}, mode="FAST_COMPILE") for r in results)
    # Matérn 1/2 has 2 / (π ℓ ω) of its variance beyond the last frequency, 785.
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert np.isfinite(slope)


def test_what_has_no_spectrum_or_no_value_is_named():
    given = {"amplitude": 1, "lengthscale": 1}
    with pytest.raises(ValueError, match="Periodic has no known spectral density"):
        bg.Periodic(period=1, **given).to_pymc(1).power_spectral_density(X[:, :1])
    with pytest.raises(ValueError, match="the same columns"):
        (bg.SE(on=0, **given) + bg.SE(**given)).to_pymc(3).power_spectral_density(X)
    with pytest.raises(ValueError, match="needs a value for 'lengthscale'"):
        bg.SE(amplitude=1).to_pymc(1)


def test_a_frame_brings_its_names_dates_and_text():
    table = pd.DataFrame({"day": pd.date_range("2020", periods=6), "g": list("abbacd")})
    kernel = bg.SE(amplitude=1, lengthscale=2, on="day") + bg.Group(on="g", amplitude=0.5)
    days, codes = np.arange(6.0), table.g.to_numpy(str)
    K = reference.se(days, days, 1, 2) + 0.25 * np.equal.outer(codes, codes)
    converted = kernel.to_pymc(table[:4])
    np.testing.assert_allclose(value(converted(table[:5], table[["g", "day"]][::-1])), K[:5, ::-1])
    with pm.Model():
        gp = pm.gp.Latent(cov_func=converted)
        gp.prior("f", table[:4], reparameterize=False, jitter=0)
        f = gp.conditional("new", table[4:], jitter=0)
    covariance = f.owner.op.dist_params(f.owner)[1]
    np.testing.assert_allclose(value(covariance), reference.conditional(K, 0, np.zeros(4))[1])
    on_u = bg.SE(amplitude=1, lengthscale=1, on="u").to_pymc(pd.DataFrame({"u": days, "v": -days}))
    for cov_func, inputs in [(converted, table), (2 * on_u, pd.DataFrame({"v": days, "u": days}))]:
        with pm.Model(), pytest.raises(TypeError, match="the kernel itself"):
            bg.Marginal(cov_func=cov_func).marginal_likelihood("y", inputs, days, 1)
    with pytest.raises(ValueError, match=r"no column 'day'.* call to_pymc\(frame\)"):
        kernel.to_pymc(2)
    with pytest.raises(TypeError, match=r"holds dates.* call to_pymc\(frame\)"):
        bg.Group(on=1, amplitude=1).to_pymc(2)(table)


@pytest.mark.study
def test_counts_reproduce_posteriordb(public_data):
    published = json.loads((public_data / "posteriordb_gp_pois_regr-gp_pois_regr.json").read_text())
    x, counts = (np.array(published["data"][name]) for name in "xk")
    with pm.Model():
        kernel = bg.SE(amplitude=pm.HalfNormal("alpha", 2), lengthscale=pm.Gamma("rho", 25, 4))
        f = pm.gp.Latent(cov_func=kernel.to_pymc(1)).prior("f", x[:, None], jitter=1e-10)
        pm.Poisson("k", pt.exp(f), observed=counts)
        posterior = pm.sample(chains=4, target_accept=0.99, random_seed=1).posterior
    draws = {name: posterior[name].values for name in ("alpha", "rho")}
    draws |= {f"f[{row + 1}]": posterior["f"].values[..., row] for row in range(11)}
    for name, summary in published["summary"].items():
        reference.assert_matches_posteriordb(draws[name], summary)
