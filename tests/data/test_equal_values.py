"""Values that differ only by rounding, by spelling in Unicode or by storage are one value."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import bayesgp as bg
from tests.data.common import model, rows, se, x

ROUNDED = np.where(x % 2, 0.3, 0.1 + 0.2)
NFC, NFD = (unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD"))
SITES = [NFC, NFD, "Bern"] * 4
GROUPED = se(on="t") + bg.Group(on="site", amplitude=1)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": bg.SE()},
        {"mean": "linear"},
        {"mean": bg.RadialBasis(3)},
        {"noise": bg.VaryingNoise()},
    ],
    ids=["lengthscale", "slope", "bumps", "noise"],
)
def test_a_column_that_varies_by_rounding_is_constant(options):
    with pytest.raises(ValueError, match=r"'x1' is constant|constant column 'x1'"):
        model(np.c_[x, ROUNDED], **options)


def test_rounding_does_not_set_the_spacing():
    exact = np.repeat(np.arange(1, 7) / 10, 2)
    rounded = np.where(x % 2, exact, np.nextafter(exact, 1))
    assert str(model(rounded, kernel=bg.SE())) == str(model(exact, kernel=bg.SE()))


def test_small_steps_on_a_large_number_are_kept():
    milliseconds = 1.7e9 + x / 1000
    assert_array_equal(rows(milliseconds, kernel=bg.SE()).X[:, 0], milliseconds)


@pytest.mark.parametrize(
    "site",
    [
        SITES,
        pd.Categorical(SITES),
        pd.arrays.ArrowExtensionArray(pa.array(SITES).dictionary_encode()),
        np.array(SITES, ">U8"),
        np.array([1, 1, 2] * 4, ">i4"),
        [0.3, 0.1 + 0.2, 1] * 4,
    ],
    ids=["text", "categories", "Arrow dictionary", "big-endian text", "big-endian", "rounding"],
)
def test_levels_that_look_the_same_are_one(site):
    data = rows(pd.DataFrame({"t": x, "site": site}), kernel=GROUPED)
    assert len(data.schema.columns[1].levels) == 2
    assert_array_equal(data.X[:, 1] == data.X[0, 1], [True, True, False] * 4)


def test_new_rows_may_spell_a_level_or_a_name_in_the_other_way():
    data = rows({"t": x, "site": [NFD, NFD, "Bern"] * 4, NFD: x}, kernel=GROUPED + se(on=NFC))
    new = data.schema.read({"t": [0], "site": [NFC], NFC: [0]})
    assert new.schema == data.schema
    assert_array_equal(new.X, data.X[:1])
