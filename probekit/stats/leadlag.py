"""Kumar and Herlitz's lead-lag table: rₖ = corr(ΔM at t − k, ΔA at t), averaged by Fisher's z.

SAE seeds share one training run, so the interval measures SAE noise alone and is not a test. In a
study the mean is over runs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from .correlation import fisher_z
from .readings import grids, latest_values
from .schema import Name
from .table import Z_95, Traces, Values

COLUMNS = ["probe", "metric", "lag", "mean_r", "ci_low", "ci_high", "p_corrected", "seeds"]
PAPERS_BAR = 0.5
FEWEST_PAIRS = 3
# Changes that differ by less than this share of the values are rounding, so count as constant.
ROUNDING = 1e-12


def lagged_correlations(metrics: Values, capability: Values, lag: int) -> Values:
    """For each column of `metrics`, over the changes it has. NaN if constant, or too few."""
    earlier, later = np.diff(metrics, axis=0)[:-lag], np.diff(capability)[lag:, None]
    known = np.isfinite(earlier) & np.isfinite(later)
    pairs = known.sum(0)
    defined = pairs >= FEWEST_PAIRS
    units = []
    for changes, series in (earlier, metrics), (later, capability[:, None]):
        kept = np.where(known, changes, 0)
        centred = (kept - kept.sum(0) / np.maximum(pairs, 1)) * known
        size = np.linalg.norm(centred, axis=0)
        defined &= size > ROUNDING * np.sqrt(pairs) * np.fmax.reduce(abs(series), initial=0)
        units.append(centred / np.where(defined, size, 1))
    return np.where(defined, (units[0] * units[1]).sum(0), np.nan)


def fisher_mean(correlations: Values) -> tuple[float, float, float]:
    """The mean correlation and its 95% interval, both taken in z and transformed back."""
    if not len(correlations):
        return math.nan, math.nan, math.nan
    z = fisher_z(correlations)
    reach = Z_95 * z.std(ddof=1) / math.sqrt(len(z)) if len(z) > 1 else math.nan
    return math.tanh(z.mean()), math.tanh(z.mean() - reach), math.tanh(z.mean() + reach)


def _by_seed(
    traces: Traces, target: Name, names: list[Name], max_lag: int
) -> Iterable[tuple[Name, Values]]:
    """Each signal's (lags, seeds) correlations in one run."""
    for steps, capability, members in grids(traces, traces[target], names):
        seeds = [latest_values(traces[name], steps, traces[name].by_seed) for name in members]
        columns = np.hstack(seeds)
        r = np.array([lagged_correlations(columns, capability, k + 1) for k in range(max_lag)])
        ends = np.cumsum([0, *(each.shape[1] for each in seeds)]).tolist()
        yield from zip(members, (r[:, a:b] for a, b in pairwise(ends)), strict=True)


def _over_seeds(r: Values) -> Values:
    z = fisher_z(r)
    with np.errstate(invalid="ignore"):
        mean: Values = np.tanh(np.nansum(z, axis=1) / np.isfinite(z).sum(1))
    return mean[:, None]


def leadlag(
    runs: list[Traces], target: Name | None, names: list[Name], max_lag: int
) -> pd.DataFrame:
    """A row for each signal and lag. A lag counts that signal's own checkpoints."""
    found: dict[Name, list[Values]] = defaultdict(lambda: [np.empty((max_lag, 0))])
    for traces in runs:
        if target is not None and target in traces:
            for name, r in _by_seed(traces, target, names, max_lag):
                found[name].append(r if 1 in (len(runs), r.shape[1]) else _over_seeds(r))
    rows = []
    for name in names:
        for lag, r in enumerate(np.hstack(found[name]), start=1):
            defined = r[np.isfinite(r)]
            rows.append((*name, lag, *fisher_mean(defined), math.nan, len(defined)))
    return pd.DataFrame(rows, columns=COLUMNS)
