"""The evidence behind each finding of `check`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.special import ndtr

from bayesgp.base.arguments import Seed
from bayesgp.base.arrays import Array
from bayesgp.checks.computation import unconstrained_draws
from bayesgp.checks.examination import Examination
from bayesgp.checks.noise_shape import outlying_rows
from bayesgp.checks.residuals import LEVEL, Residuals
from bayesgp.plots.canvas import BLUE, GREY, INK, RED, along, label_input, panels, plain, scatter
from bayesgp.plots.discrete import draw_reliability, draw_tally
from bayesgp.plots.grids import Grids
from bayesgp.runtime.settings import standard_settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BAND = [0.025, 0.975]
_MOST_LABELS = 5
_MOST_HYPERPARAMETERS = 14


@standard_settings
def plot_checks(idata: xr.DataTree, *, random_seed: Seed = 0) -> "Figure":
    """Draw a panel for each check that applies, titled with its verdict.

    Grey bands hold 95% of the data sets replicated from the model, point by point.

    Examples
    --------
    >>> figure = bg.plot_checks(idata)
    """
    return draw_checks(Examination(idata, random_seed))


def draw_checks(examination: Examination, per_row: int = 3) -> "Figure":
    """The figure of `plot_checks`, from checks that have already been made."""
    findings = examination.report.findings
    applicable = {name for name, finding in findings.items() if finding.verdict != "n/a"}
    drawn = [(name, draw) for name, draw in _PANELS if name in applicable]
    if examination.residuals is None:  # copied rows fail calibration, and leave nothing to draw
        drawn = [(name, draw) for name, draw in drawn if draw is not _calibration]
    figure, axes = panels(max(len(drawn), 1), size=(4.3, 3.1), per_row=per_row)
    if not drawn:
        axes[0].set_axis_off()
        axes[0].text(0.5, 0.5, "No check with a plot applies to this fit.", ha="center")
    for (name, draw), ax in zip(drawn, axes, strict=False):
        draw(ax, examination)
        finding = findings[name]
        title = f"{name}: {finding.verdict}"
        ax.set_title(title, loc="left", color=INK if finding.ok else RED, fontsize="medium")
    return figure


def _residuals(examination: Examination) -> Residuals:
    assert examination.residuals is not None
    return examination.residuals


def _band(ax: "Axes", x: Array, replicates: Array) -> None:
    ax.fill_between(x, *np.quantile(replicates, _BAND, axis=(0, 1)), color=GREY, alpha=0.35, lw=0)


def _against(ax: "Axes", residuals: Residuals, k: int, values: Array) -> None:
    """`values` against a covariate, with a running mean in the band of the replicates' own."""
    x, order = residuals.observed_covariate(k), np.argsort(residuals.covariate(k), kind="stable")
    groups = np.array_split(np.arange(len(x)), int(np.clip(len(x) // 12, 2, 16)))
    if is_level := k in residuals.process.level_columns:
        groups = np.split(np.arange(len(x)), np.unique(np.sort(x), return_index=True)[1][1:])
    ordered = np.take_along_axis(values, order, axis=-1)
    means = np.stack([ordered[..., group].mean(axis=-1) for group in groups], axis=-1)
    is_input = k < residuals.data.X.shape[1]
    # The fitted values of outputs or of distant levels would make a few thin strips.
    if in_ranks := not is_input and Grids(residuals.process, residuals.data).are_apart:
        x = 1 + np.argsort(np.argsort(x))
    centres = np.array([np.sort(x)[group].mean() for group in groups])
    if is_input:
        column = residuals.data.schema.columns[k]
        x, centres = along(column, x), along(column, centres)
        label_input(ax.xaxis, column)
    else:
        ax.set_xlabel(f"{'rank of ' * in_ranks}fitted {plain(residuals.data.schema.target)}")
    scatter(ax, x, values[:, 0].mean(axis=0), alpha=0.35, zorder=1)
    if is_level:
        limits = np.quantile(means[:, 1:], _BAND, axis=(0, 1))
        ax.vlines(centres, *limits, color=GREY, alpha=0.35, lw=10)
    else:
        _band(ax, centres, means[:, 1:])
    ax.plot(centres, means[:, 0].mean(axis=0), "o" if is_level else "-", color=BLUE)


def _calibration(ax: "Axes", examination: Examination) -> None:
    if examination.reliability is not None:
        draw_reliability(ax, examination.reliability)
        return
    replicates = np.sort(ndtr(_residuals(examination).z[:, 1:]), axis=-1)
    uniform = (np.arange(replicates.shape[-1]) + 0.5) / replicates.shape[-1]
    _band(ax, uniform, uniform - replicates)
    ax.plot(uniform, uniform - np.sort(examination.pit), color=BLUE)
    ax.set(xlabel="share of the rows", ylabel="share − its leave-one-out PIT")


def _outliers(ax: "Axes", examination: Examination) -> None:
    residuals = _residuals(examination)
    replicates, z = np.sort(residuals.z[:, 1:], axis=-1), residuals.observed
    expected = replicates.mean(axis=(0, 1))
    _band(ax, expected, replicates)
    x = expected[np.argsort(np.argsort(z))]
    scatter(ax, x, z, color=BLUE)
    if not examination.report.findings["outliers"].ok:
        for row in outlying_rows(residuals)[:_MOST_LABELS]:
            label = plain(str(residuals.data.labels[row]).removesuffix(" 00:00:00"))
            side = {"ha": "right", "xytext": (-4, 0)} if x[row] > 0 else {"xytext": (4, 0)}
            style = {"textcoords": "offset points", "va": "center", "fontsize": "x-small", **side}
            ax.annotate(label, (x[row], z[row]), **style)  # type: ignore[arg-type]
    ax.set(xlabel="expected residual", ylabel="residual (sd)")


def _changing_noise(ax: "Axes", examination: Examination) -> None:
    residuals = _residuals(examination)
    _against(ax, residuals, examination.noisiest, np.abs(residuals.z))
    ax.set_ylabel("size of residual (sd)")


def _trend(ax: "Axes", examination: Examination) -> None:
    residuals = _residuals(examination)
    _against(ax, residuals, examination.patterned.covariate, residuals.z)
    ax.set_ylabel("residual (sd)")


def _spectrum(ax: "Axes", examination: Examination) -> None:
    from matplotlib.ticker import LogFormatter

    _, k, spectrum = examination.patterned
    column = examination.posterior.data.schema.columns[k]
    if not spectrum.frequencies.size:
        ax.set_axis_off()
        ax.text(0.5, 0.5, "Too few distinct inputs to show a cycle.", ha="center")
        return
    ax.semilogx(1 / spectrum.frequencies, spectrum.observed, color=BLUE, lw=0.9)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(LogFormatter())  # as powers of ten they would overlap
    ax.axhline(np.quantile(spectrum.peaks[:, 1:], 1 - LEVEL / 3), color=GREY, ls="--")
    ax.set_xlabel(f"period in {plain(column.name)}" + (" (days)" if column.is_time else ""))
    ax.set_ylabel("power ÷ expected")


def _tally(name: str, ax: "Axes", examination: Examination) -> None:
    draw_tally(ax, examination.tallies[name])


def _pareto_k(ax: "Axes", examination: Examination) -> None:
    assert examination.pareto_k is not None
    values, limit, unreliable = examination.pareto_k
    scatter(ax, np.arange(len(values)), values, color=np.where(unreliable, RED, BLUE))
    ax.axhline(limit, color=GREY, ls="--")
    ax.set(xlabel="position of row", ylabel="Pareto k")


def _priors(ax: "Axes", examination: Examination) -> None:
    prior, posterior = unconstrained_draws(examination.posterior)
    names = examination.posterior.parameters.hyperparameter_names[:_MOST_HYPERPARAMETERS]
    places = np.arange(len(names))
    for draws, colour, width, label in [
        (prior, GREY, 7, "prior"),
        (posterior, BLUE, 3, "posterior"),
    ]:
        scaled = ((draws - np.median(prior, axis=0)) / prior.std(axis=0))[:, places]
        ax.hlines(places, *np.quantile(scaled, _BAND, axis=0), color=colour, lw=width, label=label)
    ax.set_yticks(places, map(plain, names), fontsize="x-small")
    ax.set(xlabel="95% of prior (grey) and posterior, in prior sds", ylim=(len(names) - 0.5, -0.5))
    ax.xaxis.label.set_fontsize("small")


_PANELS: list[tuple[str, Callable[["Axes", Examination], None]]] = [
    ("calibration", _calibration),
    ("outliers", _outliers),
    ("changing_noise", _changing_noise),
    ("leftover_structure", _trend),
    ("leftover_structure", _spectrum),
    ("overdispersion", partial(_tally, "overdispersion")),
    ("excess_zeros", partial(_tally, "excess_zeros")),
    ("loo_reliability", _pareto_k),
    ("prior_sensitivity", _priors),
]
