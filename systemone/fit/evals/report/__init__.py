"""An evaluation as one HTML page that needs no network."""

from systemone.fit.evals.report.page import render_report

__all__ = ["render_report"]
