"""Which curves a report shows where there are too many, and their numbers for the page."""

import math
import re
from typing import Any

import numpy as np

from probekit.stats.findings import Findings
from probekit.stats.schema import CONTROLS, HINDSIGHT_PROBE, MODEL_PROBE, PLAIN_PROBE, Name
from probekit.stats.table import Trace, Traces

from .figures import label
from .privacy import scrubbed
from .summary import run_rows
from .wording import strongest

MOST_PROBES, MOST_PER_FIGURE = 12, 23
MOST_SIGNALS, MOST_UNTESTED, MOST_POINTS, MOST_LAGS = 600, 50, 400, 50
STUDY_POINTS, STUDY_RUNS, STUDY_VALUES = 100, 120, 400_000
DIGITS = 4


def signals_by_probe(findings: Findings) -> dict[str, list[Name]]:
    """For the figures: the signals that change, or the strongest of them."""
    place = {each.name: place for place, each in enumerate(strongest(findings))}
    found: dict[str, list[Name]] = {}
    for name in (each.name for each in findings.signal_tests):
        if any(
            name in traces and np.ptp(traces[name].mean)
            for traces in findings.metrics.runs.values()
        ):
            found.setdefault(name.probe, []).append(name)

    def rank(name: Name) -> tuple[bool, int]:
        return name in findings.metrics.rates, place.get(name, len(place))

    probes = sorted(found, key=lambda probe: min(map(rank, found[probe])))[:MOST_PROBES]
    kept = {name for probe in probes for name in sorted(found[probe], key=rank)[:MOST_PER_FIGURE]}
    return {
        probe: [n for n in names if n in kept] for probe, names in found.items() if probe in probes
    }


def file_stem(probe: str) -> str:
    return re.sub(r"[^\w.-]", "_", probe).lstrip(".")[:100]


def heading_of(probe: str) -> str:
    return "signals" if probe == PLAIN_PROBE else f"probe {label(probe)}"


def shown_names(findings: Findings) -> list[Name]:
    """For the page: the capability, the signals from the strongest, then the untested curves."""
    metrics = findings.metrics
    target = [findings.emergence.target] if findings.emergence else []
    signals = list(dict.fromkeys(e.name for e in (*strongest(findings), *findings.signal_tests)))
    others = [
        name
        for name in metrics.names
        if name.probe in (MODEL_PROBE, HINDSIGHT_PROBE) and metrics.has_timeline(name)
    ]
    names = dict.fromkeys([*target, *signals[:MOST_SIGNALS], *others[:MOST_UNTESTED]])
    return [name for name in names if any(name in traces for traces in metrics.runs.values())]


def numbers(values: Any) -> list[float | None]:
    return [
        float(f"{v:.{DIGITS}g}") if math.isfinite(v) else None
        for v in np.asarray(values, float).tolist()
    ]


def _curve(trace: Trace, most: int = MOST_POINTS) -> dict[str, Any]:
    trace = trace.thinned(most)
    curve: dict[str, Any] = {"steps": trace.steps.tolist(), "values": numbers(trace.mean)}
    if trace.by_seed.shape[1] > 1 and most == MOST_POINTS:
        curve |= {"floor": numbers(trace.spread), "seeds": trace.by_seed.shape[1]}
    return curve


def _of_one_run(traces: Traces, name: Name) -> dict[str, Any]:
    others = {prefix.rstrip("_"): Name(name.probe, prefix + name.metric) for prefix in CONTROLS}
    controls = {kind: _curve(traces[other]) for kind, other in others.items() if other in traces}
    return {"runs": [_curve(traces[name])], "controls": controls}


def curves_data(findings: Findings) -> dict[str, Any]:
    """What the page's sections share. `signals` is in the order of `shown_names`."""
    metrics, names = findings.metrics, shown_names(findings)
    every = list(metrics.runs.items())
    most = min(STUDY_RUNS, max(8, STUDY_VALUES // (STUDY_POINTS * max(1, len(names)))))
    drawn = every[:: -(-len(every) // most)]
    by_signal = findings.leadlag.groupby(["probe", "metric"], sort=False, observed=True)
    lags = {key: numbers(rows["mean_r"][:MOST_LAGS]) for key, rows in by_signal}
    described = {
        row.run: {
            "name": scrubbed(row.run),
            "config": scrubbed(row.config),
            "event": row.event_step,
            "last": row.last_step or 0,
        }
        for row in run_rows(findings)
    }

    def curves(name: Name) -> dict[str, Any]:
        if len(every) == 1:
            return _of_one_run(every[0][1], name)
        return {
            "runs": [_curve(t[name], STUDY_POINTS) if name in t else None for _, t in drawn],
            "controls": {},
        }

    return {
        "has_capability": findings.emergence is not None,
        "signals": [
            scrubbed({"name": str(n), "probe": n.probe, "metric": n.metric})
            | curves(n)
            | {"lags": lags.get(tuple(n))}
            for n in names
        ],
        "drawn_runs": [described[run] for run, _ in drawn],
        "all_runs": list(described.values()),
    }
