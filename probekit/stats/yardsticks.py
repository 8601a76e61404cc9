"""The two plainer explanations that a probe's signal is held against."""

from collections.abc import Container

from .settings import GAUSSIAN, SAMPLE_METRICS
from .table import Name


def yardsticks(name: Name, present: Container[Name]) -> tuple[Name | None, Name | None]:
    """Its probe's effective rank, and its own Gaussian control, where they were measured."""
    if name.metric.removeprefix("rate_") in SAMPLE_METRICS:
        return None, None
    rank, control = Name(name.probe, "effective_rank"), Name(name.probe, GAUSSIAN + name.metric)
    return rank if rank in present else None, control if control in present else None
