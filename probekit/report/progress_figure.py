"""Nanda et al.'s figures: the progress measures with the three phases, and the Fourier spectra."""

import numpy as np

from probekit.stats.phases import phases_of
from probekit.stats.settings import HINDSIGHT_PROBE, MODEL_PROBE, PLAIN_PROBE, SPECTRUM_PROBE
from probekit.stats.table import Name, Traces, Values

from .style import BLUE, GREEN, ORANGE, VERMILION, Figure, panels, tidy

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
SPECTRA = {
    "embed_norm": "Fourier norm of the embedding",
    "neuron_logit_norm": "Fourier norm of the neuron-to-logit map",
    "ablated_loss": "Loss with one frequency ablated",
}


def progress_figure(traces: Traces) -> Figure:
    shown = {title: [Name(*n) for n in names if n in traces] for title, names in PANELS.items()}
    shown = {title: names for title, names in shown.items() if names}
    steps = traces[shown["loss"][0]].steps
    figure, each_axes = panels(list(shown), steps, columns=3, height=3)
    phases = phases_of(traces)
    for axes, (title, names) in zip(each_axes, shown.items(), strict=True):
        for name, colour in zip(names, (BLUE, VERMILION, GREEN, ORANGE), strict=False):
            legend = name.metric + "*" * (name.probe == HINDSIGHT)
            axes.plot(traces[name].steps, traces[name].mean, color=colour, label=legend)
        axes.set_yscale("log" if title == "loss" else "linear")
        axes.legend(fontsize=8, frameon=False)
        for number, (start, end) in enumerate(
            zip((steps[0], *phases), phases, strict=False) if phases else ()
        ):
            axes.axvspan(start, end, color=("0.8", "0.94", "0.8")[number], linewidth=0, zorder=0)
    ends = phases._asdict().items() if phases else ()
    heading = ", ".join(f"{name.replace('_', ' ')} until {step:,}" for name, step in ends)
    figure.suptitle(
        f"Shaded in turn: {heading}" if heading else "No phases: the run did not grok", fontsize=11
    )
    figure.supxlabel(
        "* uses the final checkpoint's key frequencies, so it can't forecast", fontsize=9
    )
    return figure


def last_spectra(traces: Traces) -> dict[str, Values]:
    """By title, the last checkpoint's value at frequencies 1, 2 and so on."""
    found: dict[str, Values] = {}
    for prefix, title in SPECTRA.items():
        values: list[float] = []
        while (name := Name(SPECTRUM_PROBE, f"{prefix}_{len(values) + 1}")) in traces:
            values.append(traces[name].mean[-1])
        found |= {title: np.array(values)} if values else {}
    return found


def spectra_figure(spectra: dict[str, Values]) -> Figure:
    figure = Figure(figsize=(4.2 * len(spectra), 3.2), layout="constrained")
    for index, (title, values) in enumerate(spectra.items()):
        axes = figure.add_subplot(1, len(spectra), index + 1)
        axes.bar(np.arange(len(values)) + 1, values, color=BLUE, log=title.startswith("Loss"))
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_xlabel("frequency, at the last checkpoint")
        tidy(axes)
    return figure
