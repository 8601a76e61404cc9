"""Forecasts against what happened, and their error against how early they were made."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from .style import BLUE, GREEN, ORANGE, VERMILION, Figure, short_numbers, tidy

COMPARISONS = {
    "weight_norm": (GREEN, "weight norm"),
    "without_saes": (ORANGE, "without SAE signals"),
}


def forecast_figures(scores: Mapping[str, Any], scored: pd.DataFrame) -> dict[str, Figure]:
    rows, budget = scored[scored["share"] == 0.5], scores["budget"]
    if not len(rows):
        return {}
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    against, by_share = figure.subplots(1, 2)
    top = 1.25 * budget
    against.plot([0, top], [0, top], color="0.6", linewidth=0.8)
    against.axhline(budget, color="0.6", linewidth=0.8, linestyle=":")
    for emerged, colour, marker, legend in (
        (True, BLUE, "o", "emerged"),
        (False, VERMILION, ">", "no event by then"),
    ):
        own = rows[rows["emerged"] == emerged]
        if emerged:
            against.vlines(
                own["true_step"],
                own["low"],
                own["high"].clip(upper=top),
                color=colour,
                alpha=0.15,
                linewidth=0.8,
            )
        against.plot(
            own["true_step"],
            own["expected_step"].clip(upper=top),
            marker,
            color=colour,
            markersize=3,
            label=legend,
            clip_on=False,
        )
    against.set(
        xlim=(0, 1.05 * budget),
        ylim=(0, top),
        xlabel="true step",
        ylabel="forecast step, with 90% interval",
    )
    against.set_title("At half of the usual delay", fontsize=11, loc="left")
    against.xaxis.set_major_formatter(short_numbers())
    against.yaxis.set_major_formatter(short_numbers())
    shares = [each["share"] for each in scores["by_share"]]

    def line(values: list[float | None], colour: str, legend: str) -> None:
        by_share.plot(
            shares, np.array(values, float), "o-", color=colour, markersize=3, label=legend
        )

    line([each["median_error_emerged"] for each in scores["by_share"]], BLUE, "forecaster")
    line(
        [each["baseline_error_emerged"] for each in scores["by_share"]],
        "0.4",
        "best baseline without internals",
    )
    for name, (colour, legend) in COMPARISONS.items():
        if name in scores["comparisons"]:
            line([each["comparisons_emerged"][name] for each in scores["by_share"]], colour, legend)
    by_share.set(
        ylim=(0, None),
        xlabel="when the forecast is made, as a share of the usual delay",
        ylabel="median error",
    )
    by_share.set_title("Runs that went on to emerge", fontsize=11, loc="left")
    by_share.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for axes in against, by_share:
        axes.legend(frameon=False, fontsize=9)
        tidy(axes)
    return {"forecasts": figure}
