"""From curves as they were logged to the one tidy table."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError, at
from probekit.stats.kinds import is_loss
from probekit.stats.schema import MODEL_PROBE, PLAIN_PROBE
from probekit.stats.table import MetricsTable, Values

from .columns import why_no_signal
from .divergence import until_divergence
from .log import MAX_CURVES, MAX_METRICS, MAX_VALUES, Logged, Part, ReadNotes
from .restarts import in_order
from .runs import runs_in

STANDARD_ERROR = re.compile(r"[_ ]stderr(?=,|$)", re.IGNORECASE)
FRACTIONS = {1000: "thousandths", 1_000_000: "millionths"}


def _check_size(parts: list[Part]) -> None:
    curves = [curve for part in parts for curve in part.curves]
    for count, limit, what in (
        (len({curve.metric for curve in curves}), MAX_METRICS, "metrics"),
        (len(curves), MAX_CURVES, "curves"),
        (sum(len(curve.steps) for curve in curves), MAX_VALUES, "values"),
    ):
        if count > limit:
            raise ProbekitError(f"there are {count:,} {what}, and the limit is {limit:,}")


def _only_signals(parts: list[Part], notes: ReadNotes) -> list[Part]:
    """Without timings and counters, and with standard errors set aside for the event rule."""
    metrics = dict.fromkeys(c.metric for part in parts for c in part.curves if c.probe is None)
    reasons = {metric: why for metric in metrics if (why := why_no_signal(metric))}
    errors: dict[str, list[Values]] = {
        metric: [] for metric in metrics if STANDARD_ERROR.search(metric)
    }
    for curve in (curve for part in parts for curve in part.curves if curve.metric in errors):
        errors[curve.metric].append(curve.values[np.isfinite(curve.values)])
    for metric, found in errors.items():
        if len(values := np.concatenate(found)):
            notes.standard_errors[STANDARD_ERROR.sub("", metric)] = float(np.median(values))
    notes.untested |= reasons | dict.fromkeys(errors, "a standard error")
    return [
        replace(
            part,
            curves=[c for c in part.curves if c.metric not in reasons and c.metric not in errors],
        )
        for part in parts
    ]


def _whole_steps(curves: list[Logged], notes: ReadNotes) -> np.ndarray:
    """A step is a whole number, so fractions of an epoch are counted in a smaller unit."""
    steps = np.concatenate([curve.steps for curve in curves])
    if (steps % 1).any():
        closest = min(np.diff(curve.steps).min(initial=1) for curve in curves)
        scale = next((scale for scale in FRACTIONS if closest * scale > 1 - 1e-6), None)
        if scale is None:
            raise ProbekitError(
                f"two steps are only {closest:g} apart; name another column with --step"
            )
        notes.add(
            f"The log has fractions for steps, so steps are counted in {FRACTIONS[scale]}: "
            f"step {scale:,} here is the log's 1."
        )
        steps = (steps * scale).round()
    return steps.astype(np.int64)


def _settings(runs: dict[str, Part]) -> dict[str, dict[str, str]]:
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for run, part in runs.items():
        for column, value in part.settings.items():
            columns[column][run] = value
    return dict(columns)


def table_of(parts: list[Part], default: str, notes: ReadNotes) -> MetricsTable:
    """`default` names a run that nothing else does."""
    _check_size(parts)
    ordered = []
    for part in _only_signals(parts, notes):
        with at(part.name, ": " * bool(part.name)):
            part = in_order(part, notes)
        if part.curves:
            ordered.append(part)
        else:
            notes.unread[part.name or default] = "it has no numbers"
    if not ordered:
        raise ProbekitError("there are no numbers to analyse")
    runs = runs_in(ordered, default, notes)
    names, curves = zip(*until_divergence(runs, notes), strict=True)
    by_metric = defaultdict(list)
    for curve in curves:
        by_metric[curve.metric].append(curve.values)
    probes = {m: MODEL_PROBE if is_loss(m, own) else PLAIN_PROBE for m, own in by_metric.items()}
    sizes = [len(curve.steps) for curve in curves]

    def repeated(labels: list[str]) -> pd.Categorical:
        codes, unique = pd.factorize(np.array(labels, object))
        return pd.Categorical.from_codes(np.repeat(codes.astype(np.int32), sizes), pd.Index(unique))

    columns = {
        "run": repeated(list(names)),
        "step": _whole_steps(list(curves), notes),
        "probe": repeated([curve.probe or probes[curve.metric] for curve in curves]),
        "seed": pd.array([curve.seed for curve in curves], "Int64").repeat(sizes),
        "metric": repeated([curve.metric for curve in curves]),
        "value": np.concatenate([curve.values for curve in curves]),
    }
    return MetricsTable(
        pd.DataFrame(columns, copy=False),
        {run: part.config for run, part in runs.items() if part.config},
        notes=notes.sentences(),
        untested={name: why for name, why in notes.untested.items() if name not in by_metric},
        standard_errors=notes.standard_errors,
        settings=_settings(runs),
    )
