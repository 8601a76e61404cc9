"""Nanda et al.'s figures: the progress measures with the three phases, and the Fourier spectra."""

from itertools import pairwise

import numpy as np

from probekit.stats.phases import phases_of
from probekit.stats.schema import HINDSIGHT_PROBE, MODEL_PROBE, PLAIN_PROBE, Name
from probekit.stats.table import Trace, Traces

from .layout import Panels
from .style import BLUE, GREEN, ORANGE, VERMILION, Figure, tidy
from .wording import phase_ends

MODEL, HINDSIGHT, PLAIN = MODEL_PROBE, HINDSIGHT_PROBE, PLAIN_PROBE
PANELS = {
    "accuracy": [(MODEL, "train_acc"), (MODEL, "test_acc")],
    "loss": [
        (MODEL, "train_loss"),
        (MODEL, "test_loss"),
        (HINDSIGHT, "restricted_loss"),
        (HINDSIGHT, "excluded_loss"),
    ],
    "Gini of Fourier norms": [(PLAIN, "embed_gini"), (PLAIN, "neuron_logit_gini")],
    "weight norm": [(PLAIN, "weight_norm")],
    "fits": [(HINDSIGHT, "single_frequency_neurons"), (HINDSIGHT, "trig_variance_explained")],
}
PHASE_SHADES = ("0.8", "0.94", "0.8")


def progress_figure(traces: Traces) -> Figure:
    shown = {title: [Name(*n) for n in names if n in traces] for title, names in PANELS.items()}
    shown = {title: names for title, names in shown.items() if names}
    steps = traces[shown["loss"][0]].steps
    panels = Panels(list(shown), steps, columns=3, height=2.4)
    phases = phases_of(traces)
    spans = list(pairwise((steps[0], *(phases or ()))))
    for axes, (title, names) in zip(panels.axes, shown.items(), strict=True):
        for name, colour in zip(names, (BLUE, VERMILION, GREEN, ORANGE), strict=False):
            legend = name.metric + "*" * (name.probe == HINDSIGHT)
            axes.plot(traces[name].steps, traces[name].mean, color=colour, label=legend)
        axes.set_yscale("log" if title == "loss" else "linear")
        axes.legend(fontsize=8, frameon=False)
        for (start, end), shade in zip(spans, PHASE_SHADES, strict=False):
            axes.axvspan(start, end, color=shade, linewidth=0, zorder=0)
    heading = (
        f"Shaded in turn: {phase_ends(phases)}" if phases else "No phases: the run did not grok"
    )
    figure = panels.arrange(heading, lines_below=1)
    figure.supxlabel(
        "* uses the final checkpoint's key frequencies, so it can't forecast", fontsize=9
    )
    return figure


def spectra_figure(spectra: dict[str, list[Trace]]) -> Figure:
    figure = Figure(figsize=(4.2 * len(spectra), 3.2), layout="constrained")
    for index, (title, by_frequency) in enumerate(spectra.items()):
        values = [trace.mean[-1] for trace in by_frequency]
        axes = figure.add_subplot(1, len(spectra), index + 1)
        axes.bar(np.arange(len(values)) + 1, values, color=BLUE, log=title.startswith("Loss"))
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_xlabel("frequency, at the last checkpoint")
        tidy(axes)
    return figure
