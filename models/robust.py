"""Brownlee's stack loss, where a few of the 21 days fit no plane.

Student-t noise gives each row a weight, `noise_weights`, and a day that disagrees with the others
gets a small one instead of tilting the fit. So few rows cannot say how heavy the tails are, and the
degrees of freedom are fixed at 4: heavy, yet with a finite variance.

    bayesgp fit examples/data/stackloss.csv --model models/robust.py --out run/stackloss
"""

import bayesgp as bg


def build(table):
    settings = table[["airflow", "watertemp", "acidconc"]]
    return bg.LinearModel(settings, table["stackloss"], noise=bg.StudentTNoise(df=4))
