"""Whether the data agree with a constraint, and whether measured slopes agree with y."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from bayesgp.base.arguments import Seed, generator
from bayesgp.base.arrays import Array
from bayesgp.base.errors import FitWarning
from bayesgp.checks.findings import Finding, not_applicable
from bayesgp.checks.randomised import replicated_values
from bayesgp.checks.residuals import Test, relative
from bayesgp.data.schema import Data
from bayesgp.fitting.fit import fit
from bayesgp.fitting.rebuild import rebuilt
from bayesgp.likelihoods.slopes import WithSlopes
from bayesgp.model.known_slopes import POINTS_ON_A_LINE, lines_through, places_along, rows_to_cover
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
    likelihood, rng = posterior.marginal.likelihood, generator(seed)
    if not isinstance(likelihood, WithSlopes):
        return {}
    checks = {}
    if likelihood.measured.size:
        checks["slopes"] = partial(_measured, posterior, likelihood)
    if likelihood.known.signs:
        checks["monotone"] = partial(_monotone, posterior, likelihood.known.signs)
    if "recipe" not in posterior.idata.attrs or posterior.run.additions.names:
        return dict.fromkeys(checks, not_applicable("the model cannot be built again to compare"))
    return {name: check(rng, cores) for name, check in checks.items()}


def _refitted(
    posterior: Posterior, data: Data, without: list[str], rng: Generator, cores: int | None
) -> Posterior:
    """The fit of these data, without some of the model's arguments."""
    recipe = posterior.recipe
    model = rebuilt(replace(recipe, arguments=recipe.arguments | dict.fromkeys(without)), data)
    refit = partial(fit, cores=cores, random_seed=rng, progressbar=False, predictive=False)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return Posterior.of(refit(model, draws=_DRAWS // 4))


def _draws_at(posterior: Posterior, X: Array, rng: Generator, along: str | None = None) -> Array:
    quantity = quantity_of(posterior.process, derivative=along)
    return summarised_draws(posterior, quantity, X, lambda _, f, rng: f, _DRAWS, rng)


def _measured(
    posterior: Posterior, likelihood: WithSlopes, rng: Generator, cores: int | None
) -> Finding:
    sites, size = likelihood.measured, np.linalg.norm(likelihood.changes)
    marginal, sizes, shares, noise = posterior.marginal.ready(), [], [], []
    for theta in posterior.spaced(_SETTINGS):
        conditional = marginal.condition(theta[None])
        values, own = replicated_values(marginal, conditional, _REPLICATES, rng), conditional.batch
        errors, sd = conditional.left_out_errors(np.vstack([own.sites.values, values]))
        sizes.append(np.mean((errors / sd)[:, sites] ** 2, axis=1))
        shares.append(np.linalg.norm(errors[0, sites]) / (size or np.inf))
        noise.append(np.sqrt(own.sites.variances[0, sites]))
    p_value, steepness = _against_y(posterior, likelihood, np.array(noise), rng, cores)
    evidence = (
        f"{steepness}. Left out, each is missed by {np.mean(shares):.1%} of their size, which is "
        f"{np.sqrt(np.mean(sizes, axis=0)[0]):.1f} times what the model expects"
    )
    remedy = (
        f"See that each is the slope of {posterior.structure.modelled} along its own column, with "
        "the right sign, and for one unit of that column"
    )
    test = Test(min(2 * min(p_value, Test.of(np.array(sizes)).p_value), 1.0))
    finding = test.finding(evidence, f"{remedy}; and let their noise be estimated.")
    if finding.ok and np.mean(shares) > _IGNORED:
        return replace(finding, verdict="note", remedy=f"That is a lot. {remedy}.")
    return finding


def _against_y(
    posterior: Posterior, likelihood: WithSlopes, noise: Array, rng: Generator, cores: int | None
) -> tuple[float, str]:
    """A p-value for the measured slopes' regression on those of a fit to y, and that in words.

    Slopes of the wrong sign or unit agree with each other, so leaving one out cannot show that.
    """
    data, columns = posterior.data, likelihood.columns
    alone = _refitted(posterior, replace(data, slopes={}), ["slope_noise"], rng, cores)
    names = {k: data.schema.names[k] for k in np.unique(columns)}
    drawn = likelihood.known.spans[columns] * np.hstack([
        _draws_at(alone, data.X[~np.isnan(data.slopes[name])], rng, name) for name in names.values()
    ])  # fmt: skip
    measured, expected = likelihood.changes, drawn.mean(axis=0)
    noise = np.resize(noise, drawn.shape)
    # One wrong column would be lost among the others, so each is also tested by itself.
    weights = {"They": _regression_on(expected)}
    for k, name in names.items():
        weights[f"Those along {name!r}"] = own = _regression_on(expected * (columns == k))
        # The fit calls a wrong column noise, so its scatter about this line stands in for that.
        if len(errors := (measured - own @ measured * expected)[columns == k]) > 1:
            variances = errors @ errors / rng.chisquare(len(errors) - 1, (len(drawn), 1))
            noise[:, columns == k] = np.sqrt(variances)
    ratios = np.array(list(weights.values())) @ np.vstack([measured, rng.normal(drawn, noise)]).T
    test = Test.of(*relative((ratios - 1) ** 2)[:, None])
    worst = test.worst if test.fails else 0
    words = f"{list(weights)[worst]} are {ratios[worst, 0]:.2g} times as steep as y alone suggests"
    return test.p_value, words


def _regression_on(x: Array) -> Array:
    """The weights that turn values into their least-squares multiple of x."""
    return x / (x @ x or 1)


def _monotone(
    posterior: Posterior, signs: dict[int, int], rng: Generator, cores: int | None
) -> Finding:
    """Refits without the constraint, since with it the noise grows to hide any contradiction."""
    unconstrained = _refitted(posterior, posterior.data, ["increasing", "decreasing"], rng, cores)
    found = [_along(posterior, unconstrained, *each, rng) for each in signs.items()]
    tests, turns, keeping, means_keep = zip(*found, strict=True)
    p_value, evidence = min(zip(tests, turns, strict=True))
    evidence = f"Without the constraint, {evidence}"
    remedy = "The data contradict the constraint: check its direction, or leave it out."
    finding = Test(min(len(signs) * p_value, 1.0)).finding(evidence, remedy)
    if finding.ok and min(keeping) < _KEEPING:
        remedy = (
            f"With it, {1 - min(keeping):.0%} of the draws turn back between the points at which "
            f"it holds{'' if all(means_keep) else ', and so does their mean'}. Give the column a "
            "term of its own that is .warped(), or longer lengthscales."
        )
        return replace(finding, verdict="note" if all(means_keep) else "fail", remedy=remedy)
    return finding


def _along(
    posterior: Posterior, unconstrained: Posterior, k: int, sign: int, rng: Generator
) -> tuple[float, str, float, bool]:
    """A p-value for the surest turn back without the constraint, and that turn in words.

    Then, with the constraint: the share of draws that keep their direction, and if their mean does.
    """
    X, column = posterior.data.X, posterior.data.schema.columns[k]
    x = places_along(X[:, k], np.linspace(0, 1, POINTS_ON_A_LINE - 1))
    points = lines_through(rows_to_cover(posterior.process, X, k, _LINES), k, x)

    def rising_draws(of: Posterior) -> Array:
        return sign * _draws_at(of, points, rng).reshape(_DRAWS, -1, len(x))

    kept = rising_draws(posterior)
    keeping = float(_keep_rising(kept).mean()), bool(_keep_rising(kept.mean(axis=0)))

    # The surest fall between two places is ranked among the largest errors of the draws.
    starts, ends = (2 * each for each in np.triu_indices((len(x) + 1) // 2, 1))
    free = rising_draws(unconstrained)
    falls = free[..., starts] - free[..., ends]
    mean, sd = falls.mean(axis=0), falls.std(axis=0) + 1e-300
    line, pair = np.unravel_index((mean / sd).argmax(), mean.shape)
    errors = ((mean - falls) / sd).max(axis=(1, 2))
    p_value = (1 + np.sum(errors >= (mean / sd)[line, pair])) / (1 + _DRAWS)
    if mean[line, pair] <= 2 * sd[line, pair]:
        return p_value, f"f never clearly turns back along {column.name!r}", *keeping
    start, end = (
        column.show(v if column.is_time else float(f"{v:.3g}"))
        for v in x[[starts[pair], ends[pair]]]
    )
    turn = (
        f"{posterior.structure.modelled} {'falls' if sign > 0 else 'rises'} by "
        f"{mean[line, pair]:.2g} ± {sd[line, pair]:.2g} "
        f"as {column.name!r} goes from {start} to {end}"
    )
    return p_value, turn, *keeping


def _keep_rising(curves: Array) -> Array:
    """For functions as (..., lines, places): whether each never turns back far along a line."""
    turns = (np.maximum.accumulate(curves, axis=-1) - curves).max(axis=(-2, -1))
    return turns <= _TURN * np.ptp(curves, axis=(-2, -1))
