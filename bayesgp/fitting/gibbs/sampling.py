"""Tunes the chains, and runs them until they have mixed."""

from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.fitting.gibbs.chains import Chains, Record, Target, Tuning
from bayesgp.fitting.gibbs.start import Start
from bayesgp.inference.hamiltonian import Frame, tuned
from bayesgp.inference.result import Draws
from bayesgp.inference.strategy import Options
from bayesgp.likelihoods.marginal import MarginalLikelihood
from bayesgp.planning.choice import Problem
from bayesgp.runtime.workers import Workers

_TUNING_ROUNDS = 3
#: Chains that have not mixed take twice the steps for each draw, up to this many. If they are short
#: by more than the factor, they start again with a better proposal, and do not just go on.
_MOST_THINNING, _MOST_EXTENSION_FACTOR = 16, 4.0
#: Mixing is judged on the hyperparameters, and on this many of the slowest row weights.
_JUDGED_WEIGHTS = 10


class Sampled(NamedTuple):
    """The draws, and where they began."""

    start: Start
    record: Record
    thin: int
    has_mixed: bool


def sample_by_gibbs(
    problem: Problem,
    marginal: MarginalLikelihood,
    options: Options,
    initvals: Mapping[str, Any] | None,
    kept: Array,
    rng: np.random.Generator,
    workers: Workers,
) -> Sampled:
    """Run the chains. `kept` are the draws whose row weights are recorded."""
    start = Start(problem, marginal, initvals, rng, workers)
    target, points = start.target, start.points(options.chains)
    # Few rows leave Python's time to share, and more are better spread over the cores.
    shares = target.whole.gradient_batches(options.chains) if target.whole else [slice(None)]
    groups = [Chains(target, points[own], start.row_weights, *rng.spawn(1)) for own in shares]

    def run(title: str, tuning: Tuning, draws: int, thin: int, kept: Array) -> Record:
        report, ticks = workers.stage(title, len(groups) * draws * thin), count(1)

        def tick() -> None:
            workers.checkpoint()
            report(completed=next(ticks))

        def advance(chains: Chains) -> Record:
            with np.errstate(all="ignore"):  # proposals from the prior can be absurd
                return chains.run(tuning, draws, thin, kept, tick)

        return Record(*map(np.concatenate, zip(*workers.map(advance, groups), strict=True)))

    tuning, latest = start.tuning(), list[Record]()
    steps = -(-options.tuning_steps("gibbs") // _TUNING_ROUNDS)
    for _ in range(_TUNING_ROUNDS * (steps > 0)):
        latest = [*latest[-1:], run("Adapting", tuning, steps, 1, kept[:0])]
        tuning = _fitted(target, tuning, latest)
    record, thin = run("Sampling", tuning, options.draws, 1, kept), 1
    while (factor := Draws(_judged(record), "gibbs", {}).shortfall()) > 1 and thin < _MOST_THINNING:
        if len(kept) == options.draws and factor < _MOST_EXTENSION_FACTOR:
            record = record.extended(run("Sampling", tuning, options.draws, thin, kept))
        else:
            tuning = _fitted(target, tuning, [record])
            record = run("Sampling", tuning, options.draws, 2 * thin, kept)
        thin *= 2
    return Sampled(start, record, thin, factor <= 1)


def _fitted(target: Target, tuning: Tuning, records: list[Record]) -> Tuning:
    """The tuning that suits these draws, the last of which were made under this one."""
    draws = np.concatenate(np.concatenate([record.centred for record in records], axis=1))
    mover, root, squares, path_step = tuning
    leading = draws[:, : target.leading.size if target.leading else 0]
    if isinstance(mover, Frame):
        mover, path_step = mover.fitted_to(leading), tuned(path_step, records[-1].acceptance)
    elif mover is not None:
        distinct, copies = np.unique(leading, axis=0, return_counts=True)
        mover = mover.fitted_to(distinct, copies / copies.sum()).evened()
    if target.of_noise and len(draws) > len(draws.T):
        covariance = np.atleast_2d(np.cov(draws[:, target.of_noise].T))
        root = np.linalg.cholesky(0.8 * covariance + 0.2 * root @ root.T)
    return Tuning(mover, root, squares, path_step)


def _judged(record: Record) -> Array:
    """The draws whose mixing decides whether the chains are long enough."""
    if record.row_weights.shape[1] < record.points.shape[1]:
        return record.points
    logs = np.log(record.row_weights)
    logs -= logs.mean(axis=(0, 1))
    likeness = (logs[:, 1:] * logs[:, :-1]).sum(axis=(0, 1)) / (1e-300 + (logs**2).sum(axis=(0, 1)))
    return np.concatenate([record.points, logs[..., np.argsort(-likeness)[:_JUDGED_WEIGHTS]]], 2)
