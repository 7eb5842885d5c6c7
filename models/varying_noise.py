"""Engel's households: the richer they are, the more they differ in what they spend on food.

With one noise level, intervals would be too wide for the poor and too narrow for the rich.
`VaryingNoise` lets it follow a smooth curve. Incomes are skewed, so the input is their logarithm,
which spreads the rows more evenly for both curves.

    bayesgp fit examples/data/engel.csv --model models/varying_noise.py --out run/engel
"""

import numpy as np

import bayesgp as bg


def build(table):
    log_income = np.log(table["income"]).rename("log_income")
    return bg.GP(log_income, table["foodexp"], mean="linear", noise=bg.VaryingNoise())
