"""Whether a new group would spread as the model says, along each of its inputs.

Leaving single rows out hardly tests that, since each row's own group stays to predict it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import Test
from bayesgp.likelihoods.additive import Noise
from bayesgp.prediction.left_out import Groups, precision_rows
from bayesgp.solvers.gaussian_draws import correlated_noise
from bayesgp.trace.posterior import Posterior

_LEAST_GROUPS, _MOST_ROWS, _MOST_INPUTS, _REPLICATES = 8, 1_000, 5, 999
#: An input is cut at these quantiles. Its ends get short stretches, since fans close there.
_CUTS = (0, 0.08, 0.3, 0.7, 0.92, 1)


class _Stretch(NamedTuple):
    """The left-out errors' size somewhere, in their sds: the data's, then each replicate's."""

    grouping: str
    where: str
    column: str | None
    spreads: Array


def new_groups(posterior: Posterior, seed: Seed) -> Finding | None:
    """The finding, for a model with Gaussian noise and random effects of enough groups."""
    from scipy.stats import zmap

    is_gaussian = isinstance(posterior.structure.observation_model, Noise)
    if not is_gaussian or any(variable.is_per_row for variable in posterior.parameters.variables):
        return None
    groupings = dict.fromkeys(tuple(sorted(on)) for on in posterior.process.random_terms.values())
    rng = generator(seed)
    if not (stretches := [each for on in groupings for each in _stretches(posterior, on, rng)]):
        return None
    logs = np.log([each.spreads for each in stretches])
    scores = np.abs(zmap(logs, logs[:, 1:], axis=1))
    worst = stretches[(test := Test.of(*scores[:, None])).worst]
    evidence = (
        f"With each {worst.grouping} left out in turn, its errors are {worst.spreads[0]:.2g} times "
        f"as large as predicted{worst.where}"
    )
    remedy = "The groups' spread is wrong for a new one: give each its own curve or slopes."
    if worst.column:
        remedy = (
            f"The groups' spread changes along {worst.column!r} in a way that the model's cannot. "
            "Give each group bg.Slopes, which a formula writes as (x | group), with more powers if "
            "it has them; or use bg.VaryingNoise."
        )
    return test.finding(evidence, remedy)


def _stretches(
    posterior: Posterior, on: tuple[int, ...], rng: np.random.Generator
) -> Iterator[_Stretch]:
    data, members = posterior.data, Groups.of_columns(posterior, on).members
    members = [members[k] for k in np.random.default_rng(0).permutation(len(members))]
    members = members[: np.searchsorted(np.cumsum(list(map(len, members))), _MOST_ROWS, "right")]
    if len(members) < _LEAST_GROUPS:
        return
    (errors, covariance), X = _left_out(posterior, members, rng), data.X[np.concatenate(members)]
    z, sizes = errors / np.sqrt(covariance.diagonal()), list(map(len, members))
    is_member = np.repeat(np.eye(len(members)), sizes, axis=1)
    name, levels = listing(data.schema.names_at(on)), posterior.process.level_columns
    yield _Stretch(name, "", None, np.sqrt(np.mean(z**2, axis=1)))
    measured = [k for k in np.flatnonzero(np.ptp(X, axis=0)) if k not in levels]
    for k in measured[:_MOST_INPUTS]:
        column = data.schema.columns[k]
        # Slopes of their own may hardly widen the groups' spread, but they tilt each one's errors.
        tilts = is_member * (X[:, k] - (is_member @ X[:, k] / sizes)[:, None])
        if (tilts := tilts[np.abs(tilts).max(axis=1) > 1e-9 * np.ptp(X[:, k])]).size:
            slopes = errors @ tilts.T / np.sqrt(np.sum(tilts @ covariance * tilts, axis=1))
            where = f" in their slope along {column.name!r}"
            yield _Stretch(name, where, column.name, np.sqrt(np.mean(slopes**2, axis=1)))
        edges = np.unique(np.quantile(X[:, k], _CUTS[1:-1], method="lower"))
        for part in np.unique(parts := np.searchsorted(edges, X[:, k])):
            ends = dict.fromkeys(map(column.show, np.quantile(X[parts == part, k], [0, 1])))
            where = f" where {column.name!r} is {' to '.join(ends)}"
            spreads = np.sqrt(np.mean(z[:, parts == part] ** 2, axis=1))
            yield _Stretch(name, where, column.name, spreads)


def _left_out(
    posterior: Posterior, members: list[Array], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each row's error given the other groups, as (data set, row); and their covariance in groups.

    The errors are linear in α = C⁻¹(y − m), whose covariance under the model is C⁻¹.
    """
    conditional = posterior.marginal.ready().condition(posterior.typical[None])
    rows = np.concatenate(members)
    precision = np.array([each[rows] for each in precision_rows(conditional, rows)])
    observed = conditional.precision_times(conditional.batch.residuals.reshape(1, -1))[:, rows]
    replicates = correlated_noise(precision, _REPLICATES, rng, np.sqrt(precision.diagonal()))
    places = np.split(np.arange(len(rows)), np.cumsum(list(map(len, members)))[:-1])
    covariance = block_diag(*(np.linalg.inv(precision[np.ix_(own, own)]) for own in places))
    return np.vstack([observed, replicates]) @ covariance, covariance
