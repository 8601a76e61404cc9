"""A forecaster's scores: in words, against what happened, and against how early it was asked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probekit.errors import printable
from probekit.report.figures import (
    BLUE,
    GREEN,
    ORANGE,
    VERMILION,
    Axes,
    Figure,
    new_figure,
    short_numbers,
    tidy,
)
from probekit.report.privacy import scrubbed
from probekit.report.shown_curves import numbers
from probekit.report.wording import LISTED, counted
from probekit.stats.settings import HEADLINE_SHARE

from . import Panel, ReportData, Section, files_beside

PAGE_COLUMNS = ("share", "true_step", "expected_step", "low", "high", "emerged")
COMPARISONS = {
    "weight_norm": (GREEN, "weight norm"),
    "without_saes": (ORANGE, "without SAE signals"),
}


def percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.1%}"


def forecast_lines(scores: Mapping[str, Any]) -> list[str]:
    """Of the content of `forecast.json`."""
    names = scores["rests_on"]
    signals = (
        counted(len(names), "signal") if len(names) > LISTED else ", ".join(names) or "no signal"
    )
    lines = [
        f"Forecasts of {scores['capability']}, from {signals}, on "
        f"{counted(scores['all_runs'], 'held-out run')}."
    ]
    if scores["runs"]:
        lines += [
            f"At half of the usual delay, {counted(scores['runs'], 'run')} had not emerged.",
            f"For the {scores['events']:,} that went on to, the median error in the step is "
            f"{percent(scores['median_error_emerged'])}; the best baseline without internals has "
            f"{percent(scores['baseline_error_emerged'])}.",
            f"Over all, it is {percent(scores['median_error'])} against "
            f"{percent(scores['baseline_error'])}, where a run that is rightly forecast past the "
            "budget counts as exact.",
            f"The 90% interval held for {percent(scores['coverage'])} of all, "
            f"and {percent(scores['coverage_emerged'])} of those that emerged.",
        ]
    else:
        lines.append("No run was still waiting at half of its configuration's usual delay.")
    if scores["detection_rate"] is not None:
        detected = percent(scores["detection_rate"])
        lines.append(f"An alarm announced {detected} of the events before their rise.")
    if scores["controls"]:
        lines.append(
            f"It was false on {percent(scores['false_alarm_rate'])} of "
            f"{counted(scores['controls'], 'control')}, {scores['hard_controls']:,} of them hard."
        )
    else:
        lines.append(
            "No run went the whole budget without an event, so false alarms can't be counted."
        )
    if scores["unlike_share"]:
        unlike = percent(scores["unlike_share"])
        lines.append(f"{unlike} of the scored runs are unlike those that it was fitted on.")
    if scores["left_out_as_fitted_on"]:
        count = counted(scores["left_out_as_fitted_on"], "run")
        lines.append(f"Left out, since it was fitted on them: {count}.")
    if scores["left_out_as_cut_short"]:
        count = counted(scores["left_out_as_cut_short"], "run")
        lines.append(f"Not scored, for ending before the budget with no event: {count}.")
    for name, own in scores.get("held_out", {}).items():
        lines.append(
            f"With {name} held out, on runs that emerged: error "
            f"{percent(own['median_error_emerged'])} against "
            f"{percent(own['baseline_error_emerged'])}, coverage "
            f"{percent(own['coverage_emerged'])}."
        )
    return [printable(line) for line in lines]


def _against_truth(axes: Axes, rows: pd.DataFrame, budget: float) -> None:
    top = 1.25 * budget
    axes.plot([0, top], [0, top], color="0.6", linewidth=0.8)
    axes.axhline(budget, color="0.6", linewidth=0.8, linestyle=":")
    emerged, censored = (rows[rows["emerged"] == flag] for flag in (True, False))
    highs = emerged["high"].clip(upper=top)
    axes.vlines(emerged["true_step"], emerged["low"], highs, color=BLUE, alpha=0.15, linewidth=0.8)
    for own, colour, marker, legend in (
        (emerged, BLUE, "o", "emerged"),
        (censored, VERMILION, ">", "no event by then"),
    ):
        points = own["true_step"], own["expected_step"].clip(upper=top)
        axes.plot(*points, marker, color=colour, markersize=3, label=legend, clip_on=False)
    axes.set(xlim=(0, 1.05 * budget), ylim=(0, top))
    axes.set(xlabel="true step", ylabel="forecast step, with 90% interval")
    axes.set_title("At half of the usual delay", fontsize=11, loc="left")
    axes.xaxis.set_major_formatter(short_numbers())
    axes.yaxis.set_major_formatter(short_numbers())


def _errors_by_share(axes: Axes, scores: Mapping[str, Any]) -> None:
    rows = scores["by_share"]
    shares = [row["share"] for row in rows]

    def line(values: list[float | None], colour: str, legend: str) -> None:
        axes.plot(shares, np.array(values, float), "o-", color=colour, markersize=3, label=legend)

    line([row["median_error_emerged"] for row in rows], BLUE, "forecaster")
    line([row["baseline_error_emerged"] for row in rows], "0.4", "best baseline without internals")
    for name, (colour, legend) in COMPARISONS.items():
        if name in scores["comparisons"]:
            line([row["comparisons_emerged"][name] for row in rows], colour, legend)
    axes.set(ylim=(0, None), ylabel="median error")
    axes.set_xlabel("when the forecast is made, as a share of the usual delay")
    axes.set_title("Runs that went on to emerge", fontsize=11, loc="left")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def _figures(report: ReportData) -> dict[str, Figure]:
    scores, scored = report.scores, report.scored
    if scored is None or (rows := scored[scored["share"] == HEADLINE_SHARE]).empty:
        return {}
    figure = new_figure(10, 4.4)
    left, right = figure.subplots(1, 2)
    _against_truth(left, rows, scores["budget"])
    _errors_by_share(right, scores)
    for axes in left, right:
        axes.legend(frameon=False, fontsize=9)
        tidy(axes)
    return {"forecasts": figure}


def _section(report: ReportData) -> Section | None:
    if (scored := report.scored) is None:
        return None
    forecast = {name: numbers(scored[name]) for name in PAGE_COLUMNS} | {
        "budget": report.scores["budget"],
        "by_share": report.scores["by_share"],
        "run": scrubbed(scored["run"].astype(str).tolist()),
    }
    return Section(
        "Forecasts against what happened",
        *files_beside(__file__),
        data={"forecast": forecast},
        context={"lines": forecast_lines(report.scores)},
    )


PANEL = Panel(_figures, _section)
