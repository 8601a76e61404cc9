import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probekit
from probekit.stats.leadlag import fisher_mean, lagged_correlations
from probekit.stats.table import aggregate


def lagged_correlation(metric, capability, lag):
    return lagged_correlations(metric[:, None], capability, lag).item()


def table_of(metrics):
    """From a (seeds, steps) array for each metric."""
    rows = [
        ("run", step, "probe", seed, name, value)
        for name, values in metrics.items()
        for (seed, step), value in np.ndenumerate(values)
    ]
    return pd.DataFrame(rows, columns=["run", "step", "probe", "seed", "metric", "value"])


def test_a_planted_lead_shows_at_its_lag_and_matches_scipy():
    random = np.random.default_rng(0)
    walk = random.normal(size=43).cumsum()
    capability, leader = walk[:-3], walk[3:] + random.normal(0, 0.2, (4, 40))
    metrics = {"leader": leader, "constant": np.ones((4, 40)), "gaussian_leader": leader}
    scores = table_of({"score": capability[None]}).assign(probe="model")
    table = probekit.analyze(pd.concat([table_of(metrics), scores]), "score").leadlag
    table = table.set_index(["metric", "lag"])
    assert table["mean_r"].idxmax() == ("leader", 3)
    z = [
        math.atanh(stats.pearsonr(np.diff(seed)[:-3], np.diff(capability)[3:])[0])
        for seed in leader
    ]
    expected = np.tanh(np.mean(z) + np.array([0, -1.96, 1.96]) * stats.sem(z))
    assert table.loc[("leader", 3), ["mean_r", "ci_low", "ci_high"]].tolist() == pytest.approx(
        expected
    )
    assert table.loc["constant", "mean_r"].isna().all()
    assert set(table.index.get_level_values("metric")) == {"leader", "constant"}


def test_undefined_correlations_are_missing():
    varied = np.array([0.0, 1, 5, 2, 8, 3, 4])
    assert math.isnan(lagged_correlation(np.arange(7) * 0.1, varied, 1))
    assert math.isnan(lagged_correlation(varied, varied, 4))
    assert math.isnan(lagged_correlation(varied, varied, 50))
    assert math.isnan(lagged_correlation(np.full(7, np.nan), varied, 1))
    assert fisher_mean([0.5]) == pytest.approx((0.5, math.nan, math.nan), nan_ok=True)


def test_a_gap_drops_only_its_own_changes():
    metric = np.array([0.0, 1, 5, np.nan, 8, 3, 4, 9])
    assert lagged_correlation(metric, np.array([0.0, 0, 1, 5, 7, 8, 3, 4]), 1) == pytest.approx(1)


def test_aggregation_counts_only_seeds_with_a_value():
    rows = aggregate(table_of({"edges": np.array([[1, np.nan], [3, np.nan], [np.nan, np.nan]])}))
    assert rows.loc[0, ["mean", "noise_floor", "ci95", "seeds"]].tolist() == pytest.approx(
        [2, 2**0.5, 1.96, 2]
    )
    assert rows.loc[1, ["mean", "noise_floor"]].isna().all()
