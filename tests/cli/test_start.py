"""The command answers for help at once."""

import subprocess
import sys

from bayesgp.cli import flags, models, observations
from bayesgp.cli.reading import dates, options, periods
from bayesgp.inference.strategy import METHODS
from bayesgp.solvers.registry import SOLVERS


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesgp", "fit", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "--solver" in run.stdout and "bayesgp.cli.flags" in imported
    assert imported.isdisjoint({"numpy", "pandas", "pymc"})


def test_the_flags_offer_just_what_there_is():
    assert (flags.METHODS, flags.SOLVERS, flags.NO_HEADER) == (METHODS, SOLVERS, options.NO_HEADER)
    assert tuple(models.NOISE_MODELS) == flags.NOISE_MODELS
    assert tuple(observations.LIKELIHOODS) == flags.LIKELIHOODS
    assert (tuple(dates.ORDERS), tuple(periods.UNITS)) == (flags.ORDERS, flags.UNITS)
