"""A component less its average over the training rows, under each solver."""

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from tests.helpers import fit

X, NEW = np.sort(np.random.default_rng(0).uniform(0, 10, 40)), np.array([0.5, 4.0, 10.2])
Y = np.sin(X) + 0.3 * X


def expected(own, whole):
    """The centred mean and sd of a part with the covariance `own`, over X and then NEW."""
    gain = own[:, :40] @ np.linalg.inv(whole[:40, :40] + 0.04 * np.eye(40))
    centring = np.hstack([np.full((3, 40), -1 / 40), np.eye(3)])
    return centring @ gain @ Y, np.sqrt(np.diag(centring @ (own - gain @ own[:40]) @ centring.T))


@pytest.mark.parametrize("solver", ["dense", "state_space", "weight_space", "vecchia", "inducing"])
def test_a_centred_term(solver):
    kernel = bg.Matern52(amplitude=1, lengthscale=2).named("fast")
    kernel += bg.Matern52(amplitude=2, lengthscale=9)
    idata = fit(bg.GP(X, Y, kernel, mean=0, noise=0.2, solver=solver), "map")
    points = np.append(X, NEW)[:, None]
    fast = sk.Matern(2, nu=2.5)(points)
    mean, sd = expected(fast, fast + 4 * sk.Matern(9, nu=2.5)(points))
    found = bg.predict(idata, NEW, component="fast", center=True)
    # All but the dense solver simulate, with 1,200 draws. Two of them also approximate.
    error = 1e-6 if solver == "dense" else 4 / np.sqrt(2 * 1_200)
    np.testing.assert_allclose(found.f_sd, sd, rtol=error)
    np.testing.assert_allclose(found.f_mean, mean, atol=error * sd.min())


def test_a_centred_linear_model_is_never_observed():
    model = bg.LinearModel(X, Y, bg.Polynomial(1), weight_scale=2, intercept=False, noise=0.2)
    points, idata = np.append(X, NEW), fit(model, "map")
    found = bg.predict(idata, NEW, center=True)
    K = 4 * (1 + np.outer(points, points))
    np.testing.assert_allclose([found.f_mean, found.f_sd], expected(K, K), rtol=1e-5)
    assert "y_mean" not in found
    with pytest.raises(ValueError, match="never observed"):
        bg.predict(idata, NEW, y=NEW, center=True)
