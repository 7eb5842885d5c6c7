"""Whether f shifts suddenly, or changes more quickly in one part of an input's range than another.

A stationary GP takes either in its stride, by shortening its lengthscale. Its residuals then look
right, though it predicts less well than it could. So this asks what each would add, and ranks the
answer among those for data sets that the model made. It is advice, and never fails a fit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.checks.findings import Finding
from bayesgp.checks.residuals import Test
from bayesgp.kernels.evaluate import FEW_ROWS, cross_covariance
from bayesgp.kernels.mapped import Stretched
from bayesgp.solvers.sites import floored
from bayesgp.trace.posterior import Posterior

_LEAST_ROWS, _MOST_INPUTS, _REPLICATES = 20, 3, 999
#: How often each of the two is suggested for a right model, over all its inputs.
_LEVEL = 0.01
#: A shift may be tried at this many places, with at least this many rows on each side.
_PLACES, _SIDE = 200, 3
#: Beside a shift, less may be left for the kernel to do. These are the shares of it that are tried.
_KERNEL_SHARES = np.append(10.0 ** -np.arange(0, 3, 0.5), 0)
#: A stretch is tried as this many cosines along the input, by a step of this share of its range.
_COSINES, _STEP = 4, 1e-6


class _Whitened(NamedTuple):
    """Coordinates in which the sites are independent, free of the mean, and have unit noise."""

    #: Takes a vector over the rows to those coordinates.
    matrix: Array
    #: The kernel's variance along each.
    variances: Array
    #: The data, and then the replicates, with shape (data sets, coordinates).
    values: Array
    #: The kernel between the rows, before the change of coordinates.
    covariance: Array


def stationarity(posterior: Posterior, seed: Seed) -> Finding | None:
    """A note that suggests a change point or a warp, if the data ask for one."""
    process, count = posterior.process, len(posterior.data.y)
    columns = sorted(process.measured_columns.difference(*process.places))
    if count < _LEAST_ROWS or not 0 < len(columns) <= _MOST_INPUTS:
        return None
    rows = np.sort(np.random.default_rng(0).permutation(count)[:FEW_ROWS])
    X, theta = posterior.data.X[rows], posterior.typical
    if (whitened := _whiten(posterior, theta, rows, generator(seed))) is None:
        return None
    found = [
        *_shifts(posterior, X, whitened, columns),
        *_stretches(posterior, theta, X, whitened, columns),
    ]
    if not (notes := [note for note in found if note.p_value * len(columns) < _LEVEL]):
        return None
    evidence = " ".join(f"{note.evidence} (p = {note.p_value:.1g})." for note in notes)
    remedy = ", or ".join(dict.fromkeys(note.remedy for note in notes))
    return Finding("note", evidence, f"Try {remedy}; bg.compare will say whether that helps.")


class _Note(NamedTuple):
    p_value: float
    evidence: str
    remedy: str


def _whiten(
    posterior: Posterior, theta: Array, rows: Array, rng: np.random.Generator
) -> _Whitened | None:
    marginal, thetas, X = posterior.marginal.ready(), theta[None], posterior.data.X[rows]
    sites, f, count = marginal.sites(thetas), marginal.solver.f, len(posterior.data.y)
    variances = floored(sites.variances[..., :count], marginal.floor(thetas))
    noise = np.broadcast_to(variances, (1, count))[0, rows]
    values = np.ravel(sites.values)[rows] - f.offset(thetas, X)[0]
    weights, design = noise**-0.5, f.design(X)
    # Contrasts that the mean's features cannot reach, as in restricted maximum likelihood.
    contrasts = np.linalg.qr(weights[:, None] * design, "complete").Q[:, design.shape[1] :].T
    [K] = cross_covariance(f.with_f, thetas, X, X)
    contrasts = contrasts * weights
    if len(contrasts) < _LEAST_ROWS // 2 or not np.isfinite(K).all():
        return None
    variances, axes = eigh(contrasts @ K @ contrasts.T)
    matrix, variances = axes.T @ contrasts, np.maximum(variances, 0)
    replicates = np.sqrt(1 + variances) * rng.standard_normal((_REPLICATES, len(variances)))
    return _Whitened(matrix, variances, np.vstack([matrix @ values, replicates]), K)


def _shifts(
    posterior: Posterior, X: Array, whitened: _Whitened, columns: list[int]
) -> Iterator[_Note]:
    """A likelihood ratio for a step anywhere, where both sides may rescale the kernel and noise."""
    process, (matrix, variances, values, _) = posterior.process, whitened
    steps_so_far = (leaf for leaf in process.leaves if leaf.setting_for("location") is not None)
    changing = {k for leaf in steps_so_far for k in leaf.columns}
    for k in (k for k in columns if k not in changing):
        places = np.unique(np.sort(X[:, k])[_SIDE : 1 - _SIDE])
        if not (places := places[places > X[:, k].min()]).size:
            continue
        places = places[evenly_spaced(len(places), min(len(places), _PLACES))]
        steps = (X[:, k] >= places[:, None]) * process.outputs.sizes_at(X) @ matrix.T
        without, with_step, best = [], [], []
        for total in 1 + np.outer(_KERNEL_SHARES, variances):
            squares, lengths = values**2 @ (1 / total), steps**2 @ (1 / total)
            explained = (values / total @ steps.T) ** 2 / np.maximum(lengths, 1e-12 * lengths.max())
            left = np.maximum(squares - explained.max(axis=1), 1e-12 * squares)
            without.append(len(total) * np.log(squares) + np.log(total).sum())
            with_step.append(len(total) * np.log(left) + np.log(total).sum())
            best.append(places[explained[0].argmax()])
        gains = np.min(without, axis=0) - np.min(with_step, axis=0)
        column, place = process.schema.columns[k], best[np.argmin(with_step, axis=0)[0]]
        where = column.show(place if column.is_time else float(f"{place:.6g}"))
        on = f", on={column.name!r}" if len(process.schema.columns) > 1 else ""
        yield _Note(
            Test.of(gains[None]).p_value,
            f"The level seems to shift where {column.name!r} reaches {where}",
            f"adding bg.ChangePoint(bg.Constant(), bg.Constant(){on}) to the kernel",
        )


def _stretches(
    posterior: Posterior, theta: Array, X: Array, whitened: _Whitened, columns: list[int]
) -> Iterator[_Note]:
    """A score test: the slopes of the log likelihood, as the input is stretched along cosines."""
    process, (matrix, variances, values, K) = posterior.process, whitened
    leaves, kernel = process.leaves, posterior.marginal.solver.f.with_f
    scaled = {k for leaf in leaves if leaf.setting_for("lengthscale") for k in leaf.columns}
    done = {k for leaf in leaves if isinstance(leaf.formula, Stretched) for k in leaf.columns}
    done |= {k for k, _ in process.periods(theta[None])}  # a cycle's timing must not be bent
    alphas = values / (1 + variances) @ matrix
    for k in (k for k in columns if k in scaled - done and len(np.unique(X[:, k])) > 2 * _COSINES):
        extent, orders = np.ptp(X[:, k]), np.pi * np.arange(1, _COSINES + 1)
        u, scores = (X[:, k] - X[:, k].min()) / extent, []
        for order in orders:
            moved = X.copy()
            moved[:, k] += _STEP * extent * np.sin(order * u) / order
            change = cross_covariance(kernel, theta[None], moved, moved)[0] - K
            scores.append(np.vecdot(alphas @ change, alphas))
        centred = np.array(scores) - np.mean(scores, axis=1, keepdims=True)
        if not np.isfinite(centred).all():
            continue
        steps = np.linalg.pinv(np.cov(centred)) @ centred
        grid = np.linspace(0, 1, 5)
        quickest = grid[(steps[:, 0] @ np.cos(np.outer(orders, grid))).argmax()]
        where = {0: "low end", 1: "high end"}.get(quickest, "middle")
        yield _Note(
            Test.of((centred * steps).sum(axis=0)[None]).p_value,
            f"f changes most quickly towards the {where} of {process.schema.names[k]!r}",
            "the kernel's .warped()",
        )
