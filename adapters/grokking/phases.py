"""Nanda et al.'s three phases of grokking, read off the progress measures afterwards.

Their panel adds them to the summary, shades them on the page's timelines, and draws the measures.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from probekit.report.figures import BLUE, GREEN, ORANGE, VERMILION, Figure, step_grid
from probekit.report.panels import Panel, ReportData, Section
from probekit.stats.findings import Findings
from probekit.stats.schema import HINDSIGHT_PROBE, MODEL_PROBE, PLAIN_PROBE, Name
from probekit.stats.table import Traces

RESTRICTED_LOSS = Name(HINDSIGHT_PROBE, "restricted_loss")
EXCLUDED_LOSS = Name(HINDSIGHT_PROBE, "excluded_loss")
ACCURACY, LOSS = Name(MODEL_PROBE, "test_acc"), Name(MODEL_PROBE, "test_loss")
GROKKED = 0.9
JUMP_SHARE, SETTLED_SHARE = 0.25, 0.9
PLOTS = {
    "accuracy": [Name(MODEL_PROBE, "train_acc"), ACCURACY],
    "loss": [Name(MODEL_PROBE, "train_loss"), LOSS, RESTRICTED_LOSS, EXCLUDED_LOSS],
    "Gini of Fourier norms": [
        Name(PLAIN_PROBE, "embed_gini"),
        Name(PLAIN_PROBE, "neuron_logit_gini"),
    ],
    "weight norm": [Name(PLAIN_PROBE, "weight_norm")],
    "fits": [
        Name(HINDSIGHT_PROBE, "single_frequency_neurons"),
        Name(HINDSIGHT_PROBE, "trig_variance_explained"),
    ],
}
SHADES = ("0.8", "0.94", "0.8")


class Phases(NamedTuple):
    """The step at which each ends."""

    memorisation: int
    """The excluded loss is lowest: from here the model leans on the key frequencies."""
    circuit_formation: int
    """Test accuracy has come a quarter of the way from there."""
    cleanup: int
    """The log of the test loss has made nine tenths of its fall."""

    @property
    def ends(self) -> dict[str, int]:
        return {name.replace("_", " "): step for name, step in self._asdict().items()}

    def __str__(self) -> str:
        return ", ".join(f"{name} until {step:,}" for name, step in self.ends.items())


def phases_of(traces: Traces) -> Phases | None:
    """None for a run that has no progress measures, or that didn't grok while they were taken."""
    if not {EXCLUDED_LOSS, ACCURACY, LOSS} <= traces.keys():
        return None
    steps, _, accuracy = traces[ACCURACY]
    excluded = traces[EXCLUDED_LOSS]
    loss = np.log(traces[LOSS].mean.clip(1e-300))
    in_step = len(steps) == len(excluded.steps) == len(loss)
    if not in_step or not accuracy[0] < GROKKED < accuracy[-1]:
        return None
    first = int(excluded.mean[: np.argmax(accuracy > GROKKED)].argmin())
    waiting = accuracy < accuracy[first] + JUMP_SHARE * (accuracy[-1] - accuracy[first])
    second = int(np.flatnonzero(waiting)[-1]) if waiting.any() else first
    settled = loss[second:] <= loss[second] + SETTLED_SHARE * (loss[second:].min() - loss[second])
    return Phases(int(steps[first]), int(steps[second]), int(steps[second + settled.argmax()]))


def _figures(report: ReportData) -> dict[str, Figure]:
    traces = report.only_run
    if EXCLUDED_LOSS not in traces or len(traces[EXCLUDED_LOSS].steps) < 2:
        return {}
    shown = {title: [name for name in names if name in traces] for title, names in PLOTS.items()}
    shown = {title: names for title, names in shown.items() if names}
    steps, phases = traces[shown["loss"][0]].steps, phases_of(traces)
    heading = f"Shaded in turn: {phases}" if phases else "No phases: the run did not grok"
    figure, grid = step_grid(heading, list(shown), steps, columns=3, height=2.9)
    spans = list(pairwise((steps[0], *(phases or ()))))
    for axes, (title, names) in zip(grid, shown.items(), strict=True):
        for name, colour in zip(names, (BLUE, VERMILION, GREEN, ORANGE), strict=False):
            legend = name.metric + "*" * (name.probe == HINDSIGHT_PROBE)
            axes.plot(traces[name].steps, traces[name].mean, color=colour, label=legend)
        axes.set_yscale("log" if title == "loss" else "linear")
        axes.legend(fontsize=8, edgecolor="none")
        for (start, end), shade in zip(spans, SHADES, strict=False):
            axes.axvspan(start, end, color=shade, linewidth=0, zorder=0)
    figure.supxlabel(
        "* uses the final checkpoint's key frequencies, so it can't forecast", fontsize=9
    )
    return {"progress_measures": figure}


def _section(report: ReportData) -> Section | None:
    if not (phases := phases_of(report.only_run)):
        return None
    opening = [str(RESTRICTED_LOSS), str(EXCLUDED_LOSS)]
    return Section(data={"shaded_until": phases.ends, "opening_curves": opening})


def _summary(findings: Findings) -> dict[str, Any]:
    by_run = {
        run: phases._asdict()
        for run, traces in findings.metrics.runs.items()
        if (phases := phases_of(traces))
    }
    return {"phases": by_run} if by_run else {}


def _lines(findings: Findings) -> list[str]:
    run, *others = findings.events
    phases = None if others else phases_of(findings.metrics.runs[run])
    return [f"phases: {phases}"] if phases else []


PANEL = Panel(_figures, _section, _summary, _lines)
