"""Daily births in the USA, 1969 to 1988, after Gelman et al., Bayesian Data Analysis, 21.2.

A trend, and yearly and weekly cycles whose shapes drift. Every term has a state-space form, so the
7,305 rows take linear time. Holidays are too sharp for a smooth cycle, and would drag its
lengthscale down; so that is fixed, they are left to the noise, and `check` names them as outliers.
The terms can trade a level, so each one's band is far wider than the doubt about its shape.

    bayesgp fit births_usa_1969_1988.csv --model models/births.py --out run/births
"""

import numpy as np
import pymc as pm

import bayesgp as bg

YEAR = 365.25


def about(days):
    """Within a factor of seven either way, with 95% probability."""
    return pm.LogNormal.dist(np.log(days), 1)


def cycle(period, sharpness):
    """Matérn 1/2 lets the shape drift at the cost of no more states."""
    return bg.Matern12(lengthscale=about(300 * YEAR)) * bg.Periodic(
        period=period, lengthscale=1 / sharpness
    )


def build(table):
    """`table` has the columns `date` and `births`. Dates count in days."""
    kernel = (
        bg.Matern32(lengthscale=about(2 * YEAR)).named("trend")
        + cycle(YEAR, sharpness=2).named("yearly")
        + cycle(7, sharpness=1).named("weekly")
    )
    return bg.GP(table["date"], table["births"], kernel)
