"""The subgraph of the features that matter to the task.

A feature's attribution is the size of Σ code · (direction · gradient) over the samples: to first
order, what ablating it would do to the log-odds of the right answers. The task's features are the
fewest that hold most of all attribution.
"""

import numpy as np

from probekit.graph.metrics import graph_metrics
from probekit.graph.model import Graph
from probekit.stats.table import Values

from . import Signal
from .features import FeatureGraph, Features, Neighbours

HELD_SHARE = 0.8
METRICS = ("edges", "density", "avg_clustering", "modularity")


def attributions(features: Features) -> Values:
    assert features.gradients is not None
    pulls = features.codes.T @ features.gradients().numpy()
    sizes: Values = abs((pulls * features.sae.directions.cpu().numpy()).sum(1, dtype=np.float64))
    return sizes


def task_graph(features: FeatureGraph, _: Neighbours[FeatureGraph]) -> dict[str, float]:
    if features.gradients is None or not (sizes := attributions(features)).any():
        return {}
    order = np.argsort(-sizes, kind="stable")
    chosen = order[: np.searchsorted(sizes[order].cumsum(), HELD_SHARE * sizes.sum()) + 1]
    graph = features.graph
    nodes = np.flatnonzero(np.isin(graph.features, chosen))
    metrics = graph_metrics(Graph(graph.features[nodes], graph.edges[nodes][:, nodes]))
    return {"task_features": len(chosen)} | {f"task_{name}": metrics[name] for name in METRICS}


SIGNALS = [Signal("task_graph", task_graph, reads="graph", needs="gradients")]
