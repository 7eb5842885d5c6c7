"""Fit the Mauna Loa CO2 record, take it apart, and forecast twenty years: `make demo`.

Run it from the top of the repository, as `python -m examples.co2_forecast`.
"""

import argparse
from pathlib import Path

import arviz as az
import pandas as pd

import bayesgp as bg
from examples.common import read
from models import mauna_loa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--method", default="mcmc")
parser.add_argument("--out", type=Path, default=Path("run/demo"))
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

table = read("co2_monthly.csv", parse_dates=["date"])
model = mauna_loa.build(table)
print(model, end="\n\n")

idata = bg.fit(model, options.method, random_seed=1)
bg.save(idata, options.out / "trace.nc")
print("\nLengthscales in time are in days; amplitudes and noise are in ppm.")
print(az.summary(idata).to_string(), end="\n\n")
print(bg.check(idata), end="\n\n")
if options.method != "map":  # ArviZ's diagnostics need more than one draw
    print(az.loo(idata), end="\n\n")
    # Its test wants independent draws, and a rejected proposal repeats the last one.
    thinned = idata.sel(draw=slice(None, None, 10))
    ranks = az.plot_rank(thinned, var_names="amplitude", filter_vars="like")
    ranks.savefig(options.out / "ranks.png")
    az.plot_loo_pit(idata).savefig(options.out / "loo_pit.png")

future = pd.date_range(table["date"].max(), periods=241, freq=pd.DateOffset(months=1))[1:]
forecast = bg.predict(idata, future, ci_prob=0.95).to_dataframe().set_index("date")
forecast.round(3).to_csv(options.out / "forecast.csv")
print(forecast[["y_mean", "y_lower", "y_upper"]].iloc[11::48].round(1), end="\n\n")

bg.plot_fit(idata, future, ci_prob=0.95).savefig(options.out / "forecast.png", dpi=150)
bg.plot_components(idata, ci_prob=0.95).savefig(options.out / "components.png", dpi=150)

growth = {"component": ["trend", "irregular"], "derivative": True, "ci_prob": 0.95}
decades = pd.date_range("1960", "2000", freq="10YS")
rate = bg.predict(idata, decades, **growth).to_dataframe().set_index("date")
print("Growth without the seasons and the weather, in ppm a year:")
print((365.25 * rate[["f_mean", "f_lower", "f_upper"]]).round(2), end="\n\n")
bg.plot_components(idata, **growth).savefig(options.out / "growth.png", dpi=150)
print(f"Wrote the trace, the forecast and the figures in {options.out}")
