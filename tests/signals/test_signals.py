import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, stats

from probekit.graph.build import build_graph, firings_of
from probekit.graph.settings import GraphSettings
from probekit.sae.model import SAE, Weights
from probekit.sae.moments import Moments
from probekit.sae.quality import sparse_codes
from probekit.signals import graph_spectrum
from probekit.signals.activations import cka, effective_rank
from probekit.signals.features import FeatureGraph, Neighbours
from probekit.signals.rates import rates
from probekit.signals.task_graph import attributions, task_graph
from probekit.signals.turnover import graph_distance, turnover


def test_effective_rank_counts_equal_directions():
    torch.manual_seed(0)
    x = torch.randn(50_000, 5) @ torch.linalg.qr(torch.randn(20, 5)).Q.T + 100
    assert effective_rank(Moments(x), None)["effective_rank"] == pytest.approx(5, rel=1e-3)


def test_cka_is_the_alignment_of_centred_gram_matrices():
    torch.manual_seed(0)
    x = torch.randn(60, 8)
    y = x[:, :5] + torch.randn(60, 5) + 3
    first, second = ((each - each.mean(0)) @ (each - each.mean(0)).T for each in (x, y))
    assert cka(Moments(x), Moments(y))["cka"] == pytest.approx(
        ((first * second).sum() / first.norm() / second.norm()).item()
    )
    turned = 7 * x @ torch.linalg.qr(torch.randn(8, 8)).Q
    assert cka(Moments(x), Moments(turned))["cka"] == pytest.approx(1)
    assert cka(Moments(x), None) == {}


@pytest.mark.parametrize(("exact_nodes", "tolerance"), [(1500, 1e-9), (50, 2e-3)])
def test_the_spectrum_equals_networkxs(monkeypatch, exact_nodes, tolerance):
    monkeypatch.setattr(graph_spectrum, "EXACT_NODES", exact_nodes)
    large = nx.powerlaw_cluster_graph(400, 2, 0.5, seed=0)
    graph = nx.disjoint_union(nx.path_graph(4), large)
    found = graph_spectrum.spectrum_of(
        sparse.triu(nx.to_scipy_sparse_array(graph), 1, format="csr")
    )
    expected = nx.laplacian_spectrum(large)[1], stats.entropy(nx.laplacian_spectrum(graph).clip(0))
    assert tuple(found.values()) == pytest.approx(expected, rel=tolerance)
    assert all(map(math.isnan, graph_spectrum.spectrum_of(sparse.csr_array((3, 3))).values()))


def features_of(codes, order=None, gradients=None):
    """An SAE that reads these codes off rotated activations, with its features in `order`."""
    axes = torch.linalg.qr(torch.randn(codes.shape[1], codes.shape[1])).Q
    rows, zeros = axes if order is None else axes[order], torch.zeros(len(axes))
    sae = SAE(Weights(rows, zeros - 1e-4, rows, zeros))
    found, settings = sparse_codes(sae, codes @ axes), GraphSettings()
    graph = build_graph(firings_of(found, settings), settings, 0)
    return FeatureGraph(sae, found, gradients and (lambda: gradients(axes)), graph)


def paired_codes(pairs=10):
    """Features 2i and 2i + 1 fire mostly together."""
    causes = (torch.rand(4000, pairs) < 0.1).repeat_interleave(2, dim=1)
    return (causes & (torch.rand(4000, 2 * pairs) < 0.7)).float()


def test_features_are_followed_through_rotation_and_reordering():
    torch.manual_seed(0)
    before = paired_codes()
    now = torch.hstack([before[:, :14], paired_codes(2), torch.zeros(4000, 2)])
    features = features_of(now, torch.randperm(20))
    neighbours = Neighbours(features_of(before), features_of(now))
    assert turnover(features, neighbours) == pytest.approx(
        {
            "births": 4 / 18,
            "deaths": 6 / 20,
            "drift": 0,
            "floor_births": 0,
            "floor_deaths": 0,
            "floor_drift": 0,
        },
        abs=1e-4,
    )
    assert graph_distance(features, neighbours) == {
        "graph_distance": 1 - 7 / 12,
        "floor_graph_distance": 0,
    }


def test_attribution_is_the_effect_of_ablation_on_a_linear_readout():
    torch.manual_seed(0)
    codes, weights = paired_codes(), torch.tensor([5.0, -5, 5, 5] + [0.01] * 16)
    features = features_of(codes, gradients=lambda axes: (weights @ axes).expand(4000, -1))
    assert attributions(features) == pytest.approx((codes.sum(0) * weights.abs()).numpy(), rel=0.01)
    found = task_graph(features, Neighbours(None, None))
    assert (found["task_features"], found["task_edges"]) == (4, 2)


def test_rates_look_only_backward_within_a_seed():
    rows = [
        (step, "p", seed, metric, step**2 * (seed + 1))
        for step in (0, 10, 30)
        for seed in (0, 1)
        for metric in ("edges", "gaussian_edges", "shuffle_edges")
    ]
    table = pd.DataFrame(
        [*rows, (0, "model", 0, "loss", 1), (10, "model", 0, "loss", 2)],
        columns=["step", "probe", "seed", "metric", "value"],
    )
    found = rates(table)
    assert set(found["metric"]) == {"rate_edges", "gaussian_rate_edges"}
    own = found.query("metric == 'rate_edges' and seed == 1")
    assert np.array_equal(own[["step", "value"]], [[10, 20_000], [30, 80_000]])
