"""The No-U-Turn sampler, run by nutpie in coordinates that roughly whiten the posterior."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.result import Draws
from bayesgp.inference.strategy import Options
from bayesgp.runtime.workers import Workers

_PROGRESS_TITLE = "Sampling (NUTS)"
_POLL_SECONDS = 0.2
#: A process takes seconds to start, which pays from this many steps × parameters.
_WORTH_PROCESSES = 100_000
_DEFAULT_TARGET_ACCEPT = 0.9
#: This maps nutpie's name for each statistic that we keep to ArviZ's.
_STATISTIC_NAMES = {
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
    options: Options,
    rng: np.random.Generator,
    workers: Workers,
) -> Draws:
    """Run the chains of NUTS that `options` asks for.

    Each chain begins at a row of `starts`, of shape (count, size), and samples z, where point =
    start + root z. So root rootᵀ, of shape (size, size), should be a guess at the posterior's
    covariance. Each chain has its own seed, and gives the same draws wherever it runs.
    """
    (count, draws), tune = options.shape, max(options.tuning_steps("nuts"), 1)
    target_accept = options.target_accept or _DEFAULT_TARGET_ACCEPT
    chains = [
        _Chain(starts[k % len(starts)], root, draws, tune, target_accept, seed)
        for k, seed in enumerate(rng.integers(2**63, size=count).tolist())
    ]
    elsewhere = None
    if not workers.is_local:
        elsewhere = workers.spread(_run, density, chains, _PROGRESS_TITLE)
    elif not density.is_costly and count * (tune + draws) * density.size > _WORTH_PROCESSES:
        elsewhere = workers.in_processes(_run, density, chains, _PROGRESS_TITLE)
    runs = list(elsewhere or _run_here(density, chains, workers))
    stats = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    return Draws(stats.pop("point"), "nuts", stats)


def _run_here(density: Density, chains: list[_Chain], workers: Workers) -> list[dict[str, Array]]:
    report = workers.stage(_PROGRESS_TITLE, sum(chain.tune + chain.draws for chain in chains))
    finished = [0] * len(chains)

    def run(k: int) -> dict[str, Array]:
        def watch(count: int) -> None:
            workers.checkpoint()
            finished[k] = count
            report(completed=sum(finished))

        return _run(density, chains[k], watch)

    return list(workers.map(run, range(len(chains)), in_parallel=density.is_costly))


def _run(
    density: Density, chain: _Chain, watch: Callable[[int], None] = lambda count: None
) -> dict[str, Array]:
    """Run one chain. `watch` is told how many draws are done, and can raise to stop it."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    errors: list[BaseException] = []
    finished = [0]

    def log_density(z: Array) -> tuple[float, Array]:
        # An exception would make nutpie panic. A steep, cheap density lets its chain end instead.
        try:
            if not errors:
                value, gradient = density.value_and_gradient(chain.start + chain.root @ z)
                return value, chain.root.T @ gradient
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
    # A blocking call would answer Ctrl-C with a partial trace, as if all were well.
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
                trace = sampler.wait(timeout=_POLL_SECONDS)
                break
            watch(finished[0])
    except BaseException as interruption:
        errors.append(interruption)
        sampler.cancel()
    if errors:
        raise errors[0]
    watch(chain.tune + chain.draws)
    stats = {
        ours: trace["sample_stats"][theirs].to_numpy() for theirs, ours in _STATISTIC_NAMES.items()
    }
    return stats | {"point": trace["posterior"]["point"].to_numpy()}
