"""The pieces of a page. Everything that comes from the user passes through `escape`."""

import base64
import io
from html import escape
from importlib.resources import files

import numpy as np
import pandas as pd

from bayesgp.checks.findings import Report
from bayesgp.report.figures import Exhibit

_MOST_ROWS = 60
_DIGITS = 4


def document(title: str, body: str, version: str) -> str:
    """A whole page, which needs no other file."""
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{files(__package__).joinpath("style.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{body}
<footer>Fitted with bayesgp {escape(version)}.</footer>
</body>
</html>
"""


def heading(title: str, caption: str) -> str:
    """The start of a section."""
    return f"<h2>{escape(title)}</h2>\n<p>{escape(caption)}</p>\n"


def verdict(report: Report) -> str:
    """The findings, in a box whose colour says whether to trust the fit."""
    kind = "trusted" if report.ok else "doubted"
    return f'<section class="verdict {kind}">\n{report.as_html()}\n</section>\n'


def doubt(report: Report) -> str:
    """The headline alone of a report that has failures."""
    return f'<section class="verdict doubted"><p>{escape(report.headline)}</p></section>\n'


def figure(exhibit: Exhibit) -> str:
    """A section with its figure inside, which is then closed."""
    import matplotlib.pyplot as plt

    text = heading(exhibit.title, exhibit.caption)
    if exhibit.figure is None:
        return text
    image = io.BytesIO()
    exhibit.figure.savefig(image, format="png", dpi=130)
    plt.close(exhibit.figure)
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return f'{text}<img alt="{escape(exhibit.title)}" src="{source}">\n'


def table(frame: pd.DataFrame, most_rows: int | None = _MOST_ROWS) -> str:
    """A table's columns, without its index. A long one keeps only its two ends."""
    html = frame.to_html(border=0, index=False, na_rep="", max_rows=most_rows, float_format=rounded)
    return f'<div class="wide">{html}</div>\n'


def rounded(value: float) -> str:
    """A number for reading: four digits, or all of its whole part."""
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{_DIGITS}g}"
    decimals = max(_DIGITS - 1 - int(np.floor(np.log10(abs(value)))), 0)
    return f"{value:,.{0 if value % 1 == 0 else decimals}f}"
