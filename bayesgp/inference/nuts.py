"""NUTS, by nutpie, in coordinates where the posterior is roughly round."""

from contextlib import suppress
from typing import Any

import numpy as np

from bayesgp.common import Array
from bayesgp.inference.density import Density
from bayesgp.inference.result import Draws
from bayesgp.workers import Workers

_TUNE = 500
_SMALL_PROBLEM_BATCH = 8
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
    """Each chain begins at one of `starts`; root rootᵀ is a guess at the covariance."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    centre, (chains, draws) = starts[0], shape
    whitened_starts = np.linalg.solve(root, (starts - centre).T).T

    def log_density(z: Array) -> tuple[float, Array]:
        workers.checkpoint()
        value, slope = density.value_and_gradient(centre + root @ z)
        return value, root.T @ slope

    target = from_pyfunc(
        density.size,
        make_logp_fn=lambda: log_density,
        make_expand_fn=lambda *seeds: lambda z: {"point": centre + root @ z},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(density.size,)],
        expanded_names=["point"],
        make_initial_point_fn=lambda seed: whitened_starts[seed % len(starts)].copy(),
    )
    tune = _TUNE if tune is None else tune
    report = workers.stage("Sampling (NUTS)", chains * (tune + draws))

    def show(progress: list[Any]) -> None:
        report(completed=sum(chain.finished_draws for chain in progress))

    # Blocking, nutpie would answer Ctrl-C with a partial trace, as if all were well.
    sampler = nutpie.sample(
        target,
        draws=draws,
        tune=max(tune, 1),
        chains=chains,
        # On a small problem, threads would only fight over the GIL.
        cores=min(workers.cores, chains) if density.batch <= _SMALL_PROBLEM_BATCH else 1,
        seed=int(rng.integers(2**63)),
        target_accept=target_accept or _TARGET_ACCEPT,
        save_warmup=False,
        progress_bar=False,
        progress_callback=show,
        blocking=False,
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        workers.stop()
        with suppress(RuntimeError):  # the chains report that the checkpoint stopped them
            sampler.cancel()
        raise
    report(completed=chains * (tune + draws))
    stats = {ours: trace["sample_stats"][theirs].to_numpy() for theirs, ours in _STATS.items()}
    return Draws(trace["posterior"]["point"].to_numpy(), "nuts", stats)
