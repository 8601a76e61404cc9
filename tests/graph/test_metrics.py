import json
import math

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from probekit import ProbekitError, graph_metrics
from probekit.graph.inputs import as_graph
from probekit.kernels import adjacency
from probekit.kernels.louvain import _move_nodes, louvain


def by_networkx(graph):
    degrees, parts = [d for _, d in graph.degree], list(nx.connected_components(graph))
    return {
        "nodes": len(graph),
        "edges": graph.number_of_edges(),
        "density": nx.density(graph),
        "avg_degree": np.mean(degrees),
        "max_degree": max(degrees),
        "components": len(parts),
        "largest_component": max(map(len, parts)),
        "avg_clustering": nx.average_clustering(graph),
    }


def random_graph(seed):
    random = np.random.default_rng(seed)
    nodes = int(random.integers(20, 160))
    if seed % 3 == 0:
        return nx.powerlaw_cluster_graph(nodes, 3, 0.5, seed)
    return nx.gnp_random_graph(nodes, random.uniform(0.15, 0.9) ** 2, seed)


@pytest.mark.parametrize("neighbour_cost", [0, 10**9], ids=["lists", "bits"])
@pytest.mark.parametrize("seed", range(9))
def test_metrics_equal_networkx(seed, neighbour_cost, monkeypatch):
    monkeypatch.setattr(adjacency, "NEIGHBOUR_COST", neighbour_cost)
    monkeypatch.setattr(adjacency, "PIECE_NODES", 50)
    graph = random_graph(seed)
    metrics = graph_metrics(graph)
    labels = louvain(adjacency.adjacency_of(as_graph(graph).edges))
    groups = [set(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    assert metrics == pytest.approx(
        by_networkx(graph) | {"modularity": nx.community.modularity(graph, groups)}
    )
    theirs = nx.community.modularity(graph, nx.community.louvain_communities(graph, seed=0))
    assert metrics["modularity"] > theirs - 0.02


@pytest.mark.parametrize("seed", range(4))
def test_a_dense_graphs_table_of_links_changes_no_move(seed, monkeypatch):
    graph = nx.random_partition_graph([90, 70, 50, 30], 0.7, 0.55, seed)
    lists = adjacency.adjacency_of(as_graph(graph).edges)
    arguments = lists, np.empty(0, np.int64), np.diff(lists.starts), np.arange(len(graph))
    by_table = _move_nodes(*arguments)
    # Weights of one are the same graph, by the path that has no table.
    by_edges = _move_nodes(lists, np.ones(len(lists.neighbours), np.int64), *arguments[2:])
    assert by_table.max() < 20 < by_edges.max()
    np.testing.assert_array_equal(by_table[:, None] == by_table, by_edges[:, None] == by_edges)


def test_modularity_of_separate_cliques_is_the_closed_form():
    assert graph_metrics(nx.caveman_graph(8, 6))["modularity"] == pytest.approx(1 - 1 / 8)


@pytest.mark.parametrize("step", ["01000", "21000", "22000"])
def test_the_authors_graphs_give_their_metrics_and_a_real_modularity(real_data, step):
    linked = np.load(real_data / f"grokking-graphs/step_{step}.npy") > 0.3
    theirs = json.loads((real_data / f"grokking-graphs/step_{step}.json").read_text())
    theirs = {
        name.removeprefix("num_").removesuffix("_size"): value for name, value in theirs.items()
    }
    metrics = graph_metrics(linked)
    graph = nx.from_numpy_array(linked & ~np.eye(len(linked), dtype=bool))
    theirs["modularity"] = nx.community.modularity(
        graph, nx.community.louvain_communities(graph, seed=0)
    )
    # networkx's own answer moves by 0.001 from one seed to the next.
    assert 0 < metrics.pop("modularity") == pytest.approx(theirs.pop("modularity"), abs=0.001)
    assert metrics == pytest.approx(theirs)


@pytest.mark.parametrize(
    "form", [np.asarray, torch.tensor, sparse.coo_matrix, np.ndarray.tolist, np.float32]
)
def test_an_array_ignores_its_diagonal_and_unlinked_rows(form):
    linked = np.eye(5, dtype=bool)
    linked[np.ix_([0, 2, 4], [0, 2, 4])] = True
    assert graph_metrics(form(linked)) == graph_metrics(nx.complete_graph(3))


def test_an_empty_graph_has_missing_values_not_zeros():
    metrics = graph_metrics(np.zeros((4, 4), bool))
    assert {name for name, value in metrics.items() if not math.isnan(value)} == {
        "nodes",
        "edges",
        "components",
    }
    edgeless = graph_metrics(nx.empty_graph(3))
    assert (edgeless["nodes"], edgeless["components"]) == (3, 3)
    assert math.isnan(edgeless["modularity"])
    assert graph_metrics(nx.Graph())["nodes"] == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.triu(np.ones((3, 3), bool)), "symmetric"),
        (np.ones((2, 3), bool), "square"),
        (np.full((2, 2), 0.4), "threshold"),
        (np.full((2, 2), np.nan), "NaN"),
        (nx.DiGraph([(0, 1)]), "undirected"),
        ("a graph", "2-D array"),
    ],
)
def test_what_is_not_an_undirected_graph_is_refused(given, message):
    with pytest.raises(ProbekitError, match=message):
        graph_metrics(given)
