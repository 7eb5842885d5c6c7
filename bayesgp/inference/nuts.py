"""NUTS, by nutpie, in coordinates where the posterior is roughly round."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.result import Draws
from bayesgp.runtime.workers import Workers

_TITLE = "Sampling (NUTS)"
_WATCH_SECONDS = 0.2
_TUNE = 500
_TARGET_ACCEPT = 0.9
#: nutpie's names for the statistics that we keep, and ArviZ's.
_STATS = {
    "logp": "lp",
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


class _Chain(NamedTuple):
    start: Array
    #: root rootᵀ is a guess at the covariance.
    root: Array
    draws: int
    tune: int
    target_accept: float
    seed: int


def nuts(
    density: Density,
    starts: Array,
    root: Array,
    shape: tuple[int, int],
    tune: int | None,
    target_accept: float | None,
    rng: np.random.Generator,
    workers: Workers,
) -> Draws:
    """Each chain begins at one of `starts`, and has its own seed, so that it can run anywhere."""
    (count, draws), tune = shape, max(_TUNE if tune is None else tune, 1)
    chains = [
        _Chain(starts[k % len(starts)], root, draws, tune, target_accept or _TARGET_ACCEPT, seed)
        for k, seed in enumerate(rng.integers(2**63, size=count).tolist())
    ]
    if workers.is_local:
        runs = _run_here(density, chains, workers)
    else:
        runs = list(workers.spread(_run, density, chains, _TITLE))
    stats = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    return Draws(stats.pop("point"), "nuts", stats)


def _run_here(density: Density, chains: list[_Chain], workers: Workers) -> list[dict[str, Array]]:
    report = workers.stage(_TITLE, sum(chain.tune + chain.draws for chain in chains))
    finished = [0] * len(chains)

    def run(k: int) -> dict[str, Array]:
        def watch(count: int) -> None:
            workers.checkpoint()
            finished[k] = count
            report(completed=sum(finished))

        return _run(density, chains[k], watch)

    # On a small problem, threads would only fight over the GIL.
    return list((workers.map if density.is_costly else map)(run, range(len(chains))))


def _run(
    density: Density, chain: _Chain, watch: Callable[[int], None] = lambda count: None
) -> dict[str, Array]:
    """`watch` is told how many draws are done, and can raise to stop the chain."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    errors: list[BaseException] = []
    finished = [0]

    def log_density(z: Array) -> tuple[float, Array]:
        # An exception would make nutpie panic. A steep, cheap density lets its chain end instead.
        try:
            if not errors:
                value, slope = density.value_and_gradient(chain.start + chain.root @ z)
                return value, chain.root.T @ slope
        except Exception as error:
            errors.append(error)
        return -1e6 * float(z @ z), -2e6 * z

    def note(progress: list[Any]) -> None:
        finished[0] = progress[0].finished_draws

    target = from_pyfunc(
        density.size,
        make_logp_fn=lambda: log_density,
        make_expand_fn=lambda *seeds: lambda z: {"point": chain.start + chain.root @ z},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(density.size,)],
        expanded_names=["point"],
        make_initial_point_fn=lambda seed: np.zeros(density.size),
    )
    # Blocking, nutpie would answer Ctrl-C with a partial trace, as if all were well.
    sampler = nutpie.sample(
        target,
        draws=chain.draws,
        tune=chain.tune,
        chains=1,
        cores=1,
        seed=chain.seed,
        target_accept=chain.target_accept,
        save_warmup=False,
        progress_bar=False,
        progress_callback=note,
        blocking=False,
    )
    try:
        while True:
            with suppress(TimeoutError):
                trace = sampler.wait(timeout=_WATCH_SECONDS)
                break
            watch(finished[0])
    except BaseException as interruption:
        errors.append(interruption)
        sampler.cancel()
    if errors:
        raise errors[0]
    watch(chain.tune + chain.draws)
    stats = {ours: trace["sample_stats"][theirs].to_numpy() for theirs, ours in _STATS.items()}
    return stats | {"point": trace["posterior"]["point"].to_numpy()}
