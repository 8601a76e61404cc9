"""Kumar and Herlitz's lead-lag table: rₖ = corr(ΔM at t − k, ΔA at t), averaged by Fisher's z.

SAE seeds share one training run, so the interval measures SAE noise alone and is not a test.
"""

import math

import numpy as np
import pandas as pd

from .aggregate import Z_95
from .events import Values
from .settings import GAUSSIAN, MODEL_PROBE, SHUFFLE

COLUMNS = ["probe", "metric", "lag", "mean_r", "ci_low", "ci_high", "p_corrected", "seeds"]
FEWEST_PAIRS = 3
# Changes that differ by less than this share of the values are rounding, so count as constant.
ROUNDING = 1e-12
LARGEST_R = 1 - 1e-12


def signal_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that could lead a capability: neither the model's own scores nor the controls."""
    return table[
        (table["probe"] != MODEL_PROBE) & ~table["metric"].str.startswith((GAUSSIAN, SHUFFLE))
    ]


def lagged_correlation(metric: Values, capability: Values, lag: int) -> float:
    """Over the changes that both series have. NaN if either's are constant, or too few."""
    earlier, later = np.diff(metric)[:-lag], np.diff(capability)[lag:]
    known = np.isfinite(earlier) & np.isfinite(later)
    if known.sum() < FEWEST_PAIRS:
        return math.nan
    for changes, series in (earlier, metric), (later, capability):
        if np.ptp(changes[known]) <= ROUNDING * np.nanmax(abs(series)):
            return math.nan
    return float(np.corrcoef(earlier[known], later[known])[0, 1])


def fisher_mean(correlations: list[float]) -> tuple[float, float, float]:
    """The mean correlation and its 95% interval, both taken in z and transformed back."""
    if not correlations:
        return math.nan, math.nan, math.nan
    z = np.arctanh(np.clip(correlations, -LARGEST_R, LARGEST_R))
    reach = Z_95 * z.std(ddof=1) / math.sqrt(len(z)) if len(z) > 1 else math.nan
    return math.tanh(z.mean()), math.tanh(z.mean() - reach), math.tanh(z.mean() + reach)


def leadlag(table: pd.DataFrame, capability: "pd.Series[float]", max_lag: int) -> pd.DataFrame:
    """A row for each probe, metric and lag. A lag counts that probe's own checkpoints.

    `capability` is indexed by step. `p_corrected` is missing: the paper's method gives no valid p.
    """
    rows = []
    for (probe, metric), group in signal_rows(table).groupby(["probe", "metric"], sort=False):
        by_seed = group.pivot(index="step", columns="seed", values="value").sort_index()
        target = np.asarray(capability.reindex(by_seed.index), np.float64)
        for lag in range(1, max_lag + 1):
            found = [lagged_correlation(seed, target, lag) for seed in by_seed.to_numpy(float).T]
            defined = [r for r in found if not math.isnan(r)]
            rows.append((probe, metric, lag, *fisher_mean(defined), math.nan, len(defined)))
    return pd.DataFrame(rows, columns=COLUMNS)
