"""Calibrating a simulator against field data: `python -m examples.calibrate`.

A simulator gives how far a ball has fallen after some time, for a drag that we do not know. It is
costly, so a GP emulates it from 25 runs. PyMC then finds the drags that suit six measurements, and
allows for the emulator's own error as well as theirs.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy.stats import qmc

import bayesgp as bg
from examples.common import output

TRUE_DRAG, ERROR = 0.06, 0.3


def simulator(time, drag):
    """The fall in metres, under a drag of `drag` times the speed squared."""
    return np.log(np.cosh(time * np.sqrt(9.81 * drag))) / drag


rng = np.random.default_rng(0)
runs = qmc.scale(qmc.LatinHypercube(2, rng=rng).random(25), [0.2, 0.01], [3.2, 0.2])
fitted = bg.fit(bg.GP(runs, simulator(*runs.T), noise=0.01), random_seed=rng, predictive=False)
times = np.linspace(0.5, 3, 6)
measured = rng.normal(simulator(times, TRUE_DRAG), ERROR)

emulator = bg.Predictor(fitted, draws=20)
with pm.Model() as model:
    drag = pm.Uniform("drag", 0.01, 0.2)
    X = pm.math.stack([times, pm.math.full_like(times, drag)], axis=1)
    mean, sd = emulator.to_pytensor(X)
    pm.Normal("fall", mean, pm.math.sqrt(sd**2 + ERROR**2), observed=measured)
    idata = pm.sample(chains=4, random_seed=1)

print(az.summary(idata).to_string())
print(f"The true drag is {TRUE_DRAG}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
drags, grid = idata.posterior["drag"].to_numpy().ravel(), np.linspace(0.2, 3.2, 50)
for value, colour in [(0.01, "0.7"), (0.2, "0.7"), (np.median(drags), "C0")]:
    fall = emulator.moments(np.column_stack([grid, np.full(50, value)])).mean
    left.plot(grid, fall, color=colour)
    left.annotate(f" {value:.2g}", (grid[-1], fall[-1]), va="center")
left.plot(times, measured, "k.", label="measured")
left.set(xlabel="time (s)", ylabel="fall (m)", xlim=(0, 3.7), title="The emulator, at three drags")
left.legend()
right.hist(drags, 40, density=True)
right.axvline(TRUE_DRAG, color="k", label="truth")
right.set(xlabel="drag (1/m)", yticks=[], title="The posterior")
right.legend()
figure.savefig(output("calibrate.png"), dpi=120)
