"""What a check found, and how findings print."""

import html
import shutil
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from bayesgp.base.errors import printable

type Verdict = Literal["ok", "note", "fail", "n/a"]
#: A longer name does not widen its column.
_MOST_NAME = 30


@dataclass(frozen=True)
class Finding:
    """One check's verdict, what it measured, and what to try. Only "fail" makes `ok` false."""

    verdict: Verdict
    evidence: str
    remedy: str = ""
    #: The share of replicated data sets that look at least as bad, where the check has one.
    p_value: float | None = None
    #: For a forecast, its mean error over the naive forecast's.
    against_naive: float | None = None

    @property
    def ok(self) -> bool:
        """True unless the verdict is "fail"."""
        return self.verdict != "fail"

    @property
    def message(self) -> str:
        """The evidence, and then the remedy."""
        return f"{self.evidence} {self.remedy}".strip()


def not_applicable(reason: str) -> Finding:
    """The finding of a check that cannot be made, for this reason."""
    return Finding("n/a", f"Does not apply: {reason}.")


@dataclass(frozen=True, repr=False)
class Report:
    """`findings` maps each check's name to its `Finding`; `ok` says that none failed."""

    findings: Mapping[str, Finding]

    @property
    def ok(self) -> bool:
        """True unless some finding fails."""
        return all(finding.ok for finding in self.findings.values())

    @property
    def headline(self) -> str:
        """One sentence that says whether to trust the fit, and which checks failed."""
        failed = [name for name, finding in self.findings.items() if not finding.ok]
        if not failed:
            # Only a forecast that was tested by refits has a p-value.
            is_tested = getattr(self.findings.get("forecast"), "p_value", None) is not None
            scope = ", and forecasts up to the horizon" if is_tested else " only"
            return (
                "The checks found no reason to distrust this fit. They cover predictions within "
                f"the data's range{scope}."
            )
        return f"Do not trust this fit yet: it fails {', '.join(failed)}."

    def __repr__(self) -> str:
        return self.shown(self.findings)

    def shown(self, findings: Mapping[str, Finding]) -> str:
        """The headline and these of its findings, as text for a terminal."""
        margin = min(max(map(len, findings)), _MOST_NAME) + 8
        width = min(max(shutil.get_terminal_size().columns, 70), 110)
        lines = [textwrap.fill(self.headline, width), ""]
        for name, finding in findings.items():
            verdict = finding.verdict if finding.ok else finding.verdict.upper()
            start = f"{name:<{margin - 8}}  {verdict:<6}"
            for text in filter(None, [finding.evidence, finding.remedy and f"-> {finding.remedy}"]):
                lines += textwrap.wrap(
                    text, width, initial_indent=start, subsequent_indent=" " * margin
                )
                start = " " * margin
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        return self.as_html()

    def as_html(self) -> str:
        """The headline and the table of findings, as notebooks and the report show them."""
        colours = {"ok": "#1a7f37", "note": "#9a6700", "fail": "#cf222e", "n/a": "#6e7781"}
        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {left}>{html.escape(name)}</th>"
            f'<td style="color:{colours[finding.verdict]}"><b>{finding.verdict}</b></td>'
            f"<td {left}>{html.escape(finding.evidence)} "
            f"<em>{html.escape(finding.remedy)}</em></td></tr>"
            for name, finding in self.findings.items()
        )
        # The two classes keep a notebook from reading dollar signs as mathematics.
        classes = "findings tex2jax_ignore mathjax_ignore"
        headline = html.escape(self.headline, quote=False)
        return f'<p><strong>{headline}</strong></p><table class="{classes}">{rows}</table>'
