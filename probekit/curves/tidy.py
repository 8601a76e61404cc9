"""From curves as they were logged to the one tidy table."""

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError
from probekit.stats.findings import Evidence
from probekit.stats.settings import MODEL_PROBE, PLAIN_PROBE
from probekit.stats.table import is_loss

from .log import MAX_CURVES, MAX_METRICS, MAX_VALUES, Log
from .restarts import in_order, joined_across_folders


def evidence_of(log: Log) -> Evidence:
    metrics = {curve.metric for curve in log.curves}
    for count, limit, what in (
        (len(metrics), MAX_METRICS, "metrics"),
        (len(log.curves), MAX_CURVES, "curves"),
        (sum(len(curve.steps) for curve in log.curves), MAX_VALUES, "values"),
    ):
        if count > limit:
            raise ProbekitError(f"there are {count:,} {what}, and the limit is {limit:,}")
    ordered = [in_order(curve) for curve in joined_across_folders(log.curves)]
    curves, notes = [curve for curve, _ in ordered if len(curve.steps)], list(log.notes)
    if not curves:
        raise ProbekitError("there are no numbers to analyse")
    if displaced := sum(count for _, count in ordered):
        notes.append(
            f"Some steps were logged again, as after a restart; {displaced:,} values are left out."
        )
    sizes = [len(curve.steps) for curve in curves]
    probes = {metric: MODEL_PROBE if is_loss(metric) else PLAIN_PROBE for metric in metrics}

    def repeated(labels: list[str]) -> pd.Categorical:
        codes, names = pd.factorize(np.array(labels, object))
        return pd.Categorical.from_codes(np.repeat(codes.astype(np.int32), sizes), pd.Index(names))

    seeds = pd.array([curve.seed for curve in curves], "Int64")
    columns = {
        "run": repeated([curve.run for curve in curves]),
        "step": np.concatenate([curve.steps for curve in curves]),
        "probe": repeated([curve.probe or probes[curve.metric] for curve in curves]),
        "seed": seeds.repeat(sizes),
        "metric": repeated([curve.metric for curve in curves]),
        "value": np.concatenate([curve.values for curve in curves]),
    }
    return Evidence(
        pd.DataFrame(columns, copy=False), log.configs, notes=list(dict.fromkeys(notes))
    )
