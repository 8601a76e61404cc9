"""Test whether a model's internals show a capability coming before its accuracy does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probekit.errors import ProbekitError
from probekit.execution.caches import ensure_cache_home

if TYPE_CHECKING:
    from probekit import forecast
    from probekit.commands.analyze import analyze
    from probekit.commands.capture import capture
    from probekit.commands.init import init
    from probekit.commands.report import redraw
    from probekit.commands.sites import sites
    from probekit.commands.watch import watch
    from probekit.commands.watcher import Watcher
    from probekit.graph.build import coactivation_graph
    from probekit.graph.metrics import graph_metrics
    from probekit.pipeline import run
    from probekit.sae.training import train_sae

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
    "Watcher": "commands.watcher",
    "analyze": "commands.analyze",
    "capture": "commands.capture",
    "coactivation_graph": "graph.build",
    "graph_metrics": "graph.metrics",
    "init": "commands.init",
    "redraw": "commands.report",
    "run": "pipeline",
    "sites": "commands.sites",
    "train_sae": "sae.training",
    "watch": "commands.watch",
}

# The libraries read where their caches are as they are imported.
ensure_cache_home()


def __getattr__(name: str) -> Any:
    if name == "forecast":
        return import_module("probekit.forecast")
    if name not in _HOMES:
        raise AttributeError(f"module 'probekit' has no attribute {name!r}")
    return getattr(import_module(f"probekit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
