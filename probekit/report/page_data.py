"""The numbers that the page's charts draw, thinned to what a browser handles well."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probekit.stats.findings import Findings
from probekit.stats.phases import phases_of
from probekit.stats.settings import CONTROLS, HINDSIGHT_PROBE, MODEL_PROBE, SPECTRUM_PROBE
from probekit.stats.table import Name, Trace, Traces

from .privacy import scrubbed
from .progress_figure import SPECTRA
from .wording import strongest

MOST_SIGNALS, MOST_POINTS, MOST_LAGS = 600, 400, 50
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
    runs, target = (
        findings.evidence.runs.values(),
        findings.question.target if findings.question else None,
    )
    signals = [each.name for each in (*strongest(findings), *findings.judgements)]
    others = [
        name for name in findings.evidence.names if name.probe in (MODEL_PROBE, HINDSIGHT_PROBE)
    ]
    others = [n for n in others if any(len(t[n].steps) > 1 for t in runs if n in t)]
    names = [
        *([target] if target else []),
        *list(dict.fromkeys(signals))[:MOST_SIGNALS],
        *others[:50],
    ]
    return [name for name in dict.fromkeys(names) if any(name in traces for traces in runs)]


def _of_one_run(traces: Traces, name: Name) -> dict[str, Any]:
    others = {prefix.rstrip("_"): Name(name.probe, prefix + name.metric) for prefix in CONTROLS}
    controls = {kind: _curve(traces[other]) for kind, other in others.items() if other in traces}
    return {"runs": [_curve(traces[name])], "controls": controls}


def _spectra(traces: Traces) -> list[dict[str, Any]]:
    found = []
    for prefix, title in SPECTRA.items():
        rows = [
            t.thinned(STUDY_POINTS)
            for n, t in traces.items()
            if n.probe == SPECTRUM_PROBE and re.fullmatch(rf"{prefix}_\d+", n.metric)
        ]
        if rows:
            found.append(
                {
                    "title": title,
                    "steps": rows[0].steps.tolist(),
                    "values": [numbers(t.mean) for t in rows],
                }
            )
    return found


def _story(story: Mapping[str, Any], with_examples: bool) -> dict[str, Any]:
    texts = story["texts"] if with_examples else {}
    return {key: story[key] for key in ("seed", "samples", "kind", "side", "frames")} | {
        "texts": texts,
        "site": scrubbed(story["site"]),
    }


def findings_data(
    findings: Findings, stories: Mapping[str, Mapping[str, Any]], with_examples: bool
) -> dict[str, Any]:
    evidence, names = findings.evidence, shown_names(findings)
    every = list(evidence.runs.items())
    most = min(STUDY_RUNS, max(8, STUDY_VALUES // (STUDY_POINTS * max(1, len(names)))))
    drawn = every[:: -(-len(every) // most)]
    rule, lags = findings.settings.rule, {}
    for key, rows in findings.leadlag.groupby(["probe", "metric"], sort=False, observed=True):
        lags[key] = numbers(rows["mean_r"][:MOST_LAGS])

    def curves(name: Name) -> dict[str, Any]:
        if len(every) == 1:
            return _of_one_run(every[0][1], name)
        return {
            "runs": [_curve(t[name], STUDY_POINTS) if name in t else None for _, t in drawn],
            "controls": {},
        }

    def described(run: str, traces: Traces) -> dict[str, Any]:
        event = findings.events.get(run, {}).get(rule)
        last = max((int(trace.steps[-1]) for trace in traces.values()), default=0)
        names = {"name": scrubbed(run), "config": scrubbed(evidence.configs.get(run, ""))}
        return names | {"event": event and event.step, "last": last}

    phases = phases_of(every[0][1]) if len(every) == 1 else None
    return {
        "has_capability": findings.question is not None,
        "signals": [
            scrubbed({"name": str(n), "probe": n.probe, "metric": n.metric})
            | curves(n)
            | {"lags": lags.get(tuple(n))}
            for n in names
        ],
        "drawn_runs": [described(*each) for each in drawn],
        "all_runs": [described(*each) for each in every],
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
