"""A signal's shadow: as much of it as the scores' past can reproduce.

It is fitted over whole runs, where the rise makes a copy of a score plain even if, on the plateau,
noise hides it. A signal that is only its shadow is an echo, however well it orders the runs.
"""

import numpy as np
import pandas as pd

from .table import Name, Trace, Traces, Values

WILD = 5
POINTS, FITTED_RUNS = 200, 300
LAGS = (0, 1, 2, 3, 4, 6, 8, 12, 16)
MEMORIES = (0.5, 0.8, 0.9, 0.97)
"""What each running average keeps from one checkpoint to the next."""


def _sampled(traces: Traces, names: list[Name], steps: Values) -> Values:
    """(steps, names): the latest value, or the first before there is one. NaN after the last."""
    found = np.full((len(steps), len(names)), np.nan)
    for column, name in enumerate(names):
        if (trace := traces.get(name)) is not None:
            latest = (np.searchsorted(trace.steps, steps, side="right") - 1).clip(0)
            found[:, column] = np.where(steps <= trace.steps[-1], trace.mean[latest], np.nan)
    return found


def _past(scores: Values) -> Values:
    """(steps, columns): each score at each lag, and its running averages."""
    # It brings in scipy.stats, which takes most of a second, and only a study gets here.
    from scipy.signal import lfilter

    lagged = [scores[(np.arange(len(scores)) - lag).clip(0)] for lag in LAGS]
    averages = [scores[0] + lfilter([1 - m], [1, -m], scores - scores[0], axis=0) for m in MEMORIES]
    return np.hstack([*lagged, *averages])


def _centred(values: Values, configs: list[str]) -> Values:
    """Of (runs, steps, columns): less the mean of the same configuration at the same step."""
    low, high = pd.DataFrame(values.reshape(-1, values.shape[2])).quantile([0.05, 0.95]).to_numpy()
    # One diverged run mustn't decide the fit.
    reach = np.where(high > low, WILD * (high - low), np.inf)
    flat = pd.DataFrame(values.clip(low - reach, high + reach).reshape(len(values), -1))
    centred: Values = np.zeros(flat.shape)
    for rows in flat.groupby(np.array(configs)).indices.values():
        own = flat.to_numpy()[rows]
        centred[rows] = own - np.nansum(own, axis=0) / np.isfinite(own).sum(0).clip(1)
    return centred.reshape(-1, values.shape[2])


def shadows(
    runs: list[Traces], configs: list[str], scores: list[Name], names: list[Name]
) -> list[Traces]:
    """For each run, each signal's shadow, up to what all runs of its configuration share."""
    longest = max((traces[scores[0]] for traces in runs), key=lambda trace: trace.steps[-1])
    at = longest.thinned(POINTS).steps
    steps = at.astype(np.float64)
    stride = -(-len(runs) // FITTED_RUNS)
    chosen = np.argsort(configs, kind="stable")[::stride]
    own = [configs[run] for run in chosen]
    past = np.nan_to_num(
        _centred(np.array([_past(_sampled(runs[r], scores, steps)) for r in chosen]), own)
    )
    signals = _centred(np.array([_sampled(runs[r], names, steps) for r in chosen]), own)
    sizes = np.linalg.norm(past, axis=0)
    past /= np.where(sizes > 0, sizes, 1)
    weights = np.zeros((past.shape[1], len(names)))
    solvers = {}
    for column, signal in enumerate(signals.T):
        known = np.isfinite(signal)
        if (key := known.tobytes()) not in solvers:
            solvers[key] = np.linalg.pinv(past[known].T @ past[known], rcond=1e-10, hermitian=True)
        weights[:, column] = solvers[key] @ (np.where(known, signal, 0) @ past)
    weights /= np.where(sizes > 0, sizes, np.inf)[:, None]
    cast = (np.nan_to_num(_past(_sampled(traces, scores, steps))) @ weights for traces in runs)
    return [
        {name: Trace(at, each[:, [i]], each[:, i]) for i, name in enumerate(names)} for each in cast
    ]
