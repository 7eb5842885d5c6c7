"""Whether the model forecasts the ends of its own series well, and better than a naive rule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayesgp.base.arguments import Seed, check_count, generator
from bayesgp.base.arrays import Array, evenly_spaced
from bayesgp.base.errors import plural
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.checks.residuals import LEVEL
from bayesgp.data.series import Series
from bayesgp.forecasting.backtest import ORIGINS, refits, refuse_unscorable, why_unscorable
from bayesgp.forecasting.scores import Quantiles, Trial, score_table
from bayesgp.forecasting.splits import Split, TooShort, splits_of
from bayesgp.likelihoods.predictive import Mixture
from bayesgp.prediction.draws import observing, summarised_draws
from bayesgp.prediction.moments import interval_mass
from bayesgp.runtime.workers import Workers
from bayesgp.solvers.sites import FixedSites, Sites
from bayesgp.trace.posterior import Posterior

#: There are two tests, which share the false alarms that each other finding is allowed.
_LEVEL = LEVEL / 2
_REPLICATES = 400
#: Without a refit: this many origins and draws of θ, and at most these rows before and after each.
_QUICK_ORIGINS, _QUICK_DRAWS, _MOST_PAST, _MOST_FUTURE = 3, 10, 2_000, 200
_BY_HAND = "Add a trend or a cycle that carries on."
_CHOOSE = "bg.auto_gp(X, y) chooses a trend and cycles that carry on beyond the data."


def forecast_finding(
    posterior: Posterior, horizon: int | None, seed: Seed, cores: int | None, workers: Workers
) -> Finding:
    """A note from the fitted hyperparameters; or with a `horizon`, a verdict from refits."""
    data, levels = posterior.data, posterior.process.stream_columns
    if horizon is not None:
        return _from_refits(posterior, check_count("horizon", horizon), seed, cores)
    if reason := why_unscorable(posterior.structure.observation_model, data):
        return not_applicable(reason)
    if (found := Series.find(data, levels)) is None or not found.is_in_time:
        return not_applicable("no input holds dates or even steps, so this is not a series")
    length = int(found.steps.max()) + 1
    horizon = max(min(max(found.season, length // 10), length // 4), 1)
    try:
        splits = splits_of(found, horizon, _QUICK_ORIGINS, posterior.process.outputs)
    except TooShort:
        return not_applicable("the series is too short to hold out its end")
    thetas = np.unique(posterior.spaced(_QUICK_DRAWS), axis=0)
    sites = list(workers.map(posterior.marginal.ready().sites, thetas[:, None]))
    trials = list(workers.map(partial(_without_refit, posterior, thetas, sites), splits))
    table = _overall(score_table(trials, interval_mass(None), with_crps=False))
    evidence = f"{_comparison(table, horizon)}. That flatters it: the fit has seen those rows."
    remedy = "For a fair test, give bg.check a horizon."
    if posterior.run.additions.names:  # it cannot be refitted, or chosen anew
        remedy = "For a fair test, sample it without the last rows."
    elif not (
        posterior.is_chosen or posterior.process.outputs.factor or posterior.structure.slopes
    ):
        remedy = f"{_CHOOSE} {remedy}"
    return Finding("note", evidence, remedy, against_naive=_against_naive(table))


def _without_refit(posterior: Posterior, thetas: Array, sites: list[Sites], split: Split) -> Trial:
    marginal, times = posterior.marginal, split.series.times
    past = np.sort(split.past[np.argsort(times[split.past], kind="stable")[-_MOST_PAST:]])
    future = split.future[evenly_spaced(len(split.future), min(len(split.future), _MOST_FUTURE))]
    solver = marginal.solver.with_rows(posterior.data.X[past], FixedSites())
    rows, moments = posterior.data.take(future), np.empty((2, len(thetas), len(future)))
    for k, theta in enumerate(thetas):
        own = Sites(*(each[..., past] if each.shape[-1] > 1 else each for each in sites[k][:2]))
        moments[:, [k]] = solver.condition(theta[None], own).moments(rows.X)
    weights = np.full(len(thetas), 1 / len(thetas))
    mixture = Mixture(weights, marginal.predictive(thetas, rows, *moments))
    return Trial(replace(split, future=future), Quantiles(mixture, interval_mass(None)))


def _from_refits(posterior: Posterior, horizon: int, seed: Seed, cores: int | None) -> Finding:
    """The errors are ranked among those of futures that each refit simulates for itself."""
    recipe, mass = posterior.recipe, interval_mass(None)
    refuse_unscorable(posterior.structure.observation_model, posterior.data)
    posterior.structure.observation_model.require("draws", "check with a horizon")
    series = posterior.series("a check with a horizon")
    splits, rng = splits_of(series, horizon, ORIGINS, posterior.process.outputs), generator(seed)
    options = {"method": posterior.run.method, "cores": cores, "random_seed": rng}
    trials, surprises = [], []
    for trial, refit, rows in refits(recipe, splits, mass, options | {"progressbar": False}):
        f, observe = refit.marginal.solver.f, observing(refit, rows)
        Y = np.vstack([rows.y, summarised_draws(refit, f, rows.X, observe, _REPLICATES, rng)])
        trials.append(trial)
        surprises.append(_surprises(trial, Y, posterior.process.outputs.sizes_at(rows.X)))
    table = _overall(score_table(trials, mass, with_crps=False))
    overlap = _overlap([trial.split for trial in trials])
    p_narrow, p_beaten = ndtr(-np.mean(surprises, axis=0) / np.sqrt(overlap))
    faults = []
    if p_beaten < _LEVEL and table.error["model"] > table.error["naive"]:
        faults.append("The naive forecast does better than chance explains.")
    if p_narrow < _LEVEL and table.coverage["model"] < mass:
        faults.append("The intervals are too narrow.")
    remedy = _BY_HAND if posterior.process.outputs.factor else _CHOOSE
    if posterior.is_chosen:
        remedy = "The series may have changed its ways: fit a recent stretch, or add what drove it."
    evidence = " ".join([f"{_comparison(table, horizon)}.", *faults])
    figures = float(min(2 * min(p_narrow, p_beaten), 1.0)), _against_naive(table)
    if faults:
        return Finding("fail", evidence, remedy, *figures)
    if table.error["model"] > table.error["naive"] and not posterior.is_chosen:
        return Finding("note", evidence, remedy, *figures)
    return Finding("ok", evidence, "", *figures)


def _against_naive(table: pd.DataFrame) -> float | None:
    return float(table.error["model"] / table.error["naive"]) if table.error["naive"] else None


def _surprises(trial: Trial, Y: Array, sizes: Array) -> list[float]:
    """Normal scores of row 0 of Y among the rest: for its CRPS, and for the naive rule's lead."""
    forecast, [naive] = trial.quantiles, trial.split.naive.mean
    losses = [forecast.crps(Y), np.abs(Y - forecast.median) - np.abs(Y - naive)]
    totals = ((loss / sizes).mean(axis=1) for loss in losses)
    ranks = ((t[1:] < t[0]).sum() + (t[1:] == t[0]).sum() / 2 + 0.5 for t in totals)
    return [ndtri(rank / len(Y)) for rank in ranks]


def _overlap(splits: Sequence[Split]) -> float:
    """The variance of the mean of normal scores that correlate as far as their futures overlap."""
    shared = np.array([[np.isin(a.future, b.future).sum() for a in splits] for b in splits])
    return float(np.mean(shared / np.sqrt(np.outer(shared.diagonal(), shared.diagonal()))))


def _overall(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each forecast, with its `error`. Outputs share no unit, so theirs is the MASE."""
    is_scaled = table.index.nlevels > 1
    overall = table.assign(error=table.mase if is_scaled else table.mae).groupby(level=0).mean()
    overall.attrs = table.attrs | {"error": "mean scaled error" if is_scaled else "mean error"}
    return overall


def _comparison(table: pd.DataFrame, horizon: int) -> str:
    naive = "seasonal naive" if table.attrs["naive_lag"] > 1 else "naive"
    count = len(table.attrs["origins"])
    return (
        f"Up to {horizon:,} {plural('step', horizon)} ahead of {count} "
        f"{plural('origin', count)}, the {table.attrs['error']} is "
        f"{table.error['model']:.3g}, against {table.error['naive']:.3g} for the {naive} forecast, "
        f"and {table.attrs['ci_prob']:.0%} intervals cover {table.coverage['model']:.0%}"
    )
