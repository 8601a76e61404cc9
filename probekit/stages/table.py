"""Gathers all that was measured into the one table, which is all that the statistics see."""

from collections.abc import Mapping, Sequence

import pandas as pd

from probekit.errors import Fault
from probekit.stats.schema import COLUMNS
from probekit.stats.table import LeftOut, MetricsTable

from .capture import Captured
from .probes import ProbePlan, Row
from .resolve import ResolvedRun
from .screening import Screened


def tabulate(
    resolved: ResolvedRun,
    captured: Captured,
    screened: Screened,
    probes: Mapping[str, ProbePlan],
    probe_rows: Sequence[Row],
) -> MetricsTable:
    """With the signals that read the table itself, and the user's own curves."""
    name, log = resolved.name, resolved.log or MetricsTable(pd.DataFrame())
    rows = [
        Row(plan.step, probe, None, metric, value)
        for plan in screened.usable
        for (probe, metric), value in captured.results[plan.step].values
    ]
    notes = [*resolved.run.notes, *screened.notes, *log.notes]
    for probe, plan in probes.items():
        rows += [row for row in probe_rows if row.probe == probe]
        if where := ", ".join(f"{step:,}" for step in plan.constant_steps):
            notes.append(f"Probe {probe} skips step {where}: every sample is the same there.")
    table = pd.DataFrame(rows, columns=Row._fields).astype({"seed": "Int64", "value": float})
    for signal in resolved.signals:
        if signal.reads == "table":
            table = pd.concat([table, signal.measure(table)], ignore_index=True)
    if resolved.log:
        table = pd.concat([table, log.table.astype({"probe": "str"})], ignore_index=True)
    return MetricsTable(
        table.assign(run=name)[list(COLUMNS)],
        {name: resolved.spec.config},
        dict(resolved.run.capabilities),
        [LeftOut(name, step, reason) for step, reason in screened.faults.items()],
        notes,
        log.untested,
        log.standard_errors,
    )


def join_tables(parts: Sequence[MetricsTable], failed: Sequence[Fault]) -> MetricsTable:
    """A study's runs, and a note for each that had nothing usable."""
    notes = [note for part in parts for note in part.notes] + [f"Left out: {f}" for f in failed]
    return MetricsTable(
        pd.concat([part.table for part in parts], ignore_index=True),
        {run: config for part in parts for run, config in part.configs.items()},
        {name: kind for part in parts for name, kind in part.kinds.items()},
        [fault for part in parts for fault in part.faults],
        list(dict.fromkeys(notes)),
        {name: why for part in parts for name, why in part.untested.items()},
        {name: error for part in parts for name, error in part.standard_errors.items()},
    )
