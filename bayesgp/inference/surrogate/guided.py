"""Hamiltonian Monte Carlo whose paths follow a surrogate's gradient (Rasmussen 2003).

A path takes no exact gradient, and one value of the density, which may be the surrogate itself.

Each chain is made of short ones that run side by side, and are then laid end to end. They all
start from one point, so that R-hat shows whether they have forgotten it (Margossian et al. 2024).
"""

from itertools import count

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.density import Density
from bayesgp.inference.hamiltonian import FIRST_STEP, State, transition, tuned
from bayesgp.inference.result import Diagnostics, Draws, shortfall
from bayesgp.inference.strategy import Options
from bayesgp.inference.surrogate.density import Surrogate
from bayesgp.runtime.workers import Workers

#: A short chain makes about this many draws.
_SHORT_DRAWS = 64
#: Warm-up has so many rounds of so many transitions. Each round measures the spread for the next.
_ROUNDS, _ROUND_LENGTH = 4, 25
#: Chains that have not mixed are run again with twice the transitions for a draw, up to this many.
_MOST_THINNING = 8
#: If fewer paths than this are accepted, the surrogate is no guide.
_LEAST_ACCEPTANCE = 0.15


def guided_chains(
    density: Density,
    guide: Surrogate,
    starts: Array,
    root: Array,
    options: Options,
    rng: np.random.Generator,
    workers: Workers,
) -> Draws:
    """Sample `density` from the rows of `starts`. root rootᵀ is a guess at its covariance."""
    each, size = -(-options.draws // _SHORT_DRAWS), density.size
    points = np.repeat(np.resize(starts, (options.chains, size)), each, axis=0)
    centre, step = starts.mean(axis=0), FIRST_STEP

    def run(target: Density, transitions: int, is_tuning: bool) -> Array:
        """Move the `points` on. Return each transition's points, log densities and acceptance."""
        nonlocal points, step
        report = workers.stage("Adapting" if is_tuning else "Sampling", transitions)

        def at(z: Array) -> State:
            heights, gradients = guide.gradients(
                centre + z @ root.T, workers if guide.is_costly else None
            )
            return State(z, (heights + np.vecdot(z, z) / 2)[:, None], gradients @ root + z)

        def judged(state: State) -> State:
            if target is guide:
                return state
            _, heights = target.evaluate(np.nan_to_num(centre + state.z @ root.T), workers)
            return state._replace(log_weight=(heights + np.vecdot(state.z, state.z) / 2)[:, None])

        state, record = judged(at(np.linalg.solve(root, (points - centre).T).T)), []
        for done in range(1, transitions + 1):
            with np.errstate(all="ignore"):
                state, acceptance = transition(at, state, step, rng, judged)
            points, step = centre + state.z @ root.T, tuned(step, acceptance) if is_tuning else step
            record.append(np.column_stack([points, state.log_density(np.zeros(1)), acceptance]))
            report(completed=done)
        return np.stack(record, axis=1)

    for _ in range(_ROUNDS):
        seen = np.concatenate(run(guide, _ROUND_LENGTH, True)[:, _ROUND_LENGTH // 3 :, :size])
        trust = len(seen) / (len(seen) + 4 * size)
        spread = trust * np.cov(seen.T).reshape(size, size) + (1 - trust) * root @ root.T
        centre, root = seen.mean(axis=0), np.linalg.cholesky(spread)
    run(guide, _ROUND_LENGTH // 2, True)
    # The surrogate's draws are only close to exact ones.
    warm_up, length = 0 if density is guide else _ROUND_LENGTH // 3, -(-options.draws // each)
    evaluations = 0
    for thin in (2**doubling for doubling in count()):
        record = run(density, warm_up + thin * length, False)[:, warm_up + thin - 1 :: thin]
        record = record.reshape(options.chains, -1, size + 2)[:, : options.draws]
        evaluations += len(points) * (warm_up + thin * length)
        is_hopeless = thin == _MOST_THINNING or record[..., -1].mean() < _LEAST_ACCEPTANCE
        if is_hopeless or shortfall(record[..., :size]) <= 1:
            break
    stats = {"lp": record[..., size], "acceptance_rate": record[..., size + 1]}
    return Draws(record[..., :size], "hmc", stats, Diagnostics(thin, evaluations))
