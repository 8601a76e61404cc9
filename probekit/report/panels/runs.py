"""A study's runs side by side: the step of each one's event, by configuration."""

from . import Panel, ReportData, Section, files_beside


def _section(report: ReportData) -> Section | None:
    if report.findings is None or len(report.findings.metrics.runs) < 2:
        return None
    return Section("The runs, side by side", *files_beside(__file__))


PANEL = Panel(section=_section)
