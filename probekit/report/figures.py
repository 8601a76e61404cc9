"""Which figures a result has, and their files."""

import io
import re
from typing import Any

import matplotlib
import numpy as np
from matplotlib.text import Text

from probekit.stats.findings import Findings
from probekit.stats.phases import EXCLUDED_LOSS
from probekit.stats.schema import PLAIN_PROBE, Name

from .effects import effects_figure, leadlag_heatmap
from .progress_figure import progress_figure, spectra_figure
from .spectra import spectra_of
from .style import Figure, label
from .timelines import run_timelines, study_timelines
from .wording import strongest

MOST_PANELS, MOST_EFFECTS, MOST_PROBES = 23, 40, 12
FORMATS: dict[str, dict[str, Any]] = {"png": {"pil_kwargs": {"compress_level": 3}}, "pdf": {}}


def _by_probe(findings: Findings) -> dict[str, list[Name]]:
    """The signals that change. Where there are too many to draw, the strongest come first."""
    place = {each.name: place for place, each in enumerate(strongest(findings))}
    found: dict[str, list[Name]] = {}
    for name in (each.name for each in findings.signal_tests):
        if any(
            name in traces and np.ptp(traces[name].mean)
            for traces in findings.metrics.runs.values()
        ):
            found.setdefault(name.probe, []).append(name)

    def rank(name: Name) -> tuple[bool, int]:
        return name in findings.metrics.rates, place.get(name, len(place))

    probes = sorted(found, key=lambda probe: min(map(rank, found[probe])))[:MOST_PROBES]
    kept = {name for probe in probes for name in sorted(found[probe], key=rank)[:MOST_PANELS]}
    return {
        probe: [n for n in names if n in kept] for probe, names in found.items() if probe in probes
    }


def draw_figures(findings: Findings) -> dict[str, Figure]:
    """By file name."""
    runs, emergence = findings.metrics.runs, findings.emergence
    timelines = run_timelines if len(runs) == 1 else study_timelines
    by_probe = _by_probe(findings)
    figures = {}
    for probe, names in by_probe.items():
        stem = re.sub(r"[^\w.-]", "_", probe).lstrip(".")[:100]
        heading = "signals" if probe == PLAIN_PROBE else f"probe {label(probe)}"
        figures[f"{stem}_timelines"] = timelines(findings, heading, names)
        if emergence:
            title = heading[0].upper() + heading[1:]
            figures[f"{stem}_leadlag"] = leadlag_heatmap(findings, title, names, emergence.target)
    if emergence and not by_probe and findings.metrics.has_timeline(emergence.target):
        figures["capability"] = timelines(findings, "the capability", [])
    if emergence and (tested := strongest(findings)):
        figures["effects"] = effects_figure(tested[:MOST_EFFECTS], emergence.target)
    if len(runs) == 1:
        (traces,) = runs.values()
        if findings.metrics.has_timeline(EXCLUDED_LOSS):
            figures["progress_measures"] = progress_figure(traces)
        if spectra := spectra_of(traces):
            figures["fourier_spectra"] = spectra_figure(spectra)
    return figures


def _drop_ligatures(figure: Figure) -> None:
    """From Matplotlib 3.11, the "ff" of one name would make a PDF embed its font twice."""
    if hasattr(Text, "set_fontfeatures"):
        for text in figure.findobj(Text):
            text.set_fontfeatures(["-liga"])


def figure_files(figures: dict[str, Figure]) -> dict[str, bytes]:
    files = {}
    # Publishers ask for TrueType fonts. A true minus sign would make a PDF embed its font twice.
    with matplotlib.rc_context({"pdf.fonttype": 42, "axes.unicode_minus": False}):
        for name, figure in figures.items():
            _drop_ligatures(figure)
            for form, options in FORMATS.items():
                content = io.BytesIO()
                figure.savefig(content, format=form, dpi=150, **options)
                files[f"figures/{name}.{form}"] = content.getvalue()
                # A layout engine is slow, and one pass has settled it.
                figure.set_layout_engine("none")
    return files
