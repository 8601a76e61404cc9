"""The panel of Fourier spectra: at the last checkpoint in a figure, and by step on the page."""

from itertools import count, takewhile
from typing import NamedTuple

from probekit.report.figures import BLUE, Figure, new_figure, tidy
from probekit.report.panels import Panel, ReportData, Section, files_beside
from probekit.report.shown_curves import numbers
from probekit.stats.schema import SPECTRUM_PROBE, Name
from probekit.stats.table import Trace, Traces

MOST_STEPS = 100


class Spectrum(NamedTuple):
    title: str
    is_logarithmic: bool = False


SPECTRA = {
    "embed_norm": Spectrum("Fourier norm of the embedding"),
    "neuron_logit_norm": Spectrum("Fourier norm of the neuron-to-logit map"),
    "ablated_loss": Spectrum("Loss with one frequency ablated", is_logarithmic=True),
}


def _spectra_in(traces: Traces) -> dict[Spectrum, list[Trace]]:
    """The traces of frequencies 1, 2 and so on."""
    found = {}
    for prefix, spectrum in SPECTRA.items():
        names = (Name(SPECTRUM_PROBE, f"{prefix}_{frequency}") for frequency in count(1))
        if own := [traces[name] for name in takewhile(traces.__contains__, names)]:
            found[spectrum] = own
    return found


def _figures(report: ReportData) -> dict[str, Figure]:
    if not (spectra := _spectra_in(report.only_run)):
        return {}
    figure = new_figure(4.2 * len(spectra), 3.2)
    for index, (spectrum, by_frequency) in enumerate(spectra.items()):
        values = [trace.mean[-1] for trace in by_frequency]
        axes = figure.add_subplot(1, len(spectra), index + 1)
        axes.bar(range(1, len(values) + 1), values, color=BLUE, log=spectrum.is_logarithmic)
        axes.set_title(spectrum.title, fontsize=10, loc="left")
        axes.set_xlabel("frequency, at the last checkpoint")
        axes.locator_params("x", integer=True)
        tidy(axes)
    return {"fourier_spectra": figure}


def _section(report: ReportData) -> Section | None:
    spectra = [
        {
            **spectrum._asdict(),
            "steps": by_frequency[0].thinned(MOST_STEPS).steps.tolist(),
            "values": [numbers(trace.thinned(MOST_STEPS).mean) for trace in by_frequency],
        }
        for spectrum, by_frequency in _spectra_in(report.only_run).items()
    ]
    if not spectra:
        return None
    return Section("Fourier spectra", *files_beside(__file__), data={"spectra": spectra})


PANEL = Panel(_figures, _section)
