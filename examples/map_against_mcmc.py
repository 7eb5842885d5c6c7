"""MAP against MCMC on few rows: `python -m examples.map_against_mcmc`.

Eight years of the Nile's flow cannot say what is signal and what is noise. MAP picks one answer and
is sure of it; MCMC averages over all of them. The other 92 years judge the two.
"""

import matplotlib.pyplot as plt
import numpy as np

import bayesgp as bg
from examples.common import output, read

nile = read("nile.csv")
seen = nile.iloc[np.linspace(0, 99, 8).astype(int)]
unseen = nile.drop(seen.index)
model = bg.GP(seen["year"], seen["volume"], bg.SE())

figure, axes = plt.subplots(1, 2, figsize=(12, 4.5), sharey=True, layout="constrained")
for method, axis in zip(["map", "mcmc"], axes, strict=True):
    idata = bg.fit(model, method, random_seed=1)
    found = bg.predict(idata, unseen["year"], y=unseen["volume"], ci_prob=0.95).to_dataframe()
    covered = unseen["volume"].between(found["y_lower"], found["y_upper"]).mean()
    verdict = (
        f"{method.upper()}: 95% intervals cover {covered:.0%}, "
        f"mean log density {found['log_density'].mean():.2f}"
    )
    print(verdict)
    bg.plot_fit(idata, ci_prob=0.95, ax=axis)
    axis.plot(unseen["year"], unseen["volume"], "x", color="grey", markersize=4)
    axis.set_title(verdict, loc="left", pad=28)
figure.savefig(output("map_against_mcmc.png"), dpi=120)
