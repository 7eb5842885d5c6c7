"""The search for the cycle that a peak belongs to."""

import numpy as np
import pytest

from bayesgp.base.periodogram import fundamental

X = np.arange(144.0)


@pytest.mark.parametrize("harmonic", [2, 3, 4])
def test_a_strong_harmonic_leads_to_its_fundamental(harmonic):
    angle, noise = 2 * np.pi * X / 12, np.random.default_rng(0).normal(0, 0.5, len(X))
    y = 0.6 * np.sin(angle) + 0.5 * np.cos(5 * angle) + np.sin(harmonic * angle) + noise
    assert 1 / fundamental(X, y, harmonic / 12) == pytest.approx(12, rel=0.01)


@pytest.mark.parametrize("sd", [0, 0.5])
def test_a_sine_is_its_own_fundamental(sd):
    noises = np.random.default_rng(0).normal(0, sd, (20, len(X)))
    found = [1 / fundamental(X, np.sin(2 * np.pi * X / 7.3) + noise, 1 / 7.2) for noise in noises]
    assert np.mean(np.isclose(found, 7.3, rtol=0.02)) >= 0.9
