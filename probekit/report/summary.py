"""Findings as data: `summary.json`, and the tables of signals and of runs."""

import math
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probekit.stats.findings import Findings
from probekit.stats.schema import Name
from probekit.stats.verdict import SignalTest

from .panels import all_panels
from .wording import reason_for

FORMAT = 1


class RunRow(NamedTuple):
    run: str
    config: str
    event_step: int | None
    last_step: int | None


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def _noise_floor(findings: Findings, name: Name) -> float:
    """The median, over checkpoints and runs, of the deviation over seeds."""
    floors = [
        traces[name].spread
        for traces in findings.metrics.runs.values()
        if name in traces and traces[name].by_seed.shape[1] > 1
    ]
    known = np.concatenate([[], *floors])
    return float(np.median(known[np.isfinite(known)])) if np.isfinite(known).any() else math.nan


def _signals(findings: Findings) -> list[dict[str, Any]]:
    return [
        {key: _plain(value) for key, value in vars(each).items()}
        | {"name": str(each.name), "noise_floor": _plain(_noise_floor(findings, each.name))}
        for each in findings.signal_tests
    ]


def signals_table(findings: Findings) -> pd.DataFrame:
    columns = [field.name for field in fields(SignalTest)] + ["noise_floor"]
    kinds = {
        "adds_to_rank": "boolean",
        "adds_to_gaussian": "boolean",
        "enough_checkpoints": "Int64",
        "enough_runs": "Int64",
    }
    numbers = dict.fromkeys(
        set(columns) - {"name", "verdict", "reading", "is_echo", "rescales", *kinds}, "float64"
    )
    return pd.DataFrame(_signals(findings), columns=columns).astype(kinds | numbers)


def run_rows(findings: Findings) -> Iterator[RunRow]:
    for run, traces in findings.metrics.runs.items():
        last = max((int(trace.steps[-1]) for trace in traces.values()), default=None)
        yield RunRow(run, findings.metrics.configs.get(run, ""), findings.event_step(run), last)


def runs_table(findings: Findings) -> pd.DataFrame:
    table = pd.DataFrame(run_rows(findings), columns=list(RunRow._fields))
    return table.astype({"event_step": "Int64", "last_step": "Int64"})


def summary_of(findings: Findings) -> dict[str, Any]:
    capability = findings.emergence and str(findings.emergence.target)
    summary = {
        "format": FORMAT,
        "events": [
            {"run": run, "capability": capability, "rule": rule} | asdict(event)
            for run, by_rule in findings.events.items()
            for rule, event in by_rule.items()
        ],
        "kind": findings.emergence and findings.emergence.kind,
        "verdict": findings.verdict,
        "reason": reason_for(findings),
        "test": findings.test,
        "signals": _signals(findings),
        "faults": [fault._asdict() for fault in findings.metrics.faults],
        "notes": list(findings.metrics.notes),
        "standard_errors": dict(findings.metrics.standard_errors),
        "untested": findings.untested,
        "copies": findings.emergence.copies if findings.emergence else {},
    }
    for panel in all_panels():
        summary |= panel.summary(findings)
    return summary
