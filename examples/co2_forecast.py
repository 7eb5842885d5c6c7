"""Forecast the Mauna Loa CO2 record for seventeen years, and see what came true: `make demo`.

Run it from the top of the repository, as `python -m examples.co2_forecast`.
"""

import argparse
from pathlib import Path

import arviz as az
import pandas as pd

import bayesgp as bg
from examples.common import read

#: Each December's mean in ppm, as NOAA's Global Monitoring Laboratory later measured it.
MEASURED = {2002: 373.98, 2006: 382.02, 2010: 389.99, 2014: 399.08, 2018: 409.27}
#: NOAA's record is calibrated apart from the one that we fit, so both are aligned on this year.
MEASURED_MEAN_OF_2001 = 371.32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--method", default="mcmc")
parser.add_argument("--out", type=Path, default=Path("run/demo"))
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

table = read("co2_monthly.csv", parse_dates=["date"])
model = bg.auto_gp(table["date"], table["co2"])
print(model, end="\n\n")

idata = bg.fit(model, options.method, random_seed=1)
bg.save(idata, options.out / "trace.nc")
print("\nLengthscales in time are in days.")
print(az.summary(idata).to_string(), end="\n\n")
print(bg.check(idata), end="\n\n")

forecast = bg.forecast(idata, until="2018-12-31", ci_prob=0.95).to_dataframe().set_index("date")
forecast.to_csv(options.out / "forecast.csv")
offset = MEASURED_MEAN_OF_2001 - table["co2"][table["date"].dt.year == 2001].mean()
measured = pd.Series(MEASURED).rename(lambda year: pd.Timestamp(year, 12, 15)) - offset
outcome = forecast.loc[measured.index, ["y_lower", "y_median", "y_upper"]].assign(measured=measured)
outcome["inside"] = measured.between(outcome["y_lower"], outcome["y_upper"])
print(f"From the data up to {table['date'].max():%B %Y}, with 95% intervals, in ppm:")
print(outcome.round(1))
print(f"NOAA's readings are shown less {offset:.2f}, by which they were higher in 2001.\n")

figure = bg.plot_fit(idata, forecast.index, ci_prob=0.95)
figure.axes[0].plot(measured, "x", color="crimson")
figure.savefig(options.out / "forecast.png", dpi=150)
bg.plot_components(idata, ci_prob=0.95).savefig(options.out / "components.png", dpi=150)
print(f"Wrote the trace, the forecast and the figures in {options.out}")
