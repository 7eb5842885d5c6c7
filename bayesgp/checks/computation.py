"""Checks on the computation: the sampler or optimiser, and the leave-one-out weights."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.inference.modes import NOTABLE_MASS
from bayesgp.prediction.loo import score
from bayesgp.trace.convergence import doubts, mixing_of, modes_of
from bayesgp.trace.groups import pointwise_rows
from bayesgp.trace.posterior import Fit

#: Rarer divergences than this, with all else in order, are a note.
_TOLERATED_DIVERGENCES = 0.005
_MOST_UNRELIABLE_ROWS = 2
#: With no more rows than this for each hyperparameter, several sway it even in a right model.
_FEW_ROWS_EACH = 10
#: Pareto k is a shape, not a size: with many rows, weights that are all but equal can show any k.
_HARMLESS_WEIGHT = 5.0
#: Fewer draws than this give a Pareto fit no tail to work on.
LEAST_DRAWS = 100


class ParetoK(NamedTuple):
    values: Array
    limit: float
    #: Where k is above the limit, and the weights are uneven enough for that to matter.
    unreliable: Array


def convergence(idata: xr.DataTree) -> Finding:
    if idata.attrs["sampler"] == "exact":
        return not_applicable("every hyperparameter is fixed, so the posterior is exact")
    modes = [mode for mode in modes_of(idata) if mode["mass"] > NOTABLE_MASS]
    evidence = _figures(idata) + (_describe_modes(modes) if len(modes) > 1 else "")
    if found := [doubt.rpartition(": ") for doubt in doubts(idata, _TOLERATED_DIVERGENCES)]:
        causes = "; ".join(cause for cause, _, _ in found)
        remedies = ", or ".join(
            dict.fromkeys(step for *_, text in found for step in text.split(", or "))
        )
        return Finding("fail", f"{evidence} But {causes}.", f"In bg.fit, {remedies}.")
    if any(doubts(idata)):
        remedy = "So few divergences seldom matter; a higher target_accept would confirm that."
        return Finding("note", evidence, remedy)
    if len(modes) < 2:
        return Finding("ok", evidence)
    if idata.attrs["sampler"] in ("map", "laplace"):
        return Finding("note", evidence, 'This fit shows one of them; method="mcmc" weighs all.')
    remedy = "Predictions weigh them rightly, but summaries blend them: priors can tell them apart."
    return Finding("note", evidence, remedy)


def _figures(idata: xr.DataTree) -> str:
    notes = idata.attrs
    if notes["sampler"] == "map":
        return f"The optimiser {notes['optimizer_status']}; a MAP fit ignores its own uncertainty."
    if notes["sampler"] == "laplace":
        return (
            f"The optimiser {notes['optimizer_status']}, and the Laplace approximation keeps "
            f"{notes['laplace_efficiency']:.0%} of its draws as an importance sampler."
        )
    mixing = mixing_of(idata)
    if notes["sampler"] == "nuts":
        own = f"{int(idata['sample_stats']['diverging'].sum())} divergences"
    else:
        own = (
            f"proposal's Pareto k {notes['pareto_k']:z.2f}, with weights up to "
            f"{notes['largest_weight']:.0f} times their mean"
        )
    return f"R-hat {mixing.rhat.max():.3f}, ESS {mixing.ess.min():,.0f}, {own}."


def _describe_modes(modes: list[dict[str, Any]]) -> str:
    first, second = (mode["values"] for mode in modes[:2])
    name = max(first, key=lambda name: abs(np.log(first[name] / second[name])))
    parts = ", ".join(f"{mode['mass']:.0%} at {mode['values'][name]:.3g}" for mode in modes)
    return f" There are {len(modes)} modes, which differ in {name}: {parts}."


def pareto_k(idata: xr.DataTree, fit: Fit) -> ParetoK | None:
    """ArviZ's, for each row, where the trace has leave-one-out weights."""
    if not fit.varies or "log_likelihood" not in idata.children or len(fit.thetas) < LEAST_DRAWS:
        return None
    with warnings.catch_warnings(action="ignore"):  # the finding says it instead
        result = score(idata)
    k, limit = result.pareto_k.to_numpy(), float(result.good_k)
    terms = idata["log_likelihood"]["y"].transpose(..., "row").to_numpy().reshape(-1, len(k))
    largest_weight = 1 / np.exp(terms.min(axis=0) - terms).mean(axis=0)
    return ParetoK(k, limit, (k > limit) & (largest_weight > _HARMLESS_WEIGHT))


def loo_reliability(fit: Fit, k: ParetoK | None) -> Finding:
    if not fit.varies:
        return not_applicable(
            "with one setting of the hyperparameters the leave-one-out terms need no weights"
            + ", but a MAP fit's score is optimistic" * (fit.process.size > 0)
        )
    if k is None:
        return not_applicable(f"it needs predictive=True, and at least {LEAST_DRAWS} draws")
    rows = np.array([row for row in np.argsort(-k.values) if k.unreliable[row]])
    if not rows.size:
        highest = np.fmax.reduce(k.values)
        if highest > k.limit:
            return Finding("ok", f"Pareto k reaches {highest:.2f}, but only on near-equal weights.")
        return Finding("ok", f"Pareto k is at most {highest:z.2f}, under {k.limit:.2f}.")
    labels = fit.data.labels[pointwise_rows(len(fit.data.y))][rows]
    evidence = (
        f"Pareto k is above {k.limit:.2f} for row{'s' * (len(rows) > 1)} {listing(labels, 8)} "
        f"(up to {k.values[rows[0]]:.2f}), so the hyperparameters hinge on "
        f"{'them' if len(rows) > 1 else 'it'}."
    )
    if len(rows) <= _MOST_UNRELIABLE_ROWS:
        return Finding("note", evidence, "Look for a mistake there; bg.loo is a little optimistic.")
    if len(fit.data.y) <= _FEW_ROWS_EACH * fit.process.hyperparameter_count:
        remedy = "That is usual with so few rows, but it makes bg.loo and bg.compare optimistic."
        return Finding("note", evidence, remedy)
    remedy = "bg.loo and bg.compare are unreliable. Check those rows, or give tighter priors."
    return Finding("fail", evidence, remedy)
