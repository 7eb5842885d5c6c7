"""Leave-one-out cross-validation, by ArviZ, for every kind of trace."""

import copy
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, plural, warn
from bayesgp.inference.result import MOST_PARETO_K
from bayesgp.prediction.left_out import Groups, LeftOut
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.groups import group, hyperparameter_group, pointwise_rows
from bayesgp.trace.labels import SAMPLE_DIMS
from bayesgp.trace.posterior import Posterior

#: Pareto k is a shape, not a size: with many rows, weights that are all but equal can show any k.
HARMLESS_WEIGHT = 5.0


class TooFewDraws(ValueError):
    """The draws are too few, or too often the same, to be reweighted."""


@standard_settings
def loo(idata: xr.DataTree, *, groups: Any = None) -> Any:
    """The expected log predictive density of a new row, as ArviZ's `ELPDData`.

    Given θ, each row's leave-one-out density is exact (R&W 5.4.2); Pareto-smoothed importance
    sampling then takes that row out of θ's posterior too. A MAP fit has no such posterior, so its
    score is optimistic, and comes with a warning.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace from `fit` or `load`.
    groups : column name, a list of them, or a label for each row, optional
        Leave out a whole site, subject or block at a time, to score a new one. Each then has one
        term, its rows' joint density. A warning names those whose weights are too uneven to trust.

    Examples
    --------
    >>> bg.loo(idata).elpd_i.shape
    (20,)
    """
    posterior = Posterior.of(idata)
    return _warned_score(posterior, _groups_in([posterior], groups), "the score")


@standard_settings
def compare(traces: Mapping[str, xr.DataTree], *, groups: Any = None) -> pd.DataFrame:
    """Rank models of the same y by their leave-one-out density, with `az.compare`.

    The models may use different inputs, but either all or none must treat y as a count, and all
    must have the same censored rows. A difference within about twice its standard error `dse`
    does not tell them apart. `groups` is as for `loo`, and may name a column of just one model.

    Examples
    --------
    >>> line = bg.fit(bg.LinearModel(x, y), random_seed=1, progressbar=False)
    >>> bg.compare({"line": line, "curve": idata}).index.tolist()
    ['curve', 'line']
    """
    import arviz_stats

    if not isinstance(traces, Mapping) or len(traces) < 2:
        raise ValueError("compare takes a dictionary of two or more traces, by name")
    posteriors = {name: Posterior.of(idata) for name, idata in traces.items()}
    (first, data), *others = ((name, posterior.data) for name, posterior in posteriors.items())
    for name, other in others:
        _refuse_mass_against_density({key: posteriors[key] for key in (first, name)})
        if len(other.y) != len(data.y):
            difference = f"they have {len(data.y):,} and {len(other.y):,} rows"
        elif (differs := ~np.isclose(other.y, data.y, rtol=1e-14, atol=0)).any():
            difference = f"y differs in rows {listing(data.labels[differs], 3)}"
        else:
            continue
        raise ValueError(
            f"{first!r} and {name!r} were fitted to different data: {difference}. Scores compare "
            'only on the same rows, in the same order and units; for log y, use transform="log"'
        )
    _refuse_peak_against_draws(posteriors)
    shared = _groups_in(list(posteriors.values()), groups)
    scores = {
        name: _warned_score(each, shared, f"the score of {name!r}")
        for name, each in posteriors.items()
    }
    # ArviZ's stacking takes exp of each term, which can underflow. Weights and differences stay the
    # same if each row's terms are shifted alike, and the totals are read from other fields.
    highest = np.max([result.elpd_i.to_numpy() for result in scores.values()], axis=0)
    shifted = {name: copy.copy(result) for name, result in scores.items()}
    for result in shifted.values():
        result.elpd_i = xr.DataArray(result.elpd_i.to_numpy() - highest, dims="row")
    return arviz_stats.compare(shifted, round_to="none")


def _groups_in(posteriors: list[Posterior], given: Any) -> Groups | None:
    """The groups that the user gave, as the first fit that has their columns knows them."""
    if given is None:
        return None
    for posterior in posteriors[:-1]:
        with suppress(ValueError):
            return Groups.of(posterior, given)
    return Groups.of(posteriors[-1], given)


def _refuse_peak_against_draws(posteriors: dict[str, Posterior]) -> None:
    """Draws are reweighted so as to leave each row out. A single θ cannot be, and is flattered."""
    by_kind = {each.varies: name for name, each in posteriors.items() if each.parameters.size}
    if len(by_kind) > 1:
        raise ValueError(
            f"{by_kind[False]!r} has one setting of its hyperparameters, which has seen every row "
            f'and flatters it beside {by_kind[True]!r}: fit them all with method="mcmc"'
        )


def _refuse_mass_against_density(pair: dict[str, Posterior]) -> None:
    """A density changes with y's unit and a probability does not, so neither can beat the other."""
    (first, one), (second, other) = pair.items()
    ours, theirs = (each.structure.observation_model for each in (one, other))
    if ours.is_discrete != theirs.is_discrete:
        counted, measured = (first, second) if ours.is_discrete else (second, first)
        raise ValueError(
            f"{counted!r} gives each y a probability, and {measured!r} a density, and those cannot "
            "be ranked: compare likelihoods of one kind, and use bg.check to choose the kind"
        )
    if len(one.data.y) != len(other.data.y):
        return
    if (ours.has_mass_at(one.data.y) != theirs.has_mass_at(one.data.y)).any():
        raise ValueError(
            f"of {first!r} and {second!r}, one gives a y of 0 a probability and the other a "
            "density, and those cannot be ranked: use bg.check to choose the likelihood"
        )
    if (differs := ours.censoring(one.data) != theirs.censoring(other.data)).any():
        raise ValueError(
            f"{first!r} and {second!r} differ in whether rows "
            f"{listing(one.data.labels[differs], 3)} are censored. A limit has a probability and a "
            "measurement a density, so every model needs the same masks"
        )


def _warned_score(posterior: Posterior, groups: Groups | None, subject: str) -> Any:
    terms = posterior.left_out() if groups is None else _terms_of_groups(posterior, groups)
    result = _score_of(posterior, terms)
    if posterior.run.sampler == "map":
        warn(f"{subject} is optimistic: its MAP hyperparameters have seen every row")
    elif posterior.parameters.size and not posterior.varies:
        warn(f"{subject} is optimistic: its one draw of the hyperparameters has seen every row")
    if (are_uneven := unreliable_rows(result, _largest_weights(terms))).any():
        labels = result.elpd_i[dim := result.elpd_i.dims[0]].to_index()[are_uneven]
        warn(
            f"{subject} is optimistic: the hyperparameters hinge on {plural(dim, len(labels))} "
            f"{listing(labels, 5)}, where Pareto k is above {result.good_k:.2f}",
            UserWarning,  # as ArviZ's own is, so that the same filters apply to both
        )
    if groups is None and (scored := result.n_data_points) < (count := len(posterior.data.y)):
        warn(f"{subject} covers a fixed random subset of {scored:,} of the {count:,} rows")
    return result


def _terms_of_groups(posterior: Posterior, groups: Groups) -> xr.DataTree:
    """As `Posterior.left_out`, with a term for each group, and with the draws as one chain."""
    thetas, *_, terms = LeftOut.of(posterior, groups)
    scores = group({"y": (("group",), terms[None])}, (1, len(thetas)), {"group": groups.labels})
    settings = hyperparameter_group(posterior.parameters, thetas[None])
    return xr.DataTree.from_dict({"posterior": settings, "log_likelihood": scores})


def unreliable_rows(result: Any, weights: Array) -> Array:
    """Where a `score`'s Pareto k is too high, and the rows' `largest_weights` make that matter."""
    if result.pareto_k is None:
        return np.zeros(result.n_data_points, bool)
    return (result.pareto_k.to_numpy() > result.good_k) & (weights > HARMLESS_WEIGHT)


def largest_weights(posterior: Posterior) -> Array:
    """For each row, its largest leave-one-out weight as a multiple of their mean."""
    return _largest_weights(posterior.left_out())


def _largest_weights(tree: xr.DataTree) -> Array:
    terms = tree["log_likelihood"]["y"].transpose(..., *SAMPLE_DIMS).to_numpy()
    terms = terms.reshape(len(terms), -1)
    return 1 / np.exp(terms.min(axis=1, keepdims=True) - terms).mean(axis=1)


def score(posterior: Posterior, among: Array | slice = slice(None)) -> Any:
    """The result of `loo`, without its warnings. If θ varies, it can cover just some rows."""
    terms = posterior.left_out()
    return _score_of(posterior, terms.isel(row=among) if posterior.varies else terms)


def _score_of(posterior: Posterior, terms: xr.DataTree) -> Any:
    import arviz_stats
    from arviz_stats.utils import ELPDDataLOO

    if posterior.varies:
        try:
            with warnings.catch_warnings(action="ignore"):  # callers name the rows instead
                return arviz_stats.loo(terms, pointwise=True)
        except ValueError as error:
            raise TooFewDraws(
                "leave-one-out scores reweight the draws, and this trace has too few distinct "
                "ones: fit with more draws, and see bg.check"
            ) from error

    exact = terms["log_likelihood"].dataset["y"].isel(chain=0, draw=0, drop=True)
    rows = exact.size
    thetas, scored = (
        posterior.thetas[:1],
        posterior.data.take(pointwise_rows(len(posterior.data.y))),
    )
    moments = posterior.condition(thetas).moments(scored.X)
    in_sample = posterior.marginal.predictive(thetas, scored, *moments).log_density(scored.y).sum()
    return ELPDDataLOO(
        elpd=float(exact.sum()),
        se=float(np.sqrt(rows * exact.var(ddof=min(rows - 1, 1)))),
        p=float(in_sample - exact.sum()),
        n_samples=1,
        n_data_points=rows,
        scale="log",
        warning=False,
        good_k=MOST_PARETO_K,
        elpd_i=exact,
    )
