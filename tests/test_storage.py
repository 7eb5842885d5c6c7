import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import xarray as xr

import bayesgp as bg
from tests import reference
from tests.helpers import fit


class Gaussian(bg.Stationary):
    def correlation(self, r):
        return pt.exp(-(r**2) / 2)


class Hinges(bg.Basis):
    def __init__(self, knots):
        super().__init__()
        self.knots = knots

    def features(self, x):
        return pt.maximum(x - np.array(self.knots), 0)


@pytest.fixture
def saved(base_fit, tmp_path):
    bg.save(base_fit, tmp_path / "trace.nc")
    return tmp_path / "trace.nc"


def test_a_new_process_predicts_identical_numbers_and_names_missing_classes(base, tmp_path):
    x, y = base
    table = pd.DataFrame({"día/y": pd.date_range("2020", periods=20, tz="UTC"), "y": np.cos(x)})
    kernel = bg.RQ() * bg.Periodic(period=7, on=0) + bg.Features(bg.RadialBasis(3))
    idata = fit(bg.GP(table, y, kernel, mean=bg.Polynomial(1)), "map")
    bg.save(idata, tmp_path / "ours.nc")
    bg.save(fit(bg.GP(x, y, Gaussian()), "map"), tmp_path / "theirs.nc")
    script = """
import sys, bayesgp as bg
assert not {"matplotlib", "bayesgp.cli"} & set(sys.modules)
print(bg.predict(bg.load("ours.nc")).y_upper.values.tolist())
theirs = bg.load("theirs.nc")
print(list(theirs.posterior.data_vars))
bg.predict(theirs)
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    numbers, names = run.stdout.splitlines()
    assert numbers == str(bg.predict(idata).y_upper.values.tolist())
    assert "lengthscale" in names
    assert "your class Gaussian, from tests.test_storage: import" in run.stderr


def test_every_kind_of_trace_comes_back_whole(base, base_fit, tmp_path):
    fixed = bg.GP(
        pd.Series(base[0], index=list("abcdefghijklmnopqrst")),
        base[1],
        bg.Constant(amplitude=1),
        mean=0,
        noise=1,
    )
    for idata in [
        base_fit,
        fit(fixed),
        bg.sample_functions(base_fit, [1, 2]),
        bg.sample_prior(fixed),
    ]:
        bg.save(idata, tmp_path / "trace.nc")
        assert bg.load(tmp_path / "trace.nc").identical(idata)


def test_users_own_classes_fit_and_survive_saving(base, tmp_path):
    x, y = base
    kernel = Gaussian(amplitude=1, lengthscale=2) + bg.Features(Hinges([3, 6]), amplitude=1)
    bg.save(fit(bg.GP(x, y, kernel, mean=0, noise=0.1)), tmp_path / "trace.nc")
    both = np.append(x, 12)
    hinges = np.maximum(both[:, None] - [3, 6], 0)
    mean, _ = reference.conditional(reference.se(both, both, 1, 2) + hinges @ hinges.T, 0.01, y)
    np.testing.assert_allclose(bg.predict(bg.load(tmp_path / "trace.nc"), [12]).f_mean, mean)


def test_a_class_redefined_since_the_fit_is_noticed(base):
    def define(power):
        class Changing(bg.Stationary):
            def correlation(self, r):
                return pt.exp(-(r**power))

        return Changing

    idata = fit(bg.GP(*base, define(1)(amplitude=1, lengthscale=1), noise=0.1))
    define(2)
    with pytest.raises(ValueError, match="gives other values now"):
        bg.predict(idata)


def test_what_cannot_be_saved_is_refused_before_the_fit(base):
    with pytest.raises(TypeError, match=r"Hinges\.knots is a range"):
        bg.LinearModel(*base, Hinges(range(3)))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(base_fit, saved):
    broken = base_fit.copy()
    broken["posterior"]["bad"] = ("odd", np.array([{}, []], dtype=object))
    with pytest.raises((ValueError, TypeError)):
        bg.save(broken, saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert bg.load(saved).identical(base_fit)


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_named(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(ValueError, match="truncated or damaged"):
        bg.load(saved)


def test_damaged_draws_are_noticed(base_fit, saved):
    draws = base_fit.posterior.noise.values[0, :2].tobytes()
    saved.write_bytes(saved.read_bytes().replace(draws, bytes(16)))
    with pytest.raises(ValueError, match="truncated or damaged"):
        bg.load(saved)


def test_foreign_and_newer_files_are_named(base_fit, saved):
    saved.write_bytes(pickle.dumps({"posterior": 1}))
    with pytest.raises(ValueError, match="not a netCDF-4 file"):
        bg.load(saved)
    xr.Dataset({"a": 1}).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a bayesgp trace"):
        bg.load(saved)
    newer = base_fit.copy()
    newer.attrs["bayesgp_format"] = 99
    bg.save(newer, saved)
    with pytest.raises(ValueError, match="format 99, from a newer bayesgp"):
        bg.load(saved)
