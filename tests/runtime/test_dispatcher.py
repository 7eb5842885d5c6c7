"""What a run sends to an executor is pickled once, and is not kept after the run."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

from bayesgp.runtime.workers import Workers


class Offset:
    def __init__(self, value):
        self.value, self.times_pickled = value, 0

    def __reduce__(self):
        self.times_pickled += 1
        return Offset, (self.value,)


def add(offset, item):
    return offset.value + item


def test_overlapping_runs_each_pickle_once():
    a, b = Offset(100), Offset(200)
    with (
        ThreadPoolExecutor(2) as pool,
        Workers(executor=pool) as one,
        Workers(executor=pool) as two,
    ):
        for _ in range(3):
            assert list(one.spread(add, a, range(40))) == list(range(100, 140))
            assert list(two.spread(add, b, range(40))) == list(range(200, 240))
        assert (a.times_pickled, b.times_pickled) == (1, 1)
        assert list(one.spread(add, b, [1])) == [201]


def test_a_later_run_sees_a_change_and_nothing_is_kept():
    offset = Offset(0)
    with ThreadPoolExecutor(1) as pool:
        for value in (1, 2):
            offset.value = value
            with Workers(executor=pool) as workers:
                assert list(workers.spread(add, offset, [0])) == [value]
    reference = weakref.ref(offset)
    del offset, workers
    gc.collect()
    assert reference() is None
