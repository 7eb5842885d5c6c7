"""Hamiltonian Monte Carlo whose paths follow a guide: a surrogate, or the density itself.

A path on a surrogate takes no exact gradient, and one value of the density (Rasmussen 2003).

Each chain is made of short ones that run side by side, and are then laid end to end. They all
start from one point, so that R-hat shows whether they have forgotten it (Margossian et al. 2024).
"""

import math
from functools import partial

import numpy as np

from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.inference.density import Density
from bayesgp.inference.hamiltonian import FIRST_STEP, Frame, State, transition, tuned
from bayesgp.inference.result import Diagnostics, Draws
from bayesgp.inference.strategy import Options
from bayesgp.runtime.workers import Workers

#: A short chain makes about this many draws, if a surrogate guides it and if not.
_SHORT_DRAWS, _UNGUIDED_DRAWS = 64, 250
#: Warm-up has so many rounds, which each measure the spread for the next, and then half a round.
_ROUNDS = 4
#: A round takes this share of a chain's tuning steps, since its short chains each take them.
_ROUND_SHARE = 1 / 18
#: Chains that have not mixed go on, until they take up to this many transitions for a draw.
_MOST_THINNING = 8


def guided_chains(
    density: Density,
    guide: Density,
    starts: Array,
    root: Array,
    options: Options,
    rng: np.random.Generator,
    workers: Workers,
) -> Draws:
    """Sample `density` from the rows of `starts`. root rootᵀ is a guess at its covariance."""
    is_exact, size = guide.is_exact, density.size
    each = math.ceil(options.draws / (_UNGUIDED_DRAWS if is_exact else _SHORT_DRAWS))
    points = np.repeat(np.resize(starts, (options.chains, size)), each, axis=0)
    frame, step = Frame(starts.mean(axis=0), root), FIRST_STEP
    slopes = partial(guide.gradients, workers=workers if is_exact else None)

    def run(target: Density, transitions: int, is_tuning: bool) -> Array:
        """Move the `points` on. Return each transition's points, log densities and acceptance."""
        nonlocal points, step
        report = workers.stage("Adapting" if is_tuning else "Sampling", transitions)

        def judged(state: State) -> State:
            if target is guide:
                return state
            _, heights = target.evaluate(np.nan_to_num(frame.points(state.z)), workers)
            return state._replace(log_weight=(heights + np.vecdot(state.z, state.z) / 2)[:, None])

        at, record = partial(frame.state, slopes), []
        state = judged(at(frame.z(points)))
        for done in range(1, transitions + 1):
            with np.errstate(all="ignore"):
                state, acceptance = transition(at, state, step, rng, judged)
            points, step = frame.points(state.z), tuned(step, acceptance) if is_tuning else step
            record.append(np.column_stack([points, state.log_density(np.zeros(1)), acceptance]))
            report(completed=done)
        return np.stack(record, axis=1)

    tuning_steps = (options if is_exact else Options()).tuning_steps("hmc")
    each_round = max(round(_ROUND_SHARE * tuning_steps), 2)
    for _ in range(_ROUNDS):
        seen = run(guide, each_round, True)[:, each_round // 3 :, :size]
        frame = frame.fitted_to(np.concatenate(seen))
    run(guide, each_round // 2, True)
    if density is not guide:  # the surrogate's draws are only close to exact ones
        run(density, each_round // 3, False)
    length, thin, steps = math.ceil(options.draws / each), 1.0, np.empty((len(points), 0, size + 2))
    while True:
        steps = np.hstack([steps, run(density, math.ceil(thin * length) - steps.shape[1], False)])
        record = steps[:, evenly_spaced(steps.shape[1], length)]
        record = record.reshape(options.chains, -1, size + 2)[:, : options.draws]
        stats = {"lp": record[..., size], "acceptance_rate": record[..., size + 1]}
        spent = Diagnostics(math.ceil(thin), steps[..., 0].size)
        values = density.constrain(np.concatenate(kept := record[..., :size])).reshape(kept.shape)
        factor = (draws := Draws(kept, "hmc", stats, spent, values)).shortfall()
        # R-hat overstates what a short run lacks, so only a far greater need ends the attempt.
        if factor <= 1 or thin == _MOST_THINNING or factor * thin > 3 * _MOST_THINNING:
            return draws
        thin = min(thin * np.clip(factor, 1.3, 3), _MOST_THINNING)
