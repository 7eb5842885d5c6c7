"""A failure shows its cause, and its remedy is the one that would help."""

import numpy as np
import pandas as pd
from scipy.stats import qmc

import bayesgp as bg
from tests.helpers import fit


def failures(idata):
    return {name: each for name, each in bg.check(idata).findings.items() if not each.ok}


def borehole(runs):
    """The flow of water through a borehole, at a Latin hypercube of its eight inputs."""
    lowest = [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855]
    highest = [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045]
    X = qmc.scale(qmc.LatinHypercube(8, rng=0).random(runs), lowest, highest)
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log_ratio = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return X, 2 * np.pi * upper * (upper_head - lower_head) / (log_ratio * resistance)


def test_a_simulators_exact_runs_are_kept_and_get_a_smoother_kernel():
    found = failures(fit(bg.GP(*borehole(80)), "map", predictive=False))
    assert "keep them all" in found["outliers"].remedy and "bg.SE()" in found["outliers"].remedy
    remedies = " ".join(each.remedy for each in found.values())
    assert not any(word in remedies for word in ["NaN", "StudentT", "VaryingNoise", "rougher"])


def test_an_input_that_spans_decades_gets_its_log_and_that_works():
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(0, 6, 80)
    y = np.sin(1.2 * np.log10(x)) + 0.05 * rng.standard_normal(80)
    remedy = failures(fit(bg.GP(x, y), "map", predictive=False))["leftover_structure"].remedy
    assert remedy.startswith("First try the log of 'x'") and "Matern12" not in remedy
    assert not failures(fit(bg.GP(np.log(x), y), "map", predictive=False))
    from_zero = failures(fit(bg.GP(x - x.min(), y), "map", predictive=False))
    assert "Add its smallest value above 0" in from_zero["leftover_structure"].remedy


def test_noise_that_differs_by_a_column_of_zeros_and_ones_is_described_by_its_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.uniform(size=200), "floor": 1.0 * (rng.uniform(size=200) < 0.3)})
    y = X.a + (0.1 + 0.5 * X.floor) * rng.standard_normal(200)
    evidence = failures(fit(bg.LinearModel(X, y), "map"))["changing_noise"].evidence
    assert "where 'floor' is 1 as where it is 0" in evidence


def test_intervals_that_look_right_but_fail_say_which_quantile_is_off():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1_000)
    found = failures(fit(bg.LinearModel(x, x + rng.gamma(3, size=1_000)), "map"))
    assert "of the rows lie below where" in found["calibration"].evidence
