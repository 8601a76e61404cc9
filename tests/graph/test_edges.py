import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse, stats
from scipy.spatial.distance import cosine, jaccard

from probekit import ProbekitError, coactivation_graph, graph_metrics
from probekit.graph import cofiring
from probekit.graph.build import firings_of, shuffled_edge_count, spectral_communities
from probekit.graph.inputs import as_graph
from probekit.graph.settings import GraphSettings
from probekit.kernels.hypergeometric import upper_tail


def groups_among_busy_features(seed, samples=3000):
    """Features 0 to 39 form four groups of ten. The other 60 are busy and independent."""
    random = np.random.default_rng(seed)
    causes = (random.random((samples, 4)) < 0.1).repeat(10, axis=1)
    grouped = causes & (random.random((samples, 40)) < 0.7) | (random.random((samples, 40)) < 0.02)
    return np.hstack([grouped, random.random((samples, 60)) < random.uniform(0.3, 0.95, 60)])


def plain_weight(kind, a, b, tested):
    if kind == "cosine":
        return (weight := 1 - cosine(a * 1.0, b * 1.0)) * (weight > 0.3 + 1e-12)
    if kind == "jaccard":
        return (weight := 1 - jaccard(a, b)) * (weight >= 0.01)
    if a.all() or b.all():
        return 0
    tail = stats.hypergeom.sf((a & b).sum() - 1, len(a), a.sum(), b.sum())
    return (phi := np.corrcoef(a, b)[0, 1]) * (phi >= 0.1 and tail <= 0.05 / tested)


@pytest.mark.parametrize("term_cost", [0, 10**9], ids=["sparse", "bits"])
@pytest.mark.parametrize("kind", ["chance", "cosine", "jaccard"])
def test_each_rule_equals_scipy_pair_by_pair(kind, term_cost, monkeypatch):
    monkeypatch.setattr(cofiring, "SPARSE_TERM_COST", term_cost)
    monkeypatch.setattr(cofiring, "SPARSE_BLOCK_PAIRS", 60 * 7)
    monkeypatch.setattr(cofiring, "DENSE_BLOCK_PAIRS", 200)
    fires = groups_among_busy_features(0, samples=131)[:, ::3]
    fires[:, 5], fires[:, 20] = False, True
    pairs = list(itertools.combinations(np.flatnonzero(fires.any(0)).tolist(), 2))
    weights = {(i, j): plain_weight(kind, fires[:, i], fires[:, j], len(pairs)) for i, j in pairs}
    expected = {pair: weight for pair, weight in weights.items() if weight}
    graph = coactivation_graph(fires, rule={"kind": kind}).to_networkx()
    assert 0 < len(expected) < len(pairs)
    assert nx.get_edge_attributes(graph, "weight") == pytest.approx(expected)
    assert set(graph) == set(itertools.chain(*expected))


@pytest.mark.parametrize("samples", [10, 1000, 1_000_000])
def test_the_tail_equals_scipys(samples):
    random = np.random.default_rng(samples)
    first, second = np.ceil((samples - 1) * random.random((2, 200)) ** 3)
    expected = first * second / samples
    together = np.minimum(
        np.ceil(expected + random.uniform(0, 8, 200) * expected**0.5), np.minimum(first, second)
    )
    theirs = stats.hypergeom.sf(together - 1, samples, first, second)
    np.testing.assert_allclose(upper_tail(together, first, second, samples), theirs, 1e-6, 1e-300)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_rule_finds_planted_groups_and_nothing_else(seed):
    fires = groups_among_busy_features(seed)
    parts = nx.connected_components(coactivation_graph(torch.tensor(fires).float()).to_networkx())
    assert sorted(map(sorted, parts)) == [
        list(range(start, start + 10)) for start in (0, 10, 20, 30)
    ]
    assert coactivation_graph(fires[:, 40:], rule={"kind": "cosine"}).edges.nnz > 1700


def test_independent_features_rarely_get_any_edge_even_with_no_floor():
    rule = {"min_correlation": 1e-9}
    graphs = [
        coactivation_graph(groups_among_busy_features(seed, 500)[:, 40:], rule=rule)
        for seed in range(200)
    ]
    assert sum(graph.edges.nnz > 0 for graph in graphs) <= stats.binom.ppf(0.99, 200, 0.05)


def test_the_shuffle_keeps_the_edges_that_rates_explain_and_no_others():
    codes = sparse.csr_array(groups_among_busy_features(0).astype(np.float32))
    default, paper = GraphSettings(), GraphSettings(rule={"kind": "cosine"})
    assert shuffled_edge_count(firings_of(codes, default), default, 0) == 0
    busy = coactivation_graph(codes[:, 40:], rule={"kind": "cosine"}).edges.nnz
    assert shuffled_edge_count(firings_of(codes[:, 40:], paper), paper, 0) == pytest.approx(
        busy, rel=0.01
    )


def test_most_varying_skips_constant_features_and_the_threshold_applies():
    codes = np.array([[0.1, 0, 1, 9, 0.005], [0.1, 0, 3, 1, 0], [0.1, 0, 2, 5, 0]])
    options = {"rule": {"kind": "jaccard"}, "drop_isolated": False}
    assert coactivation_graph(codes, most_varying=2, **options).features.tolist() == [2, 3]
    graph = coactivation_graph(codes, most_varying=5, active_above=0.01, **options).to_networkx()
    assert (list(graph), list(graph.edges)) == ([2, 3, 4], [(2, 3)])


def test_spectral_communities_are_the_groups_and_graphml_keeps_them(tmp_path):
    graph = coactivation_graph(groups_among_busy_features(0), communities=4)
    assert (
        len(
            {
                (feature // 10, label)
                for feature, label in zip(graph.features, graph.communities, strict=True)
            }
        )
        == 4
    )
    assert graph_metrics(graph)["spectral_modularity"] == pytest.approx(0.75)
    graph.to_graphml(tmp_path / "graph.graphml")
    saved = nx.read_graphml(tmp_path / "graph.graphml", node_type=int)
    assert dict(saved.nodes(data="community")) == dict(enumerate(graph.communities))
    assert saved.adj == graph.to_networkx().adj


def test_stray_pairs_do_not_use_up_the_spectral_communities():
    blocks = nx.planted_partition_graph(4, 20, 0.9, 0.02, seed=0)
    graph = as_graph(nx.disjoint_union(blocks, nx.caveman_graph(6, 2)))
    labels = spectral_communities(replace(graph, edges=graph.edges.astype(float)), 4, 0)
    assert sorted(np.bincount(labels)) == [2] * 6 + [20] * 4
    assert len(set(zip(labels[:80], np.arange(80) // 20, strict=True))) == 4


@pytest.mark.parametrize("shape", [(5, 4), (5, 1), (5, 0)])
def test_silent_codes_give_an_empty_graph(shape):
    assert graph_metrics(coactivation_graph(np.zeros(shape), communities=2))["nodes"] == 0


def test_nan_codes_are_refused():
    with pytest.raises(ProbekitError, match="NaN"):
        coactivation_graph(np.full((3, 3), np.nan))


def test_a_sparse_tensor_gives_the_graph_of_its_dense_form_without_becoming_it():
    codes = torch.rand(400, 5, generator=torch.Generator().manual_seed(0)).gt(0.9).float()
    codes = codes.repeat(1, 2)
    rows, columns = codes.nonzero().T
    # Dense, this would take 256 GB.
    wide = torch.sparse_coo_tensor(
        [rows.tolist(), columns.tolist()],
        codes[rows, columns],
        (10**6, 65536),
        check_invariants=True,
    )
    rule = {"kind": "cosine", "threshold": 0.9}
    for form in codes, codes.to_sparse(), wide:
        graph = coactivation_graph(form, rule=rule).to_networkx()
        assert set(graph.edges) == {(n, n + 5) for n in range(5)}
