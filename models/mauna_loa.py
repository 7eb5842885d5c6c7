"""CO2 at Mauna Loa, with the kernel of Rasmussen & Williams, section 5.4.3.

A smooth trend, a yearly cycle whose shape drifts, irregularities over a few years, and weather
over a few months. Under default priors the three aperiodic terms could trade places, so each gets
a lengthscale prior that says which time scale it stands for. All other priors are the defaults.

    bayesgp fit examples/data/co2_monthly.csv --model models/mauna_loa.py --out run/co2
"""

import numpy as np
import pymc as pm

import bayesgp as bg


def kernel(year):
    """`year` is the length of one in the input's units."""

    def about(years):
        """Within a factor of four either way, with 95% probability."""
        return pm.LogNormal.dist(np.log(years * year), 0.7)

    trend = bg.SE(lengthscale=about(50))
    season = bg.SE(lengthscale=about(50)) * bg.Periodic(period=year)
    irregular = bg.RQ(lengthscale=about(2))
    weather = bg.SE(lengthscale=about(1 / 6))
    return (
        trend.named("trend")
        + season.named("season")
        + irregular.named("irregular")
        + weather.named("weather")
    )


def build(table):
    """`table` has the columns `date` and `co2`. Dates count in days."""
    return bg.GP(table["date"], table["co2"], kernel(year=365.25))
