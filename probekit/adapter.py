"""The hook interface: all that the core knows about a model.

Adapters are found through the entry-point group `probekit.adapters`. An entry point names an
`Adapter`, in a module that imports nothing heavy, so that a recipe's errors come at once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from probekit.errors import ProbekitError, suggestion
from probekit.settings import Settings
from probekit.stats.settings import CapabilityKind

if TYPE_CHECKING:
    import torch

    from probekit.progress import Progress
    from probekit.store import Store

GROUP = "probekit.adapters"


class Checkpoint(NamedTuple):
    step: int
    path: Path
    weights_hash: str


class Inputs(NamedTuple):
    """The sequences that a model is shown. They are the same at every checkpoint."""

    tokens: "torch.Tensor"
    """(sequences, positions)"""
    mask: "torch.Tensor"
    """(sequences, positions), False for padding."""


class Batch(NamedTuple):
    activations: dict[str, "torch.Tensor"]
    """For each site, (sequences, positions, width) float32 on the CPU."""
    mask: "torch.Tensor"
    """(sequences, positions), False for padding."""


class Pending(NamedTuple):
    """What must happen before a run's checkpoints exist. Each figure is an upper bound."""

    checkpoints: int
    training_steps: int = 0
    download_bytes: int = 0
    disk_bytes: int = 0


class Model(Protocol):
    """One checkpoint, in memory."""

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        """In the order of `inputs`. One pass serves all sites, and stops after the last."""

    def capabilities(self) -> dict[str, float]:
        """A value for each of the run's capabilities."""


class Run(Protocol):
    """An ordered series of checkpoints. Only `checkpoints` and `load` may take long."""

    name: str
    capabilities: Mapping[str, CapabilityKind]
    """What `Model.capabilities` measures. The first is the default. An accuracy is a share."""
    has_sinks: bool
    """Whether some tokens are attention sinks, as in a language model."""

    def identity(self) -> object:
        """Plain values for all but the weights that decides the activations. Part of their key."""

    def provenance(self) -> Mapping[str, str]:
        """Hashes of the data. Part of the capabilities' key, and of the record."""

    def sites(self) -> Mapping[str, int]:
        """The width of each site with a TransformerLens name."""

    def module_paths(self) -> Sequence[str]:
        """The raw module paths, which are sites too."""

    def inputs(self, name: str | None) -> Inputs:
        """A named set of sequences, or the default one."""

    def pending(self) -> Pending | None:
        """None once `checkpoints` has nothing to train or download."""

    def checkpoints(self, progress: "Progress") -> Sequence[Checkpoint]:
        """By step. Trains or downloads first, if it must."""

    def load(self, checkpoint: Checkpoint) -> Model: ...


@dataclass(frozen=True)
class Adapter:
    settings: type[Settings]
    """The recipe's `model` block, less `adapter`. Its `ref` field takes `--model`."""
    open: Callable[[Any, "Store", "torch.device"], Run]
    """Takes validated settings."""
    capture: (
        Callable[[Any, Sequence[str], str, Any, "torch.device"], Iterator[Batch] | None] | None
    ) = None
    """Takes a model, texts, a site, maybe a tokenizer, and a device. None for another's model."""


def adapter_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def find_adapter(name: str) -> Adapter:
    if name not in adapter_names():
        raise ProbekitError(f'no adapter "{name}"; {suggestion(name, adapter_names())}')
    adapter: Adapter = entry_points(group=GROUP)[name].load()
    return adapter
