"""The sections that open a forecast's report, before any diagnostics."""

from html import escape

import pandas as pd

from bayesgp.checks.findings import Report
from bayesgp.checks.many import SeriesReport
from bayesgp.plots.canvas import MOST_PANELS
from bayesgp.plots.cycles import plot_cycles
from bayesgp.plots.forecast import plot_forecast
from bayesgp.report import markup
from bayesgp.report.figures import Exhibit
from bayesgp.report.outlook import Outlook, effects_in_mean
from bayesgp.selection.explanation import sentences_in

#: Among more effects than this, those whose sign is unclear are only counted.
_FEW_EFFECTS = 12


def forecast_sections(outlook: Outlook, report: Report) -> str:
    """The forecast and its totals; and for one series, its effects, its parts and its backtest."""
    mass = f"{100 * outlook.ci_prob:g}%"
    caption = f"The latest data, and the forecast with its {mass} interval."
    worst = list(report.findings) if isinstance(report, SeriesReport) else None
    if worst and len(worst) > MOST_PANELS:
        caption += f" These are the {MOST_PANELS} series that the checks like least."
    drawn = plot_forecast(outlook.idata, outlook.rows, outlook.found, worst)
    names = {name: name.partition("_")[2] for name in outlook.leading}
    sections = [
        markup.figure(Exhibit("The forecast", caption, drawn)),
        "" if worst else markup.table(_plainly(outlook.table).rename(columns=names)),
        _totals(outlook, mass),
    ]
    if not worst:
        sections += [_effects(outlook, mass), _parts(outlook)]
        sections += [
            markup.heading("Against the naive forecast", report.findings["forecast"].message)
        ]
    return "".join(sections)


def _plainly(table: pd.DataFrame) -> pd.DataFrame:
    """Inputs as they were given: the year 2020 takes no comma."""
    inputs = [name for name in table if not name.startswith(("y_", "mu_", "f_"))]
    return table.astype(dict.fromkeys(inputs, str))


def _totals(outlook: Outlook, mass: str) -> str:
    if not (tables := outlook.usual_totals):
        return ""
    caption = (
        f"Sums of the forecast, with {mass} intervals that allow for how its errors go together."
    )
    shown = (each.drop(columns="sd").reset_index().rename(columns={"index": ""}) for each in tables)
    return markup.heading("Totals", caption) + "".join(map(markup.table, shown))


def _effects(outlook: Outlook, mass: str) -> str:
    effects = effects_in_mean(outlook.posterior, outlook.series, outlook.ci_prob)
    if effects.empty:
        return ""
    is_percent, modelled = effects.attrs["is_percent"], outlook.posterior.structure.modelled
    changed = outlook.posterior.data.schema.target if is_percent else modelled
    caption = (
        f"How {changed} changes with each event, or with one more of an input: {mass} intervals."
    )
    is_clear = effects["lower"] * effects["upper"] > 0
    if len(effects) > _FEW_EFFECTS and not is_clear.all():
        caption += f" Another {(~is_clear).sum()} have no clear sign, and are left out."
        effects = effects[is_clear]
    effects = effects.sort_values("median", key=abs, ascending=False)
    shown = effects.map(lambda value: f"{value:+.3g}" + "%" * is_percent).reset_index(names="")
    return markup.heading("Effects", caption) + markup.table(shown, None)


def _parts(outlook: Outlook) -> str:
    sentences = sentences_in(outlook.idata.attrs["priors"])
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    text = f"<h2>What the data show</h2>\n<ul>{items}</ul>\n" if items else ""
    if drawn := plot_cycles(outlook.posterior, outlook.series, outlook.ci_prob):
        caption = "Each cycle over its latest period, with all else at its average for that time."
        text += markup.figure(Exhibit("Cycles", caption, drawn))
    return text
