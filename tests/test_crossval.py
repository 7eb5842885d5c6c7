import arviz as az
import numpy as np
import pytest

import bayesgp as bg
from tests.helpers import fit


def test_a_rough_kernel_wins_on_rough_data():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 150)
    y = np.cumsum(rng.normal(size=150)) + 0.05 * rng.normal(size=150)
    traces = {"smooth": fit(bg.GP(x, y, bg.SE())), "rough": fit(bg.GP(x, y, bg.Matern12()))}
    table = bg.compare(traces)
    assert table.index.tolist() == ["rough", "smooth"]
    assert table.equals(az.compare(traces, round_to="none"))


def test_a_gp_beats_a_line_on_a_curve_whatever_the_method(base, base_fit):
    line = bg.LinearModel(*base)
    fixed = bg.LinearModel(*base, weight_scale=1, noise=0.7)
    traces = {"map": fit(line, "map"), "laplace": fit(line, "laplace"), "fixed": fit(fixed)}
    with pytest.warns(bg.FitWarning, match="'map' is optimistic"):
        table = bg.compare(traces | {"curve": base_fit})
    assert table.index[0] == "curve"
    assert (table.elpd_diff.abs() > 2 * table.dse)[1:].all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda y: y[1:], "20 and 19 rows"), (lambda y: y[::-1], "y differs"), (np.exp, "y differs")],
)
def test_other_data_are_refused(base, base_fit, change, cause):
    y = change(base[1])
    other = fit(bg.LinearModel(base[0][: len(y)], y), "map")
    with pytest.raises(ValueError, match=f"different data: .*{cause}"):
        bg.compare({"first": base_fit, "second": other})
