"""Findings in plain words."""

import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from probekit.errors import listed, printable
from probekit.stats.events import Event
from probekit.stats.findings import Emergence, Findings
from probekit.stats.kinds import is_named_falling
from probekit.stats.leadlag import PAPERS_BAR
from probekit.stats.schema import GAUSSIAN, SHUFFLE, Name
from probekit.stats.verdict import SignalTest

from .panels import all_panels

LISTED = 8
MAIN_FILES = ("report.html", "summary.json", "signals.csv", "metrics.csv", "leadlag.csv", "figures")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def strongest(findings: Findings) -> list[SignalTest]:
    """The signals that were tested, by p and then by effect."""
    tested = (each for each in findings.signal_tests if not math.isnan(each.p))
    return sorted(
        tested, key=lambda each: (each.verdict != "predictive", each.p, -abs(each.effect))
    )


def _untested_reason(findings: Findings) -> str:
    if findings.metrics.is_one_checkpoint:
        return "With one checkpoint, emergence can't be judged."
    if findings.emergence is None:
        return (
            "This model has no measured capability, so emergence can't be judged. Give it a "
            "logged curve or a function, and name that in analysis.capability."
        )
    rule = findings.settings.rule
    events = {run: by_rule[rule] for run, by_rule in findings.events.items()}
    is_clear = findings.verdict == "no_emergence"
    run = max(events, key=lambda run: (events[run].ends_rising, events[run].judged == is_clear))
    why = f"in {run}, for one, " * (len(events) > 1) + str(events[run].reason)
    if is_clear:
        return (
            f"By the {rule} rule the capability did not emerge: {why}. So no signal could lead it."
        )
    advice = (
        " If training stops as soon as it succeeds, give analyze --hold 1, or give run "
        f"--set analysis.{rule}.hold=1."
    )
    return f"Emergence can't be judged: {why}." + advice * events[run].ends_rising


def _what_would_settle(findings: Findings, undecided: list[SignalTest]) -> str:
    runs = f"about {min(each.enough_runs or 0 for each in undecided):,} runs"
    if findings.test == "many_runs" and any(not math.isnan(each.p) for each in undecided):
        return f"A study of {runs} would be enough."
    if findings.test == "many_runs":
        return (
            "Too few runs can be compared: those of one configuration must emerge at different "
            f"steps, with their signals measured beforehand. A study of {runs} like that would do."
        )
    if checkpoints := max(each.enough_checkpoints or 0 for each in undecided):
        lags = counted(findings.settings.max_lag, "lag")
        return (
            f"With {lags}, it takes {checkpoints:,} checkpoints "
            f"for even a perfect lead to stand out from chance. A study of {runs} would do too."
        )
    return f"More checkpoints of this run won't settle that; a study of {runs} would."


def reason_for(findings: Findings) -> str:
    if findings.test is None or findings.emergence is None:
        return _untested_reason(findings)
    if not findings.signal_tests:
        return "The capability emerged, but there is no signal to test."
    by_verdict = Counter(each.verdict for each in findings.signal_tests)
    total = len(findings.signal_tests)
    lags = counted(findings.settings.max_lag, "checkpoint")
    is_one = findings.test == "one_run"
    where = f"within {lags} in this run" if is_one else "across runs"
    parts = [f"The capability emerged, and no signal is shown to lead it {where}."]
    if found := by_verdict["predictive"]:
        known = ", ".join(map(str, findings.emergence.scores))
        parts = [
            f"{found:,} of {counted(total, 'signal')} led the capability {where}, beyond what was "
            f"told by {known}."
        ]
    if ruled_out := by_verdict["not_predictive"]:
        parts.append(f"For {ruled_out:,} of {total:,}, a useful lead is ruled out.")
    if undecided := [each for each in findings.signal_tests if each.verdict == "cannot_tell"]:
        parts.append(f"For {len(undecided):,} of {total:,}, the data can't tell.")
        parts.append(_what_would_settle(findings, undecided))
    if is_one and findings.verdict != "cannot_tell":
        parts.append("This is about this run alone; a study of many runs says whether it holds.")
    return " ".join(parts)


def _event_line(rule: str, event: Event) -> str:
    if event.step is None:
        outcome = "finds no event" if event.judged else "can't judge it"
        return f"  the {rule} rule {outcome}: {event.reason}"
    what = "jumped" if event.level is None else f"passed {event.level:.3g}"
    line = (
        f"  by the {rule} rule it {what} between steps {event.previous_step:,} and {event.step:,}"
    )
    if event.plateau is not None:
        line += f", from {event.plateau:.3g}, in a change that took {event.width:,.0f} steps"
    if event.collapse_step is not None:
        recovery = f"recovered at step {event.recovery_step or 0:,}"
        line += f"; it collapsed at step {event.collapse_step:,}, and "
        line += "did not recover" if event.recovery_step is None else recovery
    return line


def _study_lines(findings: Findings, emergence: Emergence) -> list[str]:
    events = [by_rule[findings.settings.rule] for by_rule in emergence.events.values()]
    steps = [event.step for event in events if event.step is not None]
    configs = {outcome.config for outcome in emergence.outcomes}
    line = f"{emergence.target}: {len(steps):,} of {len(events):,} runs emerged"
    line += f", in {counted(len(configs), 'configuration')}"
    if steps:
        line += f", from step {min(steps):,} to {max(steps):,} (median {np.median(steps):,.0f})"
    line += next((f", passing {e.level:.3g}" for e in events if e.level is not None), "")
    by_run = dict(zip(emergence.events, events, strict=True))
    others = {
        "collapsed after the event": [r for r, e in by_run.items() if e.collapse_step is not None],
        "had no event, and are kept as censored": [
            run for run, event in by_run.items() if steps and event.judged and event.step is None
        ],
        "can't be judged, for starting too late or ending too soon": [
            r for r, e in by_run.items() if not e.judged
        ],
    }
    named = (
        f"  {len(runs):,} {words}: {listed(runs, 3)}" for words, runs in others.items() if runs
    )
    return [line, *named]


def input_notes(findings: Findings) -> list[str]:
    """How the input was read, and all of it that was left out of the tests."""
    notes, emergence = list(findings.metrics.notes), findings.emergence
    by_reason = defaultdict(list)
    for name, reason in findings.untested.items():
        by_reason[reason].append(name)
    notes += [f"Not tested ({why}): {listed(names, LISTED)}." for why, names in by_reason.items()]
    if emergence is None:
        return notes
    runs, target = findings.metrics.runs, emergence.target
    if emergence.copies:
        pairs = (f"{copy} repeats {original}" for copy, original in emergence.copies.items())
        notes.append(f"Copies of a run are counted once: {listed(pairs, LISTED)}.")
    if lacking := [run for run, traces in runs.items() if target not in traces]:
        notes.append(f"Runs that have no {target} are left out: {listed(lacking, LISTED)}.")
    if any(
        len(own[target].steps) < len(runs[run][target].steps) for run, own in emergence.runs.items()
    ):
        notes.append(f"{target} is filled in between evaluations, so only those count.")
    if (
        emergence.kind == "loss"
        and not findings.settings.kind
        and not is_named_falling(target.metric)
    ):
        notes.append(
            f"{target} only falls, so it is read as a loss. If it should rise, give --kind score."
        )
    for run, traces in runs.items() if len(runs) == 1 else ():
        own, end = traces[target].steps, max(trace.steps[-1] for trace in traces.values())
        if len(own) > 1 and end - own[-1] > 3 * np.diff(own).max():
            notes.append(
                f"{target} has no value after step {own[-1]:,}, though {run} goes on to {end:,}."
            )
    return notes + [
        f"{each.name} is only {each.rescales} on another scale, so it can't lead."
        for each in findings.signal_tests
        if each.rescales
    ]


def _run_lines(findings: Findings, emergence: Emergence) -> list[str]:
    ((run, events),) = emergence.events.items()
    at, _, values = findings.metrics.runs[run][emergence.target]
    start = f"In {run}, {emergence.target}"
    if len(at) == 1:
        return [f"{start} is {values[0]:.3g}"]
    ends = (f"{values[end]:.3g} at step {at[end]:,}" for end in (0, -1))
    course = f"{start} went from {' to '.join(ends)}"
    return [course, *(_event_line(rule, event) for rule, event in events.items())]


def capability_lines(findings: Findings) -> list[str]:
    """What became of the capability. All but the first are indented."""
    if findings.emergence is None:
        return []
    describe = _study_lines if len(findings.events) > 1 else _run_lines
    added = (f"  {line}" for panel in all_panels() for line in panel.lines(findings))
    return [*describe(findings, findings.emergence), *added]


def signal_line(each: SignalTest) -> str:
    line = (
        f"{each.name}: {each.verdict}. Its {each.reading} has {each.effect:+z.2f} "
        f"[{each.ci_low:+z.2f}, {each.ci_high:+z.2f}], p = {each.p:.2g}"
    )
    if each.is_echo:
        line += "; it may only echo the capability"
    if each.verdict == "predictive":
        line += f", {each.lead_steps:,.0f} steps ahead"
    for adds, other in (
        (each.adds_to_rank, "effective rank"),
        (each.adds_to_gaussian, "Gaussian control"),
    ):
        if adds is not None:
            line += f"; {'adds' if adds else 'not shown to add'} to the {other}"
    return line


def papers_line(findings: Findings) -> str | None:
    known = findings.leadlag.dropna(subset="mean_r")
    if not len(known):
        return None
    top = known.iloc[int(known["mean_r"].abs().argmax())]
    passing = known.loc[known["mean_r"].abs() > PAPERS_BAR, ["probe", "metric"]]
    above = len(passing.drop_duplicates())
    return (
        f"The paper's table: the largest correlation is {top['mean_r']:+.2f}, for "
        f"{Name(top['probe'], top['metric'])} at lag {top['lag']}. Its bar of {PAPERS_BAR}, "
        f"which is no test, would call {counted(above, 'signal')} predictive."
    )


def typical_values(findings: Findings, probe: str) -> dict[str, float]:
    """The median of each of a probe's metrics, over checkpoints and runs."""
    found = {}
    for name in findings.metrics.names:
        if name.probe == probe:
            values = [
                traces[name].mean for traces in findings.metrics.runs.values() if name in traces
            ]
            found[name.metric] = float(np.median(np.concatenate(values))) if values else math.nan
    return found


def sae_probes(findings: Findings) -> list[str]:
    names = set(findings.metrics.names)
    needed = ("edges", "nodes", "l0", "dead_share", "unexplained_variance")
    probes = dict.fromkeys(name.probe for name in findings.metrics.names)
    return [probe for probe in probes if all(Name(probe, metric) in names for metric in needed)]


def probe_lines(findings: Findings, probe: str) -> list[str]:
    typical = typical_values(findings, probe)
    traces = [
        each[name]
        for each in findings.metrics.runs.values()
        if (name := Name(probe, "edges")) in each
    ]
    checkpoints, seeds = sum(len(t.steps) for t in traces), traces[0].by_seed.shape[1]
    edges = f"{typical['edges']:,.0f} edges"
    if seeds > 1:
        edges += f" (noise floor {np.nanmedian(np.concatenate([t.spread for t in traces])):,.0f})"
    share = typical["unexplained_variance"]
    unexplained = "undefined" if math.isnan(share) else f"{share:.1%}"
    counts = f"{counted(checkpoints, 'checkpoint')}, {counted(seeds, 'seed')}"
    lines = [
        f"Probe {probe}: {counts}{' (medians below)' if checkpoints > 1 else ''}",
        f"  SAE: {unexplained} of held-out variance unexplained, "
        f"L0 {typical['l0']:,.1f}, {typical['dead_share']:.1%} dead",
        f"  Graph: {typical['nodes']:,.0f} nodes, {edges}",
    ]
    controls = [
        f"{typical[f'{prefix}edges']:,.0f} edges {words}"
        for prefix, words in [(SHUFFLE, "when shuffled"), (GAUSSIAN, "on Gaussian samples")]
        if f"{prefix}edges" in typical
    ]
    return lines + ([f"  Controls: {', '.join(controls)}"] if controls else [])


def plain_summary(findings: Findings, folder: Path | None) -> str:
    metrics = findings.metrics
    lines = [f"Verdict: {findings.verdict}. {reason_for(findings)}", ""]
    if metrics.faults:
        lines.append(f"Left out as faulty: {counted(len(metrics.faults), 'checkpoint')}")
        lines += [f"  {run}, step {step:,}: {reason}" for run, step, reason in metrics.faults]
    lines += [f"Note: {note}" for note in input_notes(findings)]
    lines += capability_lines(findings)
    if tested := strongest(findings):
        lines.append(
            "Strongest signals (correlation beyond the capability and losses, 95% interval):"
        )
        lines += [f"  {signal_line(each)}" for each in tested[:LISTED]]
    lines += filter(None, [papers_line(findings)])
    for probe in sae_probes(findings):
        lines += probe_lines(findings, probe)
    if folder is not None:
        files = (folder / name for name in MAIN_FILES)
        lines += ["", "Results:", *(f"  {file}" for file in files if file.exists())]
    return printable("\n".join(lines).rstrip())
