"""A model's evidence, log p(y), with its hyperparameters integrated out by Laplace's method."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.inference.optimiser import gaussian_at, maxima, precision_along
from bayesgp.model.base import Model, contents_of
from bayesgp.planning.locations import LocationSearch
from bayesgp.pymc_bridge.log_density import log_posterior
from bayesgp.runtime.workers import Workers

#: Enough draws to place each prior's centre and width roughly.
_PRIOR_DRAWS = 200
#: A new change is tried at these quantiles of its prior, and as a jump.
_LOCATION_SHARES = np.linspace(0.005, 0.995, 60)
#: The optimiser moves a change by steps of this size.
_LOCATION_STEP = 0.1


class Evidence(NamedTuple):
    """log p(y), and the mode: each name's offset from its prior's centre, and θ itself."""

    log_value: float
    offsets: Mapping[str, float]
    theta: Array


def evidence_of(model: Model, near: Mapping[str, float], workers: Workers) -> Evidence:
    """Climb to one mode, from the offsets `near` of a similar model. The solver must be exact."""
    problem = contents_of(model).problem
    vector, marginal = problem.declarations.vector, problem.unplanned
    if not vector.size:
        return Evidence(marginal.log_density(np.empty((1, 0))).item(), {}, np.empty(0))
    density = log_posterior(problem.declarations, marginal)
    points = density.unconstrain(density.draw_prior(_PRIOR_DRAWS, np.random.default_rng(0)))
    centre, scales = np.median(points, axis=0), np.minimum(points.std(axis=0), 1)
    start = centre.copy()
    # Each model's centre has an error of its own, which would move a sharp change off its gap.
    centre[[change.place for change in problem.process.free_changes]] = 0
    for k, name in enumerate(vector.entry_names):
        start[k] = centre[k] + near[name] if name in near else start[k]
    for change in problem.process.free_changes:
        scales[change.place] = _LOCATION_STEP
        if vector.entry_names[change.place] not in near:  # no gradient leads to a distant change
            locations = LocationSearch(change, problem.declarations, marginal)
            [theta] = density.constrain(start[None])
            gradual = np.tile(theta, (len(_LOCATION_SHARES), 1))
            gradual[:, change.place] = locations.quantiles(_LOCATION_SHARES)
            trials = density.unconstrain(np.vstack([gradual, *locations.likeliest_jump(theta)]))
            start = trials[density.evaluate(trials, workers)[1].argmax()]
    [(height, point)] = maxima(density, [(start, scales)], workers)
    if height == -np.inf:
        return Evidence(height, {}, *density.constrain(start[None]))
    precision = precision_along(density, point, np.diag(scales)) / np.outer(scales, scales)
    mode = gaussian_at(density, point, precision)
    offsets = dict(zip(vector.entry_names, mode.point - centre, strict=True))
    log_value = mode.log_mass + vector.size / 2 * np.log(2 * np.pi)
    return Evidence(log_value, offsets, *density.constrain(mode.point[None]))
