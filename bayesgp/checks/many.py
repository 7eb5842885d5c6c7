"""The checks of many series, as one report that lists the worst first."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from bayesgp.base.arguments import Seed
from bayesgp.base.errors import listing, warn
from bayesgp.checks.examination import Examination
from bayesgp.checks.findings import Finding, Report
from bayesgp.fitting.many import FIT_SECONDS
from bayesgp.forecasting.backtest import ORIGINS
from bayesgp.forecasting.splits import TooShort
from bayesgp.runtime.each_series import for_each_series, with_generators
from bayesgp.runtime.workers import Workers
from bayesgp.trace.many import Many

_SECONDS_EACH = 0.5


@dataclass(frozen=True, repr=False)
class SeriesReport(Report):
    """`findings` has one for each series, by its label, and `reports` has each one's own."""

    reports: Mapping[str, Report]

    @property
    def headline(self) -> str:
        total = len(self.findings)
        if not (failed := [label for label, each in self.findings.items() if not each.ok]):
            return f"The checks found no reason to distrust any of the {total:,} series."
        return (
            f"Do not trust {len(failed):,} of the {total:,} series yet: {listing(failed, 5)}. "
            "Chance alone fails up to one sound fit in ten."
        )


def check_each(
    many: Many, horizon: int | None, random_seed: Seed, cores: int | None, progressbar: bool = False
) -> SeriesReport:
    """Check every series. One that is too short for the horizon is checked without it."""
    jobs = with_generators(many.traces, random_seed)
    seconds = _SECONDS_EACH + (ORIGINS * FIT_SECONDS if horizon else 0)
    reports, failures = for_each_series(
        partial(_report, horizon), jobs, Workers(cores, progressbar), "Checking", seconds
    )
    findings = {
        label: Finding("fail", f"It could not be {done}: {reason}.")
        for done, reasons in {"fitted": many.failures, "checked": failures}.items()
        for label, reason in reasons.items()
    }
    ranked = sorted(reports, key=lambda label: _badness(reports[label]), reverse=True)
    return SeriesReport(findings | {label: _in_brief(reports[label]) for label in ranked}, reports)


def _report(
    horizon: int | None, job: tuple[xr.DataTree, np.random.Generator], cores: int | None
) -> Report:
    try:
        return Examination(*job, cores, horizon).report
    except TooShort as reason:
        warn(f"there is no backtest, because {reason}")
        return Examination(*job, cores).report


def _badness(report: Report) -> tuple[bool, bool, float]:
    """A failed backtest is worst, then any other failure; and next, the error against naive."""
    forecast = report.findings["forecast"]
    return not forecast.ok, not report.ok, forecast.against_naive or 0.0


def _in_brief(report: Report) -> Finding:
    forecast = report.findings["forecast"]
    ratio, evidence = forecast.against_naive, []
    if ratio is not None:
        test = "In a backtest" if forecast.p_value is not None else "On rows that it has seen"
        evidence.append(f"{test}, its error is {ratio:.2f} times the naive forecast's.")
    failed = {name: finding for name, finding in report.findings.items() if not finding.ok}
    evidence += [f"It fails {name}: {finding.evidence}" for name, finding in failed.items()]
    remedy = next((finding.remedy for finding in failed.values()), "")
    text = " ".join(evidence) or "It passes every check."
    return Finding("fail" if failed else "ok", text, remedy, against_naive=ratio)
