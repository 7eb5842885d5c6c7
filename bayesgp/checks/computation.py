"""Checks on the computation: the sampler or optimiser, and the leave-one-out weights."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bayesgp.base.arrays import Array
from bayesgp.base.errors import listing, plural
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.checks.residuals import MANY_ROWS
from bayesgp.inference.modes import NOTABLE_MASS
from bayesgp.parameters.support import REAL
from bayesgp.prediction.loo import (
    HARMLESS_WEIGHT,
    TooFewDraws,
    largest_weights,
    score,
    unreliable_rows,
)
from bayesgp.trace.convergence import doubts, mixing_of
from bayesgp.trace.groups import pointwise_rows, thetas_in
from bayesgp.trace.labels import draws_in
from bayesgp.trace.posterior import Posterior
from bayesgp.trace.run import ModeSummary

#: Rarer divergences than this, with all else in order, are a note.
_TOLERATED_DIVERGENCES = 0.005
_MOST_UNRELIABLE_ROWS = 2
#: With no more rows than this for each hyperparameter, several sway it even in a right model.
_FEW_ROWS_EACH = 10
#: Fewer draws than this give a Pareto fit no tail to work on.
LEAST_DRAWS = 100
#: Of many rows, Pareto k is found for at least this many, whose weights are the least even.
_MOST_UNEVEN_ROWS = 300


class ParetoK(NamedTuple):
    """The tail shape of each row's leave-one-out weights, and ArviZ's limit for it."""

    #: NaN for a row that was passed over.
    values: Array
    limit: float
    #: Where k is above the limit, and the weights are uneven enough for that to matter.
    unreliable: Array


def convergence(posterior: Posterior) -> Finding:
    """The finding on whether the sampler or the optimiser has done its work."""
    if posterior.run.sampler == "exact":
        return not_applicable("every hyperparameter is fixed, so the posterior is exact")
    modes = [mode for mode in posterior.run.heaviest_modes if mode.mass > NOTABLE_MASS]
    found = list(doubts(posterior, _TOLERATED_DIVERGENCES))
    evidence = _figures(posterior, is_doubted=bool(found))
    if len(modes) > 1:
        evidence += _describe_modes(posterior, modes)
    if found:
        causes = "; ".join(doubt.cause for doubt in found)
        remedies = ", or ".join(dict.fromkeys(step for doubt in found for step in doubt.remedies))
        call = "pm.sample" if posterior.run.sampler == "pymc" else "bg.fit"
        return Finding("fail", f"{evidence} But {causes}.", f"In {call}, {remedies}.")
    if any(doubts(posterior)):
        remedy = "So few divergences seldom matter; a higher target_accept would confirm that."
        return Finding("note", evidence, remedy)
    if len(modes) < 2:
        return Finding("ok", evidence)
    if not posterior.run.has_chains:
        return Finding("note", evidence, 'This fit shows one of them; method="mcmc" weighs all.')
    remedy = "Predictions weigh them rightly, but summaries blend them: priors can tell them apart."
    return Finding("note", evidence, remedy)


def _figures(posterior: Posterior, is_doubted: bool) -> str:
    status = posterior.run.diagnostics.optimizer_status
    efficiency = posterior.run.diagnostics.laplace_efficiency
    if posterior.run.sampler == "map":
        return f"The optimiser {status}; a MAP fit ignores its own uncertainty."
    if posterior.run.sampler == "laplace":
        return (
            f"The optimiser {status}, and the Laplace approximation keeps {efficiency:.0%} of its "
            "draws as an importance sampler."
        )
    if not posterior.sampled.size:
        return "Only the rows' weights were sampled."
    mixing = mixing_of(posterior)
    figures = f"{mixing.ess.min():,.0f} effective draws (R-hat {mixing.rhat.max():.3f})"
    stats = posterior.idata["sample_stats"]
    if posterior.run.sampler in ("nuts", "pymc") and "diverging" in stats:
        figures += f" and {int(stats['diverging'].sum())} divergences"
    return f"The chains have {figures}." if is_doubted else f"The chains agree, with {figures}."


def _describe_modes(posterior: Posterior, modes: list[ModeSummary]) -> str:
    """Names the hyperparameter in which the two heaviest differ most."""
    vector, (prior, _) = posterior.parameters, unconstrained_draws(posterior)
    names = vector.hyperparameter_names
    peaks = vector.unconstrain(np.array([[mode.values[k] for k in names] for mode in modes[:2]]))
    # A difference of logs has no unit. That of real values is counted in prior sds.
    is_real = [entry.support == REAL for entry in vector.hyperparameters]
    name = names[np.argmax(np.ptp(peaks, axis=0) / np.where(is_real, prior.std(axis=0), 1))]
    values = [mode.values[name] for mode in modes[:2]]
    # Neighbouring aliases of a period can agree in their first digits.
    digits = next((k for k in range(3, 9) if f"{values[0]:.{k}g}" != f"{values[1]:.{k}g}"), 3)
    mass_at = defaultdict[str, float](float)
    for mode in modes:
        mass_at[f"{mode.values[name]:.{digits}g}"] += mode.mass
    parts = ", ".join(f"{mass:.0%} at {value}" for value, mass in mass_at.items())
    return f" There are {len(modes)} modes, which differ in {name}: {parts}."


def unconstrained_draws(posterior: Posterior) -> tuple[Array, Array]:
    """The hyperparameters' prior and posterior draws, on their unconstrained scales."""
    vector = posterior.parameters.without_latent
    prior = thetas_in(vector, draws_in(posterior.idata, "prior"))
    return vector.unconstrain(prior), vector.unconstrain(posterior.thetas)


def pareto_k(posterior: Posterior) -> ParetoK | None:
    """ArviZ's Pareto k of each row's leave-one-out weights; None if the trace has none."""
    has_terms = "log_likelihood" in posterior.idata.children
    if not (posterior.varies and has_terms) or len(posterior.thetas) < LEAST_DRAWS:
        return None
    weights = largest_weights(posterior)
    rows, uneven = np.arange(len(weights)), np.sum(weights > HARMLESS_WEIGHT)
    if len(rows) > MANY_ROWS:  # ArviZ takes a millisecond for each, and even weights do no harm
        rows = np.sort(np.argsort(-weights)[: max(uneven, _MOST_UNEVEN_ROWS)])
    try:
        result = score(posterior, rows)
    except TooFewDraws:
        return None
    values, unreliable = np.full(len(weights), np.nan), np.zeros(len(weights), bool)
    values[rows], unreliable[rows] = result.pareto_k, unreliable_rows(result, weights[rows])
    return ParetoK(values, float(result.good_k), unreliable)


def loo_reliability(posterior: Posterior, k: ParetoK | None) -> Finding:
    """The finding on whether leave-one-out scores can be trusted."""
    if not posterior.varies:
        caveat = ", but a MAP fit's score is optimistic" if posterior.parameters.size else ""
        return not_applicable(
            f"with one setting of the hyperparameters leave-one-out terms need no weights{caveat}"
        )
    if k is None:
        return not_applicable(
            f"it needs predictive=True, and at least {LEAST_DRAWS} distinct draws"
        )
    rows = np.array([row for row in np.argsort(-k.values) if k.unreliable[row]])
    if not rows.size:
        highest = np.fmax.reduce(k.values)
        if highest > k.limit:
            return Finding("ok", f"Pareto k reaches {highest:.2f}, but only on near-equal weights.")
        return Finding("ok", f"Pareto k is at most {highest:z.2f}, under {k.limit:.2f}.")
    labels = posterior.data.labels[pointwise_rows(len(posterior.data.y))][rows]
    evidence = (
        f"Pareto k is above {k.limit:.2f} for {plural('row', len(rows))} {listing(labels, 8)} "
        f"(up to {k.values[rows[0]]:.2f}), so the hyperparameters hinge on "
        f"{'them' if len(rows) > 1 else 'it'}."
    )
    if len(rows) <= _MOST_UNRELIABLE_ROWS:
        return Finding("note", evidence, "Look for a mistake there; bg.loo is a little optimistic.")
    if len(posterior.data.y) <= _FEW_ROWS_EACH * len(posterior.parameters.hyperparameters):
        remedy = "That is usual with so few rows, but it makes bg.loo and bg.compare optimistic."
        return Finding("note", evidence, remedy)
    remedy = "bg.loo and bg.compare are unreliable. Check those rows, or give tighter priors."
    return Finding("fail", evidence, remedy)
