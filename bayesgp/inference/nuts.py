"""NUTS, by nutpie, in coordinates where the posterior is roughly round."""

from typing import Any

import numpy as np

from bayesgp.common import Array
from bayesgp.inference.density import Density
from bayesgp.inference.result import Draws
from bayesgp.workers import Workers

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

    errors: list[BaseException] = []

    def log_density(z: Array) -> tuple[float, Array]:
        # An exception would make nutpie panic. A steep, cheap density lets its chains end instead.
        try:
            if not errors:
                value, slope = density.value_and_gradient(centre + root @ z)
                return value, root.T @ slope
        except Exception as error:
            errors.append(error)
        return -1e6 * float(z @ z), -2e6 * z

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
        cores=min(workers.cores, chains) if density.is_costly else 1,
        seed=int(rng.integers(2**63)),
        target_accept=target_accept or _TARGET_ACCEPT,
        save_warmup=False,
        progress_bar=False,
        progress_callback=show,
        blocking=False,
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt as interruption:
        errors.append(interruption)
        sampler.cancel()
    if errors:
        raise errors[0]
    report(completed=chains * (tune + draws))
    stats = {ours: trace["sample_stats"][theirs].to_numpy() for theirs, ours in _STATS.items()}
    return Draws(trace["posterior"]["point"].to_numpy(), "nuts", stats)
