import pandas as pd

from probekit.stats.covariates import Covariates, covariates_of
from probekit.stats.schema import COLUMNS
from probekit.stats.table import MetricsTable


def table_with(*curves):
    """Each is a probe, a seed and a metric."""
    rows = [("run", 0, *curve, 1.0) for curve in curves]
    return MetricsTable(pd.DataFrame(rows, columns=COLUMNS).astype({"seed": "Int64"}))


def test_a_curve_is_a_rate_only_beside_the_signal_that_it_is_the_rate_of():
    metrics = table_with(
        *(("sparse", 0, name) for name in ("edges", "rate_edges")),
        *(("sparse", 0, name) for name in ("gaussian_edges", "gaussian_rate_edges")),
        *(("plain", None, name) for name in ("rate_edges", "rate_limit_hits")),
    )
    assert {str(rate): str(name) for rate, name in metrics.rates.items()} == {
        "sparse/rate_edges": "sparse/edges",
        "sparse/gaussian_rate_edges": "sparse/gaussian_edges",
    }


def test_only_an_saes_signal_is_held_against_the_rank_and_the_control():
    metrics = table_with(
        *(("sparse", 0, name) for name in ("edges", "gaussian_edges")),
        *(("sparse", None, name) for name in ("effective_rank", "cka", "rate_cka", "kurtosis")),
    )
    edges, control, rank, *others = metrics.names
    assert metrics.sample_metrics == {rank, *others}
    assert covariates_of(edges, metrics, metrics.names) == (rank, control)
    assert {covariates_of(name, metrics, metrics.names) for name in (rank, *others)} == {
        Covariates()
    }


def test_a_logs_signal_is_held_against_the_rank_that_it_logs():
    metrics = table_with(("plain", None, "sharpness"), ("plain", None, "effective_rank"))
    sharpness, rank = metrics.names
    assert covariates_of(sharpness, metrics, metrics.names) == Covariates(rank)
    assert covariates_of(rank, metrics, metrics.names) == Covariates()
