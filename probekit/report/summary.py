"""A run's findings as `summary.json`, and in plain words."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from probekit.stats.events import Event
from probekit.stats.findings import Findings
from probekit.stats.leadlag import signal_rows
from probekit.stats.settings import GAUSSIAN, MODEL_PROBE, SHUFFLE

FORMAT = 1


def summary_of(findings: Findings) -> dict[str, Any]:
    about = {"run": findings.aggregate["run"].iloc[0], "capability": findings.capability}
    floors = signal_rows(findings.aggregate).groupby(["probe", "metric"], sort=False)["noise_floor"]
    return {
        "format": FORMAT,
        "events": [
            about | {"rule": rule} | asdict(event) for rule, event in findings.events.items()
        ],
        "verdict": findings.verdict,
        "reason": findings.reason,
        "signals": [
            {
                "name": f"{probe}/{metric}",
                "verdict": findings.verdict,
                "p": None,
                "noise_floor": None if math.isnan(floor) else floor,
            }
            for probe, metric, floor in floors.median().reset_index().itertuples(index=False)
        ],
    }


def _event_line(rule: str, event: Event) -> str:
    if event.step is None:
        return f"  {rule} rule: {'no event' if event.judged else 'not judged'}"
    line = f"  {rule} rule: step {event.step:,} (the checkpoint before is {event.previous_step:,})"
    return line if event.level is None else f"{line}, passing {event.level:.3g}"


def _shown(value: float, form: str) -> str:
    return "undefined" if math.isnan(value) else format(value, form)


def _probe_lines(name: str, rows: pd.DataFrame, leadlag: pd.DataFrame) -> list[str]:
    checkpoints, seeds = rows["step"].nunique(), rows["seeds"].max()
    typical = rows.groupby("metric")["mean"].median().to_dict()
    edges = f"{typical['edges']:,.0f} edges"
    if not math.isnan(floor := rows.loc[rows["metric"] == "edges", "noise_floor"].median()):
        edges += f" (noise floor {floor:,.0f})"
    counts = (
        f"{n} {noun}{'s' * int(n != 1)}"
        for n, noun in [(checkpoints, "checkpoint"), (seeds, "seed")]
    )
    unexplained = _shown(typical["unexplained_variance"], ".1%")
    lines = [
        f"Probe {name}: {', '.join(counts)}{' (medians below)' if checkpoints > 1 else ''}",
        f"  SAE: {unexplained} of held-out variance unexplained, "
        f"L0 {typical['l0']:,.1f}, {typical['dead_share']:.1%} dead",
        f"  Graph: {typical['nodes']:,.0f} nodes, {edges}",
    ]
    controls = [
        f"{typical[f'{prefix}edges']:,.0f} edges {words}"
        for prefix, words in [(SHUFFLE, "when shuffled"), (GAUSSIAN, "on Gaussian samples")]
        if f"{prefix}edges" in typical
    ]
    if controls:
        lines.append(f"  Controls: {', '.join(controls)}")
    known = leadlag[leadlag["probe"] == name].dropna(subset="mean_r")
    if len(known):
        top = known.iloc[int(known["mean_r"].abs().argmax())]
        lines.append(
            f"  Largest lead-lag correlation: {top['mean_r']:+.2f}, "
            f"{top['metric']} at lag {top['lag']}"
        )
    return lines


def plain_summary(findings: Findings, folder: Path) -> str:
    table = findings.aggregate
    lines = [f"Verdict: {findings.verdict}. {findings.reason}", ""]
    if findings.capability:
        scores = table[(table["probe"] == MODEL_PROBE) & (table["metric"] == findings.capability)]
        first, last = scores.iloc[0], scores.iloc[-1]
        start = f"{findings.capability} of {first['run']}: {first['mean']:.3g}"
        if len(scores) == 1:
            lines.append(start)
        else:
            lines.append(
                f"{start} at step {first['step']:,}, {last['mean']:.3g} at {last['step']:,}"
            )
            lines += [_event_line(rule, event) for rule, event in findings.events.items()]
    for name, rows in table[table["probe"] != MODEL_PROBE].groupby("probe", sort=False):
        lines += _probe_lines(str(name), rows, findings.leadlag)
    paths = (folder / name for name in ("summary.json", "metrics.csv", "leadlag.csv", "figures"))
    return "\n".join([*lines, "", "Results:", *(f"  {path}" for path in paths)])
