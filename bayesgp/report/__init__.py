"""One self-contained HTML page about a fit."""

from bayesgp.report.page import write_page, write_report

__all__ = ["write_page", "write_report"]
