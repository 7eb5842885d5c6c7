"""Lays out the report. Everything that comes from the user passes through `escape`."""

import base64
import io
import warnings
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from bayesgp.checks.examination import Examination
from bayesgp.plots.fit import plot_fit
from bayesgp.report.figures import Exhibit, exhibits
from bayesgp.runtime.settings import standard_settings
from bayesgp.trace.files import PathLike, replacing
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
def write_report(idata: xr.DataTree, path: PathLike) -> None:
    """Write one HTML file, with its figures inside: the model, the verdicts, the fit and checks.

    Examples
    --------
    >>> bg.write_report(idata, folder / "report.html")
    """
    with replacing(path) as temporary:  # first, so that a bad path costs no time
        write_page(Examination(idata), plot_fit(idata), temporary)


def write_page(examination: Examination, fit_figure: "Figure", path: Path) -> None:
    """Write the report, from checks and a figure of the fit that have already been made."""
    idata, schema = examination.idata, examination.posterior.process.schema
    title = escape(f"{schema.y_names} against {', '.join(schema.given_names)}")
    fit = Exhibit("The fit", "The function, and where a new observation would fall.", fit_figure)
    with warnings.catch_warnings(action="ignore"):  # ArviZ's repeat what the verdicts say
        table = summary(idata).to_html(border=0, na_rep="")
        figures = [_exhibit(fit), *map(_exhibit, exhibits(examination))]
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{files(__package__).joinpath("style.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<h1>{title}</h1>
<section class="verdict {"trusted" if examination.report.ok else "doubted"}">
{examination.report.as_html()}
</section>
{figures[0]}
{_model(examination)}
<h2>Posterior summary</h2>
<div class="wide">{table}</div>
{"".join(f"<p>{escape(sentence)}</p>" for sentence in dates_in_words(idata))}
{"".join(figures[1:])}
<footer>Fitted with bayesgp {escape(str(idata.attrs["bayesgp_version"]))}.</footer>
</body>
</html>
"""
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


def _exhibit(exhibit: Exhibit) -> str:
    import matplotlib.pyplot as plt

    text = f"<h2>{escape(exhibit.title)}</h2>\n<p>{escape(exhibit.caption)}</p>\n"
    if exhibit.figure is None:
        return text
    image = io.BytesIO()
    exhibit.figure.savefig(image, format="png", dpi=130)
    plt.close(exhibit.figure)
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return f'{text}<img alt="{escape(exhibit.title)}" src="{source}">\n'
