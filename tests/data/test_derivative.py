"""Whose derivative is taken, and along which column."""

import numpy as np
import pytensor.tensor as pt
import pytest

import bayesgp as bg
from tests.data.common import fitted, textbook_mean, x, z


class SmoothMatern52(bg.Matern52):
    def correlation(self, r):
        return pt.exp(-(r**2) / 2)


def test_a_subclass_with_its_own_correlation_has_its_own_derivative():
    idata = fitted(x, kernel=SmoothMatern52(amplitude=1, lengthscale=2))
    found = bg.predict(idata, [1.3, 100], derivative=True)
    [slope] = np.diff(textbook_mean([1.3 - 1e-5, 1.3 + 1e-5])) / 2e-5
    assert found.f_mean.values[0] == pytest.approx(slope, rel=1e-6)
    assert found.f_sd.values[1] == pytest.approx(0.5)  # the prior's: amplitude / lengthscale


def test_several_columns_are_refused_as_such():
    with pytest.raises(TypeError, match=r"one column at a time, not \['a', 'b'\]"):
        bg.predict(fitted({"a": x, "b": z}), derivative=["a", "b"])
