"""Redraw the manual's pictures and refresh its printed output: `python -m scripts.draw_manual`.

Each page's Python runs from top to bottom. A `text` block right after an example is replaced by
what the example prints, and a picture right after either is the figure that it draws. The pictures
that explain an idea, and have no code on their page, come from the functions below.

Name pages, as in `tutorial.md`, or `ideas` for those functions, to redraw only them.
"""

import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import bayesgp as bg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<output>.*?)```\n)?"
    r"(?:\n!\[[^\]]*\]\(images/(?P<picture>[\w-]+)\.png\))?",
    re.DOTALL,
)
#: The width to which `bg.check` wraps its report, so that it fits on a page.
COLUMNS = "88"


def examples(page):
    return list(EXAMPLE.finditer(page.read_text(encoding="utf-8")))


def run(page, names):
    """Run a page in the current folder, and yield each example with what it printed.

    A page that does not import bayesgp continues from the first example of models.md.
    """
    shutil.copytree(ROOT / "examples" / "data", "examples/data", dirs_exist_ok=True)
    names["__name__"] = page.stem
    if "import bayesgp" not in page.read_text(encoding="utf-8"):
        exec(examples(ROOT / "docs" / "models.md")[0]["code"], names)
    for example in examples(page):
        plt.close("all")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], names)
        yield example, printed.getvalue()


def save(name):
    """Save the current figure with a palette, which makes the file about a third of the size."""
    buffer = io.BytesIO()
    plt.savefig(buffer, dpi=110, bbox_inches="tight")
    picture = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


def refresh(page):
    text, outputs = page.read_text(encoding="utf-8"), []
    for example, printed in run(page, {}):
        if example["picture"]:
            save(example["picture"])
        elif page.name == "README.md":
            save("fit")
        if example["output"] is not None:
            outputs.append((example.span("output"), re.sub(r" +\n", "\n", printed)))
    for (start, end), printed in reversed(outputs):
        text = text[:start] + printed + text[end:]
    page.write_text(text, encoding="utf-8")


def panels(rows, columns, height=2.3):
    size = (9, height * rows)
    _, axes = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey="row", layout="constrained"
    )
    return axes.ravel()


def draw_priors(name, kernels, draws=3):
    """A panel of random functions for each kernel, three panels to a row."""
    x = np.linspace(0, 10, 400)
    for ax, (title, kernel) in zip(panels(len(kernels) // 3, 3), kernels.items(), strict=True):
        f = bg.sample_prior(kernel, x, draws=draws, random_seed=3).prior["f"]
        ax.plot(x, f.to_numpy()[0].T, lw=1.1)
        ax.set_title(title, loc="left", fontsize="medium")
    save(name)


def draw_kernels():
    unit = {"amplitude": 1, "lengthscale": 1}
    gallery = {
        "SE": bg.SE(**unit),
        "Matern52": bg.Matern52(**unit),
        "Matern32": bg.Matern32(**unit),
        "Matern12": bg.Matern12(**unit),
        "RQ": bg.RQ(alpha=0.3, **unit),
        "Periodic": bg.Periodic(period=3, **unit),
        "Constant": bg.Constant(amplitude=1),
        "Features()": bg.Features(amplitude=0.2),
        "Features(Polynomial(2))": bg.Features(bg.Polynomial(2), weight_cov=[1, 0.2, 0.002]),
    }
    draw_priors("kernels-gallery", gallery)

    amplitudes = {f"amplitude={a}": bg.SE(amplitude=a, lengthscale=1) for a in (0.3, 1, 3)}
    scales = {f"lengthscale={s}": bg.SE(amplitude=1, lengthscale=s) for s in (0.3, 1, 3)}
    draw_priors("kernels-scales", amplitudes | scales)

    cycle = bg.Periodic(period=1.25, amplitude=1, lengthscale=1.5)
    combined = {
        "SE + Periodic: trend and cycle": bg.SE(amplitude=2, lengthscale=3) + cycle,
        "SE * Periodic: a drifting cycle": bg.SE(lengthscale=2.5) * cycle,
        "Features * Periodic: a growing one": bg.Features(weight_cov=[0.1]) * cycle,
    }
    draw_priors("kernels-combined", combined, draws=2)


def draw_prior_and_posterior():
    x, grid = np.array([0.8, 1.7, 2.9, 3.6, 7.4, 8.6]), np.linspace(0, 10, 200)
    model = bg.GP(x, np.sin(x), bg.Matern52(amplitude=1, lengthscale=1.8), mean=0, noise=0.08)
    idata = bg.fit(model)
    prior = bg.sample_prior(model, grid, draws=10, random_seed=1).prior
    posterior = bg.sample_functions(idata, grid, draws=10, random_seed=1).predictions
    answer = bg.predict(idata, grid)

    axes = panels(1, 3, height=2.8)
    for ax, draws in zip(axes[:2], [prior, posterior], strict=True):
        ax.plot(grid, draws["f"].to_numpy()[0].T, color="C0", lw=1, alpha=0.6)
    axes[2].fill_between(grid, answer.f_lower, answer.f_upper, alpha=0.3, lw=0)
    axes[2].plot(grid, answer.f_mean)
    for ax in axes[1:]:
        ax.scatter(x, np.sin(x), s=22, color="black", zorder=3)
    for ax, title in zip(axes, ["Prior", "Posterior", "Mean and interval"], strict=True):
        ax.set_title(title, loc="left", fontsize="medium")
    save("tutorial-idea")


def draw_basis():
    x = np.linspace(-49, 50, 300)
    centres, width = np.linspace(-49, 50, 10, retstep=True)
    bumps = np.exp(-(((x[:, None] - centres) / width) ** 2) / 2)
    weights = np.random.default_rng(3).standard_normal(10)

    left, right = panels(1, 2, height=2.8)
    left.plot(x, bumps, lw=1)
    left.set_title("Ten features", loc="left", fontsize="medium")
    right.plot(x, bumps * weights, lw=1)
    right.plot(x, bumps @ weights, color="black", lw=2)
    right.set_title("Each times a weight, and their sum in black", loc="left", fontsize="medium")
    save("weights-basis")


def main(chosen):
    os.environ["COLUMNS"] = COLUMNS
    plt.switch_backend("agg")
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    if not chosen or "ideas" in chosen:
        draw_kernels()
        draw_prior_and_posterior()
        draw_basis()
    for page in PAGES:
        shows_results = any(e["picture"] or e["output"] is not None for e in examples(page))
        if (shows_results or page.name == "README.md") and (not chosen or page.name in chosen):
            print(page.name, flush=True)
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                refresh(page)


if __name__ == "__main__":
    main(sys.argv[1:])
