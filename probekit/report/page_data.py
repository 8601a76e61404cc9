"""The numbers that the page's charts draw, thinned to what a browser handles well."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probekit.stats.findings import Findings
from probekit.stats.phases import phases_of
from probekit.stats.schema import CONTROLS, HINDSIGHT_PROBE, MODEL_PROBE, Name
from probekit.stats.table import Trace, Traces

from .privacy import scrubbed
from .spectra import spectra_of
from .summary import run_rows
from .wording import strongest

MOST_SIGNALS, MOST_UNTESTED, MOST_POINTS, MOST_LAGS = 600, 50, 400, 50
STUDY_POINTS, STUDY_RUNS, STUDY_VALUES = 100, 120, 400_000
DIGITS = 4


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


def shown_names(findings: Findings) -> list[Name]:
    """The capability, the signals from the strongest, and then the curves that aren't tested."""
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


def _of_one_run(traces: Traces, name: Name) -> dict[str, Any]:
    others = {prefix.rstrip("_"): Name(name.probe, prefix + name.metric) for prefix in CONTROLS}
    controls = {kind: _curve(traces[other]) for kind, other in others.items() if other in traces}
    return {"runs": [_curve(traces[name])], "controls": controls}


def _spectra(traces: Traces) -> list[dict[str, Any]]:
    return [
        {
            "title": title,
            "steps": by_frequency[0].thinned(STUDY_POINTS).steps.tolist(),
            "values": [numbers(trace.thinned(STUDY_POINTS).mean) for trace in by_frequency],
        }
        for title, by_frequency in spectra_of(traces).items()
    ]


def _story(story: Mapping[str, Any], with_examples: bool) -> dict[str, Any]:
    texts = story["texts"] if with_examples else {}
    return {key: story[key] for key in ("seed", "samples", "kind", "side", "frames")} | {
        "texts": texts,
        "site": scrubbed(story["site"]),
    }


def findings_data(
    findings: Findings, stories: Mapping[str, Mapping[str, Any]], with_examples: bool
) -> dict[str, Any]:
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

    phases = phases_of(every[0][1]) if len(every) == 1 else None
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
        "phases": phases and phases._asdict(),
        "spectra": _spectra(every[0][1]) if len(every) == 1 else [],
        "stories": {probe: _story(story, with_examples) for probe, story in stories.items()},
    }


def forecast_data(scores: Mapping[str, Any], scored: pd.DataFrame) -> dict[str, Any]:
    columns = {
        name: numbers(scored[name])
        for name in ("share", "true_step", "expected_step", "low", "high", "emerged")
    }
    return {
        "budget": scores["budget"],
        "by_share": scores["by_share"],
        "run": scrubbed(scored["run"].astype(str).tolist()),
    } | columns
