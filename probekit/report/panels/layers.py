"""A signal by layer and step, where a probe sweeps the layers. Its parts are named `sparse.3`."""

from collections import defaultdict

from probekit.report.privacy import scrubbed
from probekit.report.shown_curves import shown_names

from . import Panel, ReportData, Section, files_beside


def _section(report: ReportData) -> Section | None:
    if report.findings is None:
        return None
    first_run = next(iter(report.findings.metrics.runs.values()))
    found = defaultdict(list)
    for index, name in enumerate(shown_names(report.findings)):
        sweep, _, layer = name.probe.partition(".")
        if layer and name in first_run:
            found[f"{sweep}: {name.metric}"].append((layer, index))
    sweeps = {title: layers for title, layers in sorted(found.items()) if len(layers) > 1}
    if not sweeps:
        return None
    return Section("By layer", *files_beside(__file__), data={"sweeps": scrubbed(sweeps)})


PANEL = Panel(section=_section)
