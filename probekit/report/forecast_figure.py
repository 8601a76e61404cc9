"""Forecasts against what happened, and their error against how early they were made."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probekit.stats.settings import HEADLINE_SHARE

from .style import BLUE, GREEN, ORANGE, VERMILION, Figure, short_numbers, tidy

COMPARISONS = {
    "weight_norm": (GREEN, "weight norm"),
    "without_saes": (ORANGE, "without SAE signals"),
}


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


def forecast_figures(scores: Mapping[str, Any], scored: pd.DataFrame) -> dict[str, Figure]:
    rows = scored[scored["share"] == HEADLINE_SHARE]
    if not len(rows):
        return {}
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _against_truth(left, rows, scores["budget"])
    _errors_by_share(right, scores)
    for axes in left, right:
        axes.legend(frameon=False, fontsize=9)
        tidy(axes)
    return {"forecasts": figure}
