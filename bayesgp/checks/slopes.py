"""Whether the data agree with a constraint, and whether measured slopes agree with y."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import FitWarning
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.checks.randomised import replicated_values
from bayesgp.checks.residuals import Test
from bayesgp.fitting.fit import fit
from bayesgp.fitting.rebuild import rebuilt
from bayesgp.likelihoods.slopes import WithSlopes
from bayesgp.model.known_slopes import POINTS_ON_A_LINE, places_along, rows_to_cover
from bayesgp.prediction.draws import summarised_draws
from bayesgp.process.quantity import quantity_of
from bayesgp.trace.posterior import Posterior

_DRAWS, _REPLICATES, _SETTINGS = 1_000, 200, 10
#: More lines than the constraint has, so that some lie between its own.
_LINES = 24
#: A draw keeps its direction if it never turns back by this share of its range; and so many should.
_TURN, _KEEPING = 0.02, 0.95
#: Slopes say little if the other sites predict them with an error of this share of their size.
_IGNORED = 0.7


def of_slopes(posterior: Posterior, seed: Seed, cores: int | None) -> dict[str, Finding]:
    """The findings `slopes` and `monotone`, for a model that has either."""
    likelihood, findings = posterior.marginal.likelihood, {}
    if isinstance(likelihood, WithSlopes) and likelihood.measured.size:
        findings["slopes"] = _measured(posterior, likelihood.measured, generator(seed))
    if isinstance(likelihood, WithSlopes) and (signs := likelihood.known.signs):
        findings["monotone"] = _monotone(posterior, signs, generator(seed), cores)
    return findings


def _measured(posterior: Posterior, sites: Array, rng: np.random.Generator) -> Finding:
    marginal, sizes, shares = posterior.marginal.ready(), [], []
    for theta in posterior.spaced(_SETTINGS):
        conditional = marginal.condition(theta[None])
        values = replicated_values(marginal, conditional, _REPLICATES, rng)
        errors, sd = conditional.left_out_errors(
            np.vstack([conditional.batch.sites.values, values])
        )
        sizes.append(np.mean((errors / sd)[:, sites] ** 2, axis=1))
        measured = conditional.batch.sites.values[0, sites]
        shares.append(np.linalg.norm(errors[0, sites]) / (np.linalg.norm(measured) or np.inf))
    evidence = (
        f"Left out, each slope is missed by {np.mean(shares):.1%} of their size, which is "
        f"{np.sqrt(np.mean(sizes, axis=0)[0]):.1f} times what the model expects"
    )
    remedy = (
        f"See that each is the slope of {posterior.structure.modelled}, for one unit of its column"
    )
    finding = Test.of(np.array(sizes)).finding(
        evidence, f"{remedy}, and let their noise be estimated."
    )
    if finding.ok and np.mean(shares) > _IGNORED:
        return replace(finding, verdict="note", remedy=f"So they say little. {remedy}.")
    return finding


def _monotone(
    posterior: Posterior, signs: dict[int, int], rng: np.random.Generator, cores: int | None
) -> Finding:
    """Refits without the constraint, since with it the noise grows to hide any contradiction."""
    if "recipe" not in posterior.idata.attrs or posterior.run.additions.names:
        return not_applicable("the model cannot be built again without its constraint")
    recipe, data = posterior.recipe, posterior.data
    free = replace(recipe, arguments=recipe.arguments | {"increasing": None, "decreasing": None})
    refit = partial(fit, cores=cores, random_seed=rng, progressbar=False, predictive=False)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        unconstrained = Posterior.of(refit(rebuilt(free, data), draws=_DRAWS // 4))
    found = [_along(posterior, unconstrained, *each, rng) for each in signs.items()]
    tests, turns, keeping = zip(*found, strict=True)
    p_value, evidence = min(zip(tests, turns, strict=True))
    evidence = (
        f"{min(keeping):.0%} of the draws keep their direction. Without the constraint, {evidence}"
    )
    remedy = "The data contradict the constraint: check its direction, or leave it out."
    finding = Test(min(len(signs) * p_value, 1.0)).finding(evidence, remedy)
    if finding.ok and min(keeping) < _KEEPING:
        remedy = (
            "Some turn back between the points at which it holds. Give the column a term of its "
            "own, without the other inputs, or a prior on longer lengthscales."
        )
        return replace(finding, verdict="note", remedy=remedy)
    return finding


def _along(
    posterior: Posterior, unconstrained: Posterior, k: int, sign: int, rng: np.random.Generator
) -> tuple[float, str, float]:
    """A p-value for the surest turn back, that turn in words, and the share of draws with none."""
    X, column = posterior.data.X, posterior.data.schema.columns[k]
    x = places_along(X[:, k], np.linspace(0, 1, POINTS_ON_A_LINE - 1))
    points = np.repeat(origins := rows_to_cover(posterior.process, X, k, _LINES), len(x), axis=0)
    points[:, k] = np.tile(x, len(origins))

    def rising_draws(of: Posterior) -> Array:
        f = summarised_draws(of, quantity_of(of.process), points, lambda _, f, rng: f, _DRAWS, rng)
        return sign * f.reshape(_DRAWS, len(origins), len(x))

    kept = rising_draws(posterior)
    turns = (np.maximum.accumulate(kept, axis=2) - kept).max(axis=(1, 2))
    keeping = np.mean(turns <= _TURN * np.ptp(kept, axis=(1, 2)))

    # The surest fall between two places is ranked among the largest errors of the draws.
    starts, ends = (2 * each for each in np.triu_indices((len(x) + 1) // 2, 1))
    free = rising_draws(unconstrained)
    falls = free[..., starts] - free[..., ends]
    mean, sd = falls.mean(axis=0), falls.std(axis=0) + 1e-300
    line, pair = np.unravel_index((mean / sd).argmax(), mean.shape)
    errors = ((mean - falls) / sd).max(axis=(1, 2))
    p_value = (1 + np.sum(errors >= (mean / sd)[line, pair])) / (1 + _DRAWS)
    if mean[line, pair] <= 2 * sd[line, pair]:
        return p_value, f"f never clearly turns back along {column.name!r}", keeping
    start, end = (
        column.show(v if column.is_time else float(f"{v:.3g}"))
        for v in x[[starts[pair], ends[pair]]]
    )
    turn = (
        f"{posterior.structure.modelled} {'falls' if sign > 0 else 'rises'} by "
        f"{mean[line, pair]:.2g} ± {sd[line, pair]:.2g} "
        f"as {column.name!r} goes from {start} to {end}"
    )
    return p_value, turn, keeping
