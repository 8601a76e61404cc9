"""The signals beyond the nine graph metrics.

To add one, write a file beside these with a `measure` function, and name it in `SIGNALS`. What
`measure` is given depends on what the signal reads:

- `model`: the `Model` and its `Run`;
- `samples`: the `Moments` of a probe's activations, and those at the checkpoint before, or None;
- `features`: an SAE's `Features`, and its `Neighbours`;
- `table`: all of a run's other rows.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator


class Signal(NamedTuple):
    reads: Literal["model", "samples", "features", "table"]
    compares: bool = False
    """Whether it looks at the checkpoint before, too."""
    needs: str | None = None
    """What the adapter must offer."""
    version: int = 1


SIGNALS = {
    "weight_norm": Signal("model"),
    "attention_entropy": Signal("model", needs="attention"),
    "head_scores": Signal("model", needs="repeats"),
    "effective_rank": Signal("samples"),
    "cka": Signal("samples", compares=True),
    "graph_spectrum": Signal("features"),
    "task_graph": Signal("features", needs="gradients"),
    "graph_distance": Signal("features", compares=True),
    "turnover": Signal("features", compares=True),
    "rates": Signal("table"),
}
DEFAULT = ("weight_norm", "effective_rank", "cka")
ALL = "all"
SignalNames = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) else given,
        json_schema_input_type=str | list[str],
    ),
]
"""Names from `SIGNALS` or of the adapter's own, `all`, and functions as `file.py:function`."""


def measure_of(name: str) -> Callable[..., Any]:
    """Imported on first use, so that reading a recipe needs no torch."""
    measure: Callable[..., Any] = import_module(f"{__name__}.{name}").measure
    return measure
