"""The signals beyond the nine graph metrics: their one type, and their registry.

To add one, write a file beside these with a `SIGNALS` list, and name the file in `MODULES`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from probekit.stats.schema import PLAIN_PROBE

if TYPE_CHECKING:
    from probekit.adapter import Checkpoint, Run

MODULES = (
    "weight_norm",
    "attention",
    "activations",
    "graph_spectrum",
    "task_graph",
    "turnover",
    "rates",
)


class Context(NamedTuple):
    """Where a model is in its run."""

    run: "Run"
    step: int
    last: "Checkpoint"


@dataclass(frozen=True)
class Signal:
    """Ours, an adapter's or the user's. `measure` gives a dict of numbers, by metric."""

    name: str
    measure: Callable[..., Any]
    reads: Literal["model", "samples", "features", "graph", "table"] = "model"
    """What `measure` is given:

    - `model`: the `Model` and its `Context`;
    - `samples`: the `Moments` of a probe's activations, and those of the checkpoint before or None;
    - `features`: an SAE's `Features`, and its `Neighbours`;
    - `graph`: the same, as `FeatureGraph`s;
    - `table`: all of a run's other rows. This kind gives rows too.
    """
    compares: bool = False
    """Whether a probe's signal looks at the checkpoint before, too."""
    needs: str | None = None
    """What the adapter must offer."""
    version: int | str = 1
    """Raise it whenever the same inputs would give other numbers."""
    depends_on: Literal["weights", "task", "inputs", "step", "last_checkpoint"] = "weights"
    """What decides a model's signal besides its weights. Its results are stored under that too."""
    probe: str = PLAIN_PROBE
    """A model's signal's place in the table. `hindsight` keeps it out of all tests."""
    last_only: bool = False
    """Whether a model's signal is measured at the last checkpoint alone."""
    part_of: str | None = None
    """The name that a recipe asks for it by, if not its own."""

    @property
    def is_of_probe(self) -> bool:
        return self.reads in ("samples", "features", "graph")


@functools.cache
def registered_signals() -> list[Signal]:
    modules = (import_module(f"{__name__}.{name}") for name in MODULES)
    return [signal for module in modules for signal in module.SIGNALS]
