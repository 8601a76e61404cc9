"""Test whether a model's internals show a capability coming before its accuracy does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probekit.errors import ProbekitError

if TYPE_CHECKING:
    from probekit import forecast
    from probekit.analysis import analyze
    from probekit.capturing import capture
    from probekit.graph.build import coactivation_graph
    from probekit.graph.metrics import graph_metrics
    from probekit.listing import sites
    from probekit.live import Watcher
    from probekit.pipeline import run
    from probekit.redrawing import redraw
    from probekit.sae.training import train_sae
    from probekit.starting import init
    from probekit.watching import watch

__all__ = [
    "ProbekitError",
    "Watcher",
    "analyze",
    "capture",
    "coactivation_graph",
    "forecast",
    "graph_metrics",
    "init",
    "redraw",
    "run",
    "sites",
    "train_sae",
    "watch",
]

# Imported on first use, so that `--help` and recipe errors don't wait for torch.
_HOMES = {
    "Watcher": "live",
    "analyze": "analysis",
    "capture": "capturing",
    "coactivation_graph": "graph.build",
    "graph_metrics": "graph.metrics",
    "init": "starting",
    "redraw": "redrawing",
    "run": "pipeline",
    "sites": "listing",
    "train_sae": "sae.training",
    "watch": "watching",
}


def __getattr__(name: str) -> Any:
    if name == "forecast":
        return import_module("probekit.forecast")
    if name not in _HOMES:
        raise AttributeError(f"module 'probekit' has no attribute {name!r}")
    return getattr(import_module(f"probekit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
