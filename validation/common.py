"""Repeats an experiment on all cores, and tallies the verdicts of `check`."""

import warnings
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np

import bayesgp as bg


@cache
def shared_pool():
    """One pool serves every experiment, because each new process takes seconds to import PyMC."""
    return ProcessPoolExecutor(mp_context=get_context("spawn"))


def repeat(experiment, case, count):
    """`experiment(case, rng)`, `count` times. The seeds follow from the names alone."""
    seeds = np.random.SeedSequence(zlib.crc32(f"{experiment.__name__} {case}".encode()))
    streams = map(np.random.default_rng, seeds.spawn(count))
    return list(shared_pool().map(partial(experiment, case), streams))


def fit(model, rng, method="mcmc", **options):
    # A doubtful fit counts like any other: leaving it out would flatter the result.
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):
        return bg.fit(model, method, random_seed=rng, cores=1, progressbar=False, **options)


def failed_checks(idata):
    return [name for name, finding in bg.check(idata).findings.items() if not finding.ok]


def alarm_rate(title, failures):
    rate = np.mean([bool(names) for names in failures])
    causes = dict(Counter(name for names in failures for name in names))
    return rate <= 0.1, f"{title}: check fails {rate:.1%} of {len(failures)} sound fits {causes}"
