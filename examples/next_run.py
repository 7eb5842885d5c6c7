"""Choosing a simulator's next run: `python -m examples.next_run`.

Each run of the simulator is costly, and we want its lowest output. A GP stands in for it between
runs. `relevance` says which inputs matter, `Predictor` lets an optimiser search that stand-in, and
`update` takes in each new result.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from scipy.stats import qmc

import bayesgp as bg
from examples.common import output

INPUTS, FIRST_RUNS, FURTHER_RUNS = 4, 24, 12
LOWEST = 0.3979


def simulator(X):
    """Branin's function of the first two inputs, which run from 0 to 1. The others do nothing."""
    u, v = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(u) + 10


def most_promising(predictor, rng):
    """Where the mean less two sds is lowest: a place that is either good or little known."""

    def bound(x):
        (mean, sd), slopes = predictor.moments(x[None]), predictor.gradient(x[None])
        return (mean - 2 * sd).item(), (slopes.mean - 2 * slopes.sd)[0]

    candidates = rng.uniform(size=(500, INPUTS))
    mean, sd = predictor.moments(candidates)
    start = candidates[np.argmin(mean - 2 * sd)]
    return minimize(bound, start, jac=True, bounds=[(0, 1)] * INPUTS).x[None]


rng = np.random.default_rng(0)
X = qmc.LatinHypercube(INPUTS, rng=rng).random(FIRST_RUNS)
y = simulator(X)
idata = bg.fit(bg.GP(X, y, noise=0.01), random_seed=rng, predictive=False)
print(ranking := bg.relevance(idata).round(1))

for _ in range(FURTHER_RUNS):
    new = most_promising(bg.Predictor(idata), rng)
    X, y = np.vstack([X, new]), np.append(y, simulator(new))
    idata = bg.update(idata, new, y[-1:], random_seed=rng)
    print(f"Run {len(y)} at {new[0].round(2)} gave {y[-1]:.2f}")
print(f"The best is {y.min():.2f}, after {y[:FIRST_RUNS].min():.2f} at first; {LOWEST} is possible")

figure, axis = plt.subplots(figsize=(6.5, 5), layout="constrained")
sides = np.meshgrid(*[np.linspace(0, 1, 60)] * 2)
grid = np.column_stack([*map(np.ravel, sides), np.full((3_600, INPUTS - 2), 0.5)])
mean = bg.Predictor(idata).moments(grid).mean.reshape(60, 60)
shades = axis.contourf(*sides, mean, [-5, 2, 5, 10, 20, 50, 100, 200], norm="asinh", extend="max")
figure.colorbar(shades, label="mean of the output")
axis.plot(*X[:FIRST_RUNS, :2].T, "o", color="white", markeredgecolor="black", label="first runs")
axis.plot(*X[FIRST_RUNS:, :2].T, "X", color="tomato", markersize=9, label="chosen runs")
axis.set(xlabel="x0", ylabel="x1")
axis.legend(loc="upper right")
figure.savefig(output("next_run.png"), dpi=120)
