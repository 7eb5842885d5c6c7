"""The spectral densities and damped waves, against each kernel's own expression."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special

import bayesgp as bg
from bayesgp.runtime.numpy_graph import Program, evaluate


def bound(kernel, columns=1):
    X = np.random.default_rng(0).normal(size=(5, columns))
    return bg.GP(X, X[:, 0], kernel, noise=1)._process.kernel


UNIT = {"amplitude": 1, "lengthscale": 1}


@pytest.mark.parametrize("columns", [1, 2, 3])
@pytest.mark.parametrize(
    "kernel",
    [
        bg.SE(**UNIT),
        bg.Matern32(**UNIT),
        bg.Matern(nu=pm.HalfNormal.dist(1), **UNIT),
        bg.RQ(alpha=3, **UNIT),
        bg.RQ(alpha=500, **UNIT),
    ],
    ids=repr,
)
def test_the_spectral_density_is_the_fourier_transform(kernel, columns):
    kernel, theta = bound(kernel, columns), pt.as_tensor(np.array([2.2]))
    r, frequencies, half = np.linspace(1e-9, 300, 300_001), np.array([0.3, 1, 3]), columns / 2
    correlation = evaluate(kernel._correlation_at(pt.as_tensor(r), theta))
    expected = [  # a Hankel transform, R&W eq. 4.8
        (2 * np.pi) ** half
        * w ** (1 - half)
        * integrate.simpson(correlation * special.jv(half - 1, w * r) * r**half, x=r)
        for w in frequencies
    ]
    found = evaluate(kernel._log_spectrum(pt.as_tensor(frequencies**2), theta))
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "kernel",
    [
        bg.Matern(nu=4.5, amplitude=2, lengthscale=3),
        bg.Periodic(period=4, amplitude=2, lengthscale=0.4),
        (bg.Matern32(**UNIT) + bg.Constant(amplitude=2)) * bg.Periodic(period=4, lengthscale=1),
        bg.Matern52(**UNIT) * bg.Matern32(lengthscale=2),
    ],
    ids=repr,
)
def test_the_damped_waves_add_up_to_the_kernel(kernel):
    kernel, theta, lags = bound(kernel), pt.zeros(0), np.linspace(0, 9, 50)
    total = 0
    for wave in kernel._damped(theta, 30):
        shares = [1.0] if wave.shares is None else wave.shares
        parts = wave.rate, pt.stack(wave.polynomial), wave.frequency, shares
        rate, polynomial, frequency, shares = Program([], list(map(pt.as_tensor, parts)))()
        cycle = np.cos(frequency * np.outer(lags, range(len(shares)))) @ shares
        total += np.exp(-rate * lags) * np.polyval(polynomial[::-1], lags) * cycle
    [expected] = evaluate(kernel._matrix(pt.zeros((1, 1)), pt.as_tensor(lags[:, None]), theta))
    np.testing.assert_allclose(total, expected, atol=1e-12)
