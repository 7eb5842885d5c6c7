"""Ordinary tables, against the point estimates of scikit-learn and GPBoost."""

import numpy as np
import pandas as pd

from benchmarks.common import data_file


def few_matter(rows, columns=6, seed=0):
    """Four inputs matter, and the rest do not."""
    rng = np.random.default_rng(seed)
    x = (X := rng.uniform(size=(rows, columns))).T
    f = x[1] * np.sin(6 * x[0]) + 2 * (x[2] - 0.5) ** 2 + 0.3 * x[3]
    return X, f + 0.1 * rng.normal(size=rows)


def all_matter(rows, seed=0):
    """A smooth function of all eight inputs."""
    rng = np.random.default_rng(seed)
    x = (X := rng.uniform(size=(rows, 8))).T
    f = np.sin(np.pi * x[0] * x[1]) + 2 * (x[2] - 0.5) ** 2 + x[3] * x[4] + np.cos(2 * x[5] + x[6])
    return X, f + 0.5 * x[7] + 0.2 * rng.normal(size=rows)


def power_plant_halves():
    table = pd.read_csv(data_file("uci_power_plant.csv"))
    training = np.random.default_rng(0).permutation(9568) < 4784
    return [(half.iloc[:, :-1], half.iloc[:, -1]) for half in (table[training], table[~training])]


def borehole(rows, seed=0):
    """The flow through a borehole (Morris, Mitchell and Ylvisaker 1993), without noise."""
    lowest = [0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855]
    highest = [0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045]
    X = np.random.default_rng(seed).uniform(lowest, highest, (rows, 8))
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    logs = np.log(reach / radius)
    resistance = logs * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return X, 2 * np.pi * upper * (upper_head - lower_head) / resistance


def two_matter(rows, columns=50, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, columns))
    return X, np.sin(6 * X[:, 0]) + 2 * X[:, 1] ** 2 + 0.1 * rng.normal(size=rows)
