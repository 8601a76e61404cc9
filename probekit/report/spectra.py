"""The Fourier spectra in a run's table, for the figure and for the page."""

from itertools import count, takewhile

from probekit.stats.schema import SPECTRUM_PROBE, Name
from probekit.stats.table import Trace, Traces

TITLES = {
    "embed_norm": "Fourier norm of the embedding",
    "neuron_logit_norm": "Fourier norm of the neuron-to-logit map",
    "ablated_loss": "Loss with one frequency ablated",
}


def spectra_of(traces: Traces) -> dict[str, list[Trace]]:
    """By title, the traces of frequencies 1, 2 and so on."""
    found = {}
    for prefix, title in TITLES.items():
        names = (Name(SPECTRUM_PROBE, f"{prefix}_{frequency}") for frequency in count(1))
        if own := [traces[name] for name in takewhile(traces.__contains__, names)]:
            found[title] = own
    return found
