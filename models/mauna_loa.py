"""CO2 at Mauna Loa, with the kernel of Rasmussen & Williams, section 5.4.3.

A smooth trend, a yearly cycle whose shape drifts, irregularities over a few years, and weather
over a few months. Under default priors the three aperiodic terms could trade places, so each gets
a lengthscale prior that says which time scale it stands for. All other priors are the defaults.

    bayesgp fit examples/data/co2_monthly.csv --model models/mauna_loa.py --out run/co2
"""

import numpy as np
import pymc as pm

import bayesgp as bg

YEAR = 365.25  # dates count in days


def about(years):
    """Within a factor of four either way, with 95% probability."""
    return pm.LogNormal.dist(np.log(years * YEAR), 0.7)


def build(table):
    """`table` has the columns `date` and `co2`."""
    trend = bg.SE(lengthscale=about(50))
    season = bg.SE(lengthscale=about(50)) * bg.Periodic(period=YEAR)
    irregular = bg.RQ(lengthscale=about(2))
    weather = bg.SE(lengthscale=about(1 / 6))
    kernel = (
        trend.named("trend")
        + season.named("season")
        + irregular.named("irregular")
        + weather.named("weather")
    )
    return bg.GP(table["date"], table["co2"], kernel)
