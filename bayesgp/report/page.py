"""Lays out the report. Everything that comes from the user passes through `escape`."""

import warnings
from html import escape
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayesgp.checks.examination import Examination
from bayesgp.checks.findings import Report
from bayesgp.checks.many import check_each
from bayesgp.forecasting.forecast import future_table
from bayesgp.plots.fit import plot_fit
from bayesgp.prediction.moments import interval_mass
from bayesgp.report import markup
from bayesgp.report.answers import Answers, effects_in_words, usual_effects
from bayesgp.report.figures import Exhibit, diagnostics, of_function
from bayesgp.report.forecast import forecast_sections
from bayesgp.report.outlook import Outlook
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.files import PathLike, replacing
from bayesgp.trace.many import Many
from bayesgp.trace.posterior import Posterior
from bayesgp.trace.summary import dates_in_words, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = {
    "metropolis": "Fitted by independence Metropolis: {chains} chains of {draws:,} draws.",
    "gibbs": "Fitted by Gibbs sampling: {chains} chains of {draws:,} draws.",
    "hmc": "Fitted by Hamiltonian Monte Carlo: {chains} chains of {draws:,} draws.",
    "nuts": "Fitted by NUTS: {chains} chains of {draws:,} draws.",
    "pymc": "Sampled in PyMC: {chains} chains of {draws:,} draws.",
    "laplace": "Fitted by a Gaussian approximation at the posterior's mode.",
    "map": "Fitted by the single most probable setting of the hyperparameters (MAP).",
    "exact": "Every hyperparameter is fixed, so the posterior is exact.",
}


@standard_settings
def write_report(
    idata: xr.DataTree, path: PathLike, *, horizon: int | None = None, X: Any = None
) -> None:
    """Write one HTML file, with its figures inside: the model, the verdicts, the fit and checks.

    Given a `horizon`, and any future inputs `X` as for `forecast`, it opens with the forecast, its
    totals, the effects of events and a backtest. Many series are listed with the worst first.

    Examples
    --------
    >>> bg.write_report(idata, folder / "report.html")
    """
    with replacing(path) as temporary:  # first, so that a bad path costs no time
        outlook = None
        if horizon is not None or X is not None:
            outlook = Outlook(idata, future_table(idata, horizon, X=X), interval_mass(None))
        if many := Many.of(idata):
            write_page_of_many(idata, check_each(many, horizon, 0, None), outlook, temporary)
        else:
            write_page(
                Examination(idata, horizon=horizon),
                outlook or Answers(plot_fit(idata), usual_effects(idata)),
                temporary,
            )


def write_page(examination: Examination, answer: Outlook | Answers, path: Path) -> None:
    """Write the report, from checks, and a forecast or a fit's answers, that are made."""
    idata, report = examination.idata, examination.report
    schema = examination.posterior.process.schema
    if isinstance(answer, Outlook):
        title = f"A forecast of {schema.y_names}"
        opening, figures = _forecast_and_verdict(answer, report), diagnostics(examination)
    else:
        title = f"{schema.y_names} against {', '.join(schema.given_names)}"
        opening = _effects(answer, examination) + markup.verdict(report) + _fit(answer.figure)
        figures = chain(of_function(examination), diagnostics(examination))
    with warnings.catch_warnings(action="ignore"):  # ArviZ's repeat what the verdicts say
        table, drawn = (
            summary(idata).to_html(border=0, na_rep=""),
            "".join(map(markup.figure, figures)),
        )
    body = f"""{opening}{_model(examination)}
<h2>Posterior summary</h2>
<div class="wide">{table}</div>
{"".join(f"<p>{escape(sentence)}</p>" for sentence in dates_in_words(idata))}
{drawn}"""
    _write(idata, title, body, path)


def write_page_of_many(
    idata: xr.DataTree, report: Report, outlook: Outlook | None, path: Path
) -> None:
    """The same for many series. Each one's own diagnostics are in the report of its own trace."""
    target = Posterior.of(next(iter(idata.children.values()))).process.schema.y_names
    title = f"{'A forecast of ' if outlook else ''}{target}, in {len(report.findings):,} series"
    if outlook is None:
        return _write(idata, title, markup.verdict(report) + _fit(plot_fit(idata)), path)
    # The list is long, so only its headline comes first.
    headline = "" if report.ok else markup.doubt(report)
    series = markup.heading("The series", "The worst come first.") + markup.verdict(report)
    return _write(idata, title, headline + forecast_sections(outlook, report) + series, path)


def _forecast_and_verdict(outlook: Outlook, report: Report) -> str:
    """The verdict comes after the answer, unless some check fails."""
    failures = Report({name: each for name, each in report.findings.items() if not each.ok})
    first = "" if report.ok else markup.verdict(failures)
    checks = markup.heading("Diagnostics", "The rest of this page is about the fit itself.")
    return first + forecast_sections(outlook, report) + checks + markup.verdict(report)


def _effects(answers: Answers, examination: Examination) -> str:
    """They come first, under a word of warning if some check fails."""
    if answers.effects is None:
        return ""
    doubt = "" if examination.report.ok else markup.doubt(examination.report)
    caption = effects_in_words(answers.effects, examination.idata)
    return doubt + markup.heading("Effects", caption) + markup.table(answers.effects, None)


def _fit(figure: "Figure") -> str:
    caption = "The function, beside the data."
    return markup.figure(Exhibit("The fit", caption, figure))


def _write(idata: xr.DataTree, title: str, body: str, path: Path) -> None:
    page = markup.document(title, body, str(idata.attrs["bayesgp_version"]))
    path.write_text(page, encoding="utf-8")


def _model(examination: Examination) -> str:
    idata, structure = examination.idata, examination.posterior.structure
    if (process := structure.process).is_linear:
        function = f"a weighted sum of {process.linear.width} features, with Gaussian weights"
    else:
        function = "a mean function plus a Gaussian process"
    sizes = idata["posterior"].sizes
    method = _METHODS[examination.posterior.run.sampler].format(
        chains=sizes.get("chain", 1), draws=sizes.get("draw", 1)
    )
    days = (
        " Times count in days." if any(column.is_time for column in process.schema.columns) else ""
    )
    scale = (
        ""
        if structure.observation_model.link.is_identity
        else f" Sizes are those of {structure.modelled}."
    )
    rows = "".join(
        f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>"
        for name, text in structure.descriptions.items()
    )
    return f"""<h2>The model</h2>
<p>{escape(structure.modelled)} is {function}, observed with
{escape(structure.observation_model.in_words)}. {method}
{escape(str(examination.posterior.run.additions))}</p>
<p><code>{escape(structure.title)}</code></p>
<p>These are its hyperparameters and their priors, in the data's units.{days}{escape(scale)}</p>
<table class="priors">{rows}</table>"""
