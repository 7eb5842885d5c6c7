"""Features × operations: each cell agrees with another route to its answer, or is refused by name.

`features.py` has the rows, `operations.py` the columns, and `design.py` joins features into models.
`make test` runs the quick columns on the first few models, among which every feature occurs.
"""

from functools import lru_cache

import pytest
from pymc.exceptions import SamplingError

from tests.combinations.case import BY_PYMCS_SAMPLER, NOTHING_TO_SAMPLE, Case
from tests.combinations.design import FIRST_ROWS, OTHER_ROWS, PAIRS, REFUSED, pairs_in
from tests.combinations.features import FEATURES
from tests.combinations.operations import LONG, OPERATIONS, QUICK
from tests.helpers import ARVIZ_DEPRECATION

case_of = lru_cache(maxsize=1)(Case)


def cells():
    for names in FIRST_ROWS + OTHER_ROWS:
        left_out = {operation for name in names for operation in FEATURES[name].absent_from}
        left_out |= set() if names in FIRST_ROWS else set(LONG)
        # PyMC's sampler takes ten seconds for a model, so `make test` runs it on every other one.
        quick = set(QUICK) - (set() if names in FIRST_ROWS[::2] else BY_PYMCS_SAMPLER)
        for operation in OPERATIONS:
            if operation not in left_out:
                marks = [] if names in FIRST_ROWS and operation in quick else [pytest.mark.study]
                yield pytest.param(
                    names, operation, id=f"{'+'.join(names)}: {operation}", marks=marks
                )


# The fits are short, and scores from few draws are rough.
@pytest.mark.filterwarnings("ignore::UserWarning", ARVIZ_DEPRECATION)
@pytest.mark.parametrize(("names", "operation"), list(cells()))
def test_cell(names, operation, tmp_path):
    case = case_of(*names)
    if refusals := case.refusals(operation):
        errors = SamplingError if refusals == [NOTHING_TO_SAMPLE] else (TypeError, ValueError)
        with pytest.raises(errors, match="|".join(refusals)):
            OPERATIONS[operation](case, tmp_path)
    else:
        OPERATIONS[operation](case, tmp_path)


@pytest.mark.parametrize("pair", sorted(map(sorted, REFUSED)), ids="+".join)
def test_features_that_do_not_go_together_are_refused_before_any_sampling(pair):
    with pytest.raises((TypeError, ValueError), match=REFUSED[frozenset(pair)]):
        Case(*pair).build()


def test_every_other_pair_meets():
    assert set().union(*map(pairs_in, FIRST_ROWS + OTHER_ROWS)) == PAIRS
