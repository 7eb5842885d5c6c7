"""From weights to functions, on the Nile's flow: `python -m examples.weights_to_functions`.

A line becomes a curve through a basis. The basis enters only through inner products, so a kernel
can take its place, and a kernel can stand for infinitely many features (R&W chapter 2).
"""

import matplotlib.pyplot as plt
import numpy as np

import bayesgp as bg
from examples.common import output, read

nile = read("nile.csv")
x, y = (nile["year"] - 1920).rename("years from 1920"), (nile["volume"] - 900).rename("flow − 900")

bumps = bg.RadialBasis(10)
models = {
    "A line": bg.LinearModel(x, y),
    "Ten bumps": bg.LinearModel(x, y, bumps),
    "Infinitely many: the SE kernel": bg.GP(x, y, bg.SE()),
}
traces = {title: bg.fit(model, random_seed=1) for title, model in models.items()}
print(bg.weight_posterior(traces["A line"]).mean.to_series(), end="\n\n")

# The kernel trick: the same prior, stated for the weights and then for the function.
by_weights = bg.LinearModel(x, y, bumps, weight_scale=100, intercept=False, noise=130)
by_kernel = bg.GP(x, y, bg.Features(bumps, amplitude=100), mean=0, noise=130)
first, second = (bg.predict(bg.fit(model)).f_mean for model in (by_weights, by_kernel))
print(f"The two views' predictions differ by at most {np.abs(first - second).max().item():.0e}\n")

figure, axes = plt.subplots(2, 3, figsize=(12, 6), sharex=True, sharey="row", layout="constrained")
for (prior, posterior), title in zip(axes.T, models, strict=True):
    bg.plot_functions(models[title], draws=6, random_seed=1, ax=prior)
    bg.plot_functions(traces[title], random_seed=1, ax=posterior)
    prior.set_title(f"{title}\nDraws from the prior", loc="left")
figure.savefig(output("weights_to_functions.png"), dpi=120)
print(bg.compare(traces).round(1).to_string())
