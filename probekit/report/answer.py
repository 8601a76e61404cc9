"""The top of the page: the answer in plain words, and what should make a reader doubt it."""

import math
from typing import NamedTuple

from probekit.stats.findings import Findings
from probekit.stats.schema import SHUFFLE
from probekit.stats.verdict import SignalTest

from .wording import (
    capability_lines,
    counted,
    input_notes,
    reason_for,
    sae_probes,
    strongest,
    typical_values,
)

LEADERS = 5
POOR_SHARE = 0.5
WATCH = "Follow a new run with this study's forecaster: probekit watch forecaster.json FOLDER"


class Answer(NamedTuple):
    headline: str
    event: list[str]
    leaders: list[str]
    certainty: str
    next_step: str
    warnings: list[str]


def _headline(findings: Findings) -> str:
    target = findings.emergence.target if findings.emergence else "The capability"
    if findings.verdict == "no_emergence":
        return f"{target} did not emerge"
    if findings.test is None:
        return "Emergence can't be judged"
    found = sum(each.verdict == "predictive" for each in findings.signal_tests)
    ending = {
        "predictive": f"and {counted(found, 'signal')} led it",
        "not_predictive": "and no signal led it",
        "cannot_tell": "but the data can't tell whether a signal led it",
    }
    return f"{target} emerged, {ending[findings.verdict]}"


def _sentence(line: str) -> str:
    """The terminal's indented lines start with a word of ours, and the others with a name."""
    return f"{line[2].upper()}{line[3:]}." if line.startswith("  ") else f"{line}."


def _leader(each: SignalTest, is_study: bool) -> str:
    if is_study:
        way = (
            f"a higher {each.reading} means {'a later' if each.effect > 0 else 'an earlier'} "
            f"event, seen with about {each.lead_steps:,.0f} steps to go"
        )
    else:
        way = (
            f"it moves {'with' if each.effect > 0 else 'against'} the capability, "
            f"{each.lead_steps:,.0f} steps earlier"
        )
    return (
        f"{each.name}: {way} (correlation {each.effect:+.2f}, from {each.ci_low:+.2f} to "
        f"{each.ci_high:+.2f}; p = {each.p:.2g})."
    )


def _next_step(findings: Findings) -> str:
    if findings.metrics.is_one_checkpoint:
        return "Point it at a series: probekit run checkpoints --model REF"
    if findings.emergence is None:
        return "Give the run a capability: a logged curve in model.curve, or a function in signals."
    if findings.test is None:
        return "Follow training for longer, from before the rise, or choose another capability."
    if findings.verdict == "predictive" and findings.test == "many_runs":
        return (
            f"Fit a forecaster: probekit forecast fit STUDY --target {findings.emergence.target} "
            "--out forecaster.json"
        )
    if findings.verdict == "not_predictive" and findings.test == "many_runs":
        return "Try other signals or sites: signals: all, or a function of your own."
    runs = min(
        (each.enough_runs for each in findings.signal_tests if each.enough_runs), default=None
    )
    size = f"about {runs:,}" if runs else "many"
    return f"Run a study of {size} seeds of one configuration, with a recipe's study block."


def sae_warnings(findings: Findings) -> list[str]:
    found = []
    for probe in sae_probes(findings):
        typical = typical_values(findings, probe)
        doubts = {
            "unexplained_variance": "its SAEs leave {:.0%} of the variance unexplained; raise k",
            "dead_share": "{:.0%} of its features are dead; use fewer",
            f"{SHUFFLE}share": "shuffling leaves {:.0%} of its edges, so they measure firing rates",
        }
        found += [
            f"Probe {probe}: {words.format(typical[metric])}."
            for metric, words in doubts.items()
            if typical.get(metric, math.nan) > POOR_SHARE
        ]
    return found


def answer_of(findings: Findings, has_forecaster: bool = False) -> Answer:
    metrics, is_study = findings.metrics, findings.test == "many_runs"
    leaders = [each for each in strongest(findings) if each.verdict == "predictive"]
    faults = [
        f"Left out as faulty: {run}, step {step:,}: {reason}."
        for run, step, reason in metrics.faults
    ]
    return Answer(
        _headline(findings),
        [_sentence(line) for line in capability_lines(findings)],
        [_leader(each, is_study) for each in leaders[:LEADERS]],
        reason_for(findings),
        WATCH if has_forecaster else _next_step(findings),
        [*faults, *sae_warnings(findings), *input_notes(findings)],
    )
