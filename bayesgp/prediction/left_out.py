"""Each group of rows as the other groups predict it, in closed form given θ (R&W 5.4.2)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.base.arrays import Array, blocks, combinations_in
from bayesgp.base.errors import listing
from bayesgp.inference.budget import Budget
from bayesgp.solvers.base import Conditional
from bayesgp.trace.distinct import for_each_distinct
from bayesgp.trace.posterior import Posterior

#: Each row takes a solve, so the time grows at least as the square of the rows.
_MOST_ROWS = 20_000
_HELD_ENTRIES = 2**22
#: The draws of θ number this share of the budget's evaluations, within these limits.
_SHARE, _LEAST_DRAWS, _MOST_DRAWS = 0.2, 100, 1_000


class Groups(NamedTuple):
    """The labels of some groups, and the positions of each one's training rows."""

    labels: pd.Index
    members: list[Array]

    @classmethod
    def of_columns(cls, posterior: Posterior, columns: Sequence[int]) -> "Groups":
        """A group for each combination of values in these inputs."""
        X, schema = posterior.data.X, posterior.data.schema
        codes = combinations_in(X, columns)
        members = list(pd.Series(codes).groupby(codes).indices.values())
        labels = [
            ", ".join(schema.columns[k].show(X[rows[0], k]) for k in columns) for rows in members
        ]
        return cls(pd.Index(labels), members)

    @classmethod
    def of(cls, posterior: Posterior, given: Any) -> "Groups":
        """From the user's argument: columns of the inputs, or a label for each row."""
        data = posterior.data
        names = [given] if isinstance(given, str) else given
        is_short_list = isinstance(names, list) and 0 < len(names) < len(data.y)
        if is_short_list and all(isinstance(name, str) for name in names):
            if unknown := [name for name in names if name not in data.schema.names]:
                raise ValueError(
                    f"the fit has only the inputs {listing(data.schema.names)}: give the labels "
                    f"themselves, as in groups=data[{unknown[0]!r}]"
                )
            found = cls.of_columns(posterior, data.schema.positions(names, text=True))
        else:
            labels = _labels_of_rows(given, data.labels)
            members = labels.groupby(labels, observed=True).indices
            found = cls(pd.Index(list(map(str, members))), list(members.values()))
        if len(found.members) < 2:
            raise ValueError("leaving a group out needs two groups or more")
        return found


def _labels_of_rows(given: Any, rows: pd.Index) -> pd.Series:
    """A pandas Series is matched by its index, so it may hold rows that the fit left out."""
    if isinstance(given, pd.Series) and given.index.is_unique and rows.isin(given.index).all():
        given = given.loc[rows]
    if np.ndim(given) != 1 or len(given) != len(rows):
        raise ValueError(
            f"groups takes a column's name, or a label for each of the {len(rows):,} rows fitted"
        )
    if (labels := pd.Series(list(given))).isna().any():
        raise ValueError(f"groups is missing in rows {listing(rows[labels.isna()])}")
    return labels


def precision_rows(conditional: Conditional, rows: Array) -> Iterator[Array]:
    """These rows of C⁻¹, one at a time, where C is the covariance of the values, at one θ."""
    count = conditional.batch.residuals.shape[-1]
    for block in blocks(len(rows), _HELD_ENTRIES // count):
        yield from conditional.precision_times(1.0 * (rows[block, None] == np.arange(count)))


class LeftOut(NamedTuple):
    """For each of some draws of θ: f at each row given the other groups, and each group's score."""

    thetas: Array
    means: Array
    variances: Array
    log_densities: Array

    @classmethod
    def of(cls, posterior: Posterior, groups: Groups, most_draws: int = _MOST_DRAWS) -> "LeftOut":
        """Work them out, at as many draws as the budget allows."""
        marginal, rows = posterior.marginal, len(posterior.data.y)
        if any(variable.is_per_row for variable in posterior.parameters.variables):
            raise ValueError("under StudentTNoise only single rows can be left out, and no groups")
        if rows > _MOST_ROWS:
            raise ValueError(f"groups can be left out of at most {_MOST_ROWS:,} rows, not {rows:,}")
        count = max(Budget(marginal.ready().solver.seconds).share(_SHARE, most_draws), _LEAST_DRAWS)
        thetas = posterior.spaced(min(count, len(posterior.thetas)) if posterior.varies else 1)
        means, variances = np.empty((2, len(thetas), rows))
        scores = np.empty((len(thetas), len(groups.members)))

        def store(conditional: Conditional, covered: Array, member: Array) -> None:
            found = _given_theta(posterior, conditional, groups)
            means[covered], variances[covered], scores[covered] = found

        with posterior.workers() as workers:
            list(for_each_distinct(marginal.condition, 1, thetas, store, workers))
        return cls(thetas, means, variances, scores)


def _given_theta(
    posterior: Posterior, conditional: Conditional, groups: Groups
) -> tuple[Array, Array, Array]:
    """A group's score is the sum of its rows' own, plus what the sites' dependence changes.

    That is exact under Gaussian noise, and it is EP's estimate under a likelihood.
    """
    batch, data = conditional.batch, posterior.data
    values, noise = batch.sites.values.ravel()[: len(data.y)], batch.variances[0, : len(data.y)]
    alpha = conditional.precision_times(batch.residuals.reshape(1, -1))[0, : len(data.y)]
    errors, variances, diagonal = np.empty((3, len(alpha)))
    rows, dependence = precision_rows(conditional, np.concatenate(groups.members)), []
    for own in groups.members:
        precision = np.array([next(rows)[own] for _ in own])
        scales = np.sqrt(diagonal_of := precision.diagonal())
        correlation = precision / np.outer(scales, scales)
        inverse, z = np.linalg.inv(correlation), alpha[own] / scales
        errors[own], variances[own] = inverse @ z / scales, inverse.diagonal() / diagonal_of
        diagonal[own] = diagonal_of
        dependence.append((np.linalg.slogdet(correlation)[1] + z @ z - z @ inverse @ z) / 2)
    alone = np.array([[values - alpha / diagonal], [np.maximum(1 / diagonal - noise, 0)]])
    [terms] = posterior.marginal.predictive(batch.thetas, data, *alone).log_density(data.y)
    scores = np.array([terms[own].sum() for own in groups.members]) + dependence
    return values - errors, np.maximum(variances - noise, 0), scores
