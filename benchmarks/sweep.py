"""Whether the time of a whole job grows smoothly, with the rows and with the inputs."""

import tempfile
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np

import bayesgp as bg
from benchmarks.common import in_new_process, timed, verdict

ROWS = 30, 45, 70, 100, 150, 220, 330, 500, 700, 1_000, 1_400, 2_000, 2_800, 4_000, 6_000, 10_000
INPUTS = 1, 2, 4, 7, 10, 14, 18, 23, 30, 38, 50
KINDS = {
    "Gaussian": (lambda f, rng: rng.normal(f, 0.2), {}),
    "counts": (lambda f, rng: rng.poisson(np.exp(1 + f)), {"likelihood": bg.Poisson()}),
    "Student-t": (
        lambda f, rng: f + 0.2 * rng.standard_t(3, len(f)),
        {"noise": bg.StudentTNoise()},
    ),
}


def stages(kind, rows, inputs):
    """The seconds of each stage of one job. The first three inputs matter."""
    rng, (observe, arguments) = np.random.default_rng([rows, inputs]), KINDS[kind]
    X, new = rng.uniform(size=(rows, inputs)), rng.uniform(size=(200, inputs))
    y = observe(np.sin(5 * X[:, 0] + X[:, 1:3].sum(axis=1) ** 2), rng)
    seconds = {}
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        model = bg.GP(X, y, **arguments)
        seconds["fit"], idata = timed(bg.fit, model, random_seed=1, progressbar=False)
        seconds["predict"], _ = timed(bg.predict, idata, new)
        seconds["check"], _ = timed(bg.check, idata)
        seconds["report"], _ = timed(bg.write_report, idata, Path(folder) / "report.html")
    return seconds


def sweep(kind, sizes):
    """`sizes` are pairs of rows and inputs. Time must not triple, nor fall as rows are added."""
    stages(kind, *sizes[0])  # so that no size pays for what is done once
    totals = []
    for rows, inputs in sizes:
        seconds = stages(kind, rows, inputs)
        totals.append((rows, sum(seconds.values())))
        yield f"{kind}, {rows:,} × {inputs}: " + ", ".join(
            f"{k} {v:.1f} s" for k, v in seconds.items()
        )
    steps = [(after / before, more > rows) for (rows, before), (more, after) in pairwise(totals)]
    yield "largest step: " + verdict(max(ratio for ratio, _ in steps), most=3)
    if with_rows := [ratio for ratio, has_more_rows in steps if has_more_rows]:
        yield "least step: " + verdict(min(with_rows), least=0.75)


def by_rows(most=ROWS[-1]):
    for kind in KINDS:
        limit = min(most, 2_000) if kind == "Student-t" else most  # all that it takes
        yield from sweep(kind, [(rows, 4) for rows in ROWS if rows <= limit])


def by_inputs():
    for kind in KINDS:
        yield from sweep(kind, [(200, inputs) for inputs in INPUTS])


def start_up():
    def least(script):
        return min(in_new_process(script)[0] for _ in range(3))

    theirs = least("import pymc")
    help_text = "from bayesgp.cli import main; main(['--help'])"
    yield f"import pymc: {theirs:.2f} s"
    yield "bayesgp --help: " + verdict(least(help_text) / theirs, most=0.3)
    yield "import bayesgp: " + verdict(least("import bayesgp") / theirs, most=1.5)
    yield f"up to bg.GP and bg.fit: {least('from bayesgp import GP, fit') / theirs:.2f} ×"
