"""The vector operations against NumPy, lane by lane."""

import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from bayesgp.runtime import simd
from bayesgp.runtime.simd import LANES, aligned_zeros, broadcast, load, reciprocal_sqrt, store


@numba.njit
def every_operation(a, b, number):
    results = np.zeros((8, LANES))
    x, y = load(a, 0), load(b, 0)
    store(results, 0, x + y)
    store(results, 1, x - y)
    store(results, 2, x * y)
    store(results, 3, reciprocal_sqrt(x))
    store(results, 4, broadcast(number))
    total = difference = product = x
    total += y
    difference -= y
    product *= y
    store(results, 5, total)
    store(results, 6, difference)
    store(results, 7, product)
    return results


@numba.njit
def copy_vector(source, start, target, end):
    store(target, end, load(source, start))


@pytest.mark.parametrize(
    "a", [np.linspace(0.1, 9, LANES), np.resize([4.0, 0.0, -1.0, np.inf, np.nan], LANES)]
)
def test_each_lane_gets_what_numpy_gives(a):
    b = np.random.default_rng(0).normal(size=LANES)
    with np.errstate(all="ignore"):
        arithmetic = [a + b, a - b, a * b]
        expected = [*arithmetic, 1 / np.sqrt(a), np.full(LANES, 2.5), *arithmetic]
    np.testing.assert_array_equal(every_operation(a, b, 2.5), expected)


@pytest.mark.parametrize("offset", range(LANES))
def test_load_and_store_touch_one_vector_at_any_alignment(offset):
    source, target = np.arange(4.0 * LANES)[offset:], np.zeros(4 * LANES)
    expected = target.copy()
    expected[offset:][LANES : 2 * LANES] = source[2 * LANES : 3 * LANES]
    copy_vector(source, 2, target[offset:], 1)
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("unfit", [np.zeros(2 * LANES, np.float32), np.zeros(2 * LANES)[::2]])
def test_other_types_and_layouts_do_not_compile(unfit):
    for source, target in [(unfit, np.zeros(LANES)), (np.zeros(LANES), unfit)]:
        with pytest.raises(numba.TypingError):
            copy_vector(source, 0, target, 0)


def test_aligned_zeros_start_on_a_whole_vector():
    for height, matrix in [(height, aligned_zeros(height, LANES)) for height in range(1, 20)]:
        assert matrix.shape == (height, LANES) and matrix.flags.c_contiguous
        assert not matrix.any() and matrix.ctypes.data % (8 * LANES) == 0


def test_the_cache_on_disk_serves_until_simd_is_edited(tmp_path):
    """It edits a copy, in a package that holds only what `simd` imports."""
    for name in ["runtime/simd.py", "runtime/jit.py", "base/arrays.py"]:
        (tmp_path / "bayesgp" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(simd.__file__).parents[1] / name, tmp_path / "bayesgp" / name)
    (tmp_path / "bayesgp/__init__.py").touch()
    (tmp_path / "user.py").write_text("""
from bayesgp.runtime.simd import LANES, native_with_simd
@native_with_simd
def lanes():
    return LANES
print(lanes(), len(lanes.stats.cache_hits))
""")

    def run():
        command = [sys.executable, "-B", "user.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run(), run()] == [[f"{LANES}", "0"], [f"{LANES}", "1"]]
    copy = tmp_path / "bayesgp/runtime/simd.py"
    copy.write_text(copy.read_text().replace(f"LANES = {LANES}", f"LANES = {2 * LANES}"))
    assert run() == [f"{2 * LANES}", "0"]
