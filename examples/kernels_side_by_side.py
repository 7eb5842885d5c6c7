"""What each hyperparameter does: `python -m examples.kernels_side_by_side`.

Each row of the figure changes one thing. Matérn tends to SE as ν grows, and so does RQ as α grows.
"""

import matplotlib.pyplot as plt
import numpy as np

import bayesgp as bg
from examples.common import output, read

UNIT = {"amplitude": 1, "lengthscale": 1}
ROWS = [
    {f"SE, amplitude {a}": bg.SE(amplitude=a, lengthscale=1) for a in (0.3, 1, 3)},
    {f"SE, lengthscale {scale}": bg.SE(amplitude=1, lengthscale=scale) for scale in (0.3, 1, 3)},
    {f"Matérn, ν = {nu}": bg.Matern(nu=nu, **UNIT) for nu in (0.5, 1.5, 50)},
    {f"RQ, α = {alpha}": bg.RQ(alpha=alpha, **UNIT) for alpha in (0.1, 1, 50)},
]
x = np.linspace(0, 10, 300)


def correlation(kernel):
    return kernel([0.0], x).eval(mode="FAST_COMPILE")[0]


figure, axes = plt.subplots(4, 4, figsize=(13, 9), layout="constrained")
for (*panels, curves), row in zip(axes, ROWS, strict=True):
    for panel, (title, kernel) in zip(panels, row.items(), strict=True):
        bg.plot_functions(kernel, x, draws=3, random_seed=1, ax=panel)
        panel.set_title(title, loc="left")
        panel.set_ylim((-9, 9) if row is ROWS[0] else (-3.5, 3.5))
        curves.plot(x, correlation(kernel), label=title)
    curves.plot(x, correlation(bg.SE(**UNIT)), "k:", label="SE")
    curves.set(xlim=(0, 5), xlabel="distance", ylabel="covariance")
    curves.legend(fontsize="small")
figure.savefig(output("kernels_side_by_side.png"), dpi=120)

print("The largest difference from SE:")
for title, kernel in (ROWS[2] | ROWS[3]).items():
    print(f"  {title:<16} {np.abs(correlation(kernel) - correlation(bg.SE(**UNIT))).max():.3f}")

print("\nOn the Nile's flow, which drops abruptly in 1898:")
nile = read("nile.csv")
kernels = {"SE": bg.SE(), "Matérn 1/2": bg.Matern12(), "RQ": bg.RQ()}
traces = {
    name: bg.fit(bg.GP(nile["year"], nile["volume"], kernel), random_seed=1)
    for name, kernel in kernels.items()
}
print(bg.compare(traces).round(1).to_string())
