"""A forecaster's scores in plain words."""

from collections.abc import Mapping
from typing import Any

from probekit.errors import printable

from .wording import LISTED, counted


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
