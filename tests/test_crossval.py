import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from tests.helpers import fit

pytestmark = pytest.mark.filterwarnings("ignore:.*(Pareto k is|Pareto distribution is):UserWarning")


def test_a_rough_kernel_wins_on_rough_data():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 80)
    y = np.cumsum(rng.normal(size=80)) + 0.05 * rng.normal(size=80)
    traces = {"smooth": fit(bg.GP(x, y, bg.SE())), "rough": fit(bg.GP(x, y, bg.Matern12()))}
    table = bg.compare(traces)
    assert table.index.tolist() == ["rough", "smooth"]
    pd.testing.assert_frame_equal(table, az.compare(traces, round_to="none"), atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_weights_survive_a_row_that_every_model_finds_impossible(base):
    x, y = base[0], base[1] + 5 * (np.arange(20) == 9)
    kernel = bg.SE(amplitude=1, lengthscale=2)
    traces = {sd: fit(bg.GP(x, y, kernel, noise=sd), draws=1) for sd in (0.05, 0.1)}
    assert all(trace.log_likelihood.y.min() < -745 for trace in traces.values())

    # The weight that maximises the mixture's leave-one-out density, by a search on a grid.
    narrow, wide = (trace.log_likelihood.y.values[0, 0] for trace in traces.values())
    w = np.linspace(0.001, 0.999, 999)[:, None]
    best = w[np.logaddexp(np.log(w) + wide, np.log1p(-w) + narrow).sum(axis=1).argmax()]
    table = bg.compare({"narrow": traces[0.05], "wide": traces[0.1]})
    assert table.weight["wide"] == pytest.approx(best.item(), abs=0.002)
    assert table.elpd["wide"] == pytest.approx(wide.sum())


def test_a_gp_beats_a_line_on_a_curve_whatever_the_method(base, base_fit):
    line = bg.LinearModel(*base)
    fixed = bg.LinearModel(*base, weight_scale=1, noise=0.7)
    traces = {"laplace": fit(line, "laplace"), "fixed": fit(fixed)}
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
