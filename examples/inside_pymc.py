"""bayesgp inside your own PyMC model: `python -m examples.inside_pymc`.

The Nile's flow fell around 1898. A GP alone has to bend to that; here a step of unknown size and
date is the mean, and the GP takes what is left.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import bayesgp as bg
from examples.common import output, read

nile = read("nile.csv")
X, y = nile[["year"]].to_numpy(), nile["volume"].to_numpy()


class Step(pm.gp.mean.Mean):
    def __init__(self, before, change, year):
        self.before, self.change, self.year = before, change, year

    def __call__(self, X):
        return self.before + self.change * pm.math.sigmoid(X[:, 0] - self.year)


with pm.Model(coords={"year": nile["year"]}):
    step = Step(
        pm.Normal("before", 1000, 300), pm.Normal("change", 0, 300), pm.Normal("when", 1900, 5)
    )
    kernel = bg.Matern32(
        amplitude=pm.LogNormal("amplitude", np.log(50), 0.7),
        lengthscale=pm.LogNormal("lengthscale", np.log(5), 0.7),
    )
    gp = bg.Marginal(mean_func=step, cov_func=kernel)
    gp.marginal_likelihood(
        "volume", X, y, sigma=pm.LogNormal("noise", np.log(100), 0.5), dims="year"
    )
    idata = pm.sample(draws=500, tune=500, chains=4, random_seed=1)
    gp.add_loo(idata, random_seed=1)

    gp.conditional("f", X, dims="year")
    thinned = idata.sel(draw=slice(None, None, 5))
    f = pm.sample_posterior_predictive(thinned, var_names=["f"], predictions=True, random_seed=1)

print(az.summary(idata).to_string(), az.loo(idata), sep="\n\n")

lower, middle, upper = f.predictions["f"].quantile([0.025, 0.5, 0.975], ["chain", "draw"])
figure, axis = plt.subplots(figsize=(8, 4), layout="constrained")
axis.fill_between(nile["year"], lower, upper, alpha=0.3, label="f, 95%")
axis.plot(nile["year"], middle)
axis.plot(nile["year"], y, "k.", label="observed")
axis.set(xlabel="year", ylabel="volume")
axis.legend()
figure.savefig(output("inside_pymc.png"), dpi=120)
