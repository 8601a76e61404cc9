"""The hook interface: all that the core knows about a model.

Adapters are found through the entry-point group `probekit.adapters`. An entry point names an
`Adapter`, in a module that imports nothing heavy, so that a recipe's errors come at once.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pydantic import Field

from probekit.config.selection import Selection
from probekit.config.settings import Settings
from probekit.errors import ProbekitError, blaming, suggestion
from probekit.execution.freshness import CannotTell
from probekit.stats.schema import CapabilityKind

if TYPE_CHECKING:
    import torch

    from probekit.execution.progress import Progress
    from probekit.signals import Signal
    from probekit.store import Store

GROUP = "probekit.adapters"


class Checkpoint(NamedTuple):
    step: int
    weights_hash: str
    """Of its files. With `configuration`, it is the key of all that is measured on it."""
    configuration: object = None
    """Plain values for anything else of its own that decides its activations."""
    shards: tuple[tuple[str, str], ...] = ()
    """The name and hash of each file, where the weights are in several."""
    download_bytes: int = 0
    fault: str | None = None
    """Why it is unusable, if that is known before it is loaded."""


class Inputs(NamedTuple):
    """The sequences that a model is shown. They are the same at every checkpoint."""

    tokens: "torch.Tensor"
    """(sequences, positions), or whatever the model takes, with a row for each sequence."""
    mask: "torch.Tensor"
    """(sequences, positions), False for padding. A single column holds for all positions."""


class Batch(NamedTuple):
    activations: dict[str, "torch.Tensor"]
    """For each site, (sequences, positions, width) float32 on the CPU."""
    mask: "torch.Tensor"
    """As in `Inputs`."""


class Pending(NamedTuple):
    """The training that must happen before a run's checkpoints exist, at most."""

    steps: Sequence[int]
    """Of the checkpoints that the run will have."""
    training_steps: int
    disk_bytes: int


class Model(Protocol):
    """One checkpoint, in memory."""

    module: "torch.nn.Module"

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        """In the order of `inputs`. One pass serves all sites, and stops after the last."""

    def capabilities(self) -> dict[str, float]:
        """A value for each of the run's capabilities."""
        return {}

    def gradients(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        """As `activations`, but of the log-odds of the right answers. If the run offers it."""
        raise ProbekitError("this model gives no gradients")

    def attention(self, inputs: Inputs) -> Iterator["torch.Tensor"]:
        """(sequences, heads of all layers, queries, keys) patterns. If the run offers it."""
        raise ProbekitError("this model gives no attention patterns")


class Run(Protocol):
    """An ordered series of checkpoints. Only `checkpoints` and `load` may take long.

    A subclass gets the defaults given here.
    """

    name: str
    reads_text: bool = False
    """Whether its inputs are the tokens of text, which `tokenizer` can decode."""
    has_sinks: bool = False
    """Whether the first token, and some others, may be attention sinks."""
    offers: Collection[str] = ()
    """Of `attention`, `gradients`, and `repeats`: inputs of random tokens that repeat."""
    signals: Sequence["Signal"] = ()
    """Those that only this adapter can measure."""
    notes: Sequence[str] = ()
    """What the user should know about how the run was read."""
    is_whole: bool = True
    """False if it may have more checkpoints, which could not be listed. `notes` says why."""
    is_stamped: bool = True
    """False if it reads something that its adapter's `stamp` leaves out."""

    @property
    def capabilities(self) -> Mapping[str, CapabilityKind]:
        """What `Model.capabilities` measures. The first is the default. An accuracy is a share."""
        return {}

    @property
    def tokenizer(self) -> Any:
        return None

    def identity(self) -> object:
        """Plain values for all but the weights that decides the activations. Part of their key."""

    def provenance(self) -> Mapping[str, str]:
        """Hashes of the data. Part of the capabilities' key, and of the record."""
        return {}

    def sites(self) -> Mapping[str, int]:
        """The width of each site, in the order of the forward pass."""

    def module_paths(self) -> Sequence[str]:
        """Raw module paths that are sites too."""
        return ()

    def positions(self, site: str) -> int | None:
        """The rows that a sequence has at `site`, unless it has one for each token."""
        return None

    def inputs(self, name: str | None) -> Inputs:
        """A named set of sequences, or the default one."""

    def cells(self, inputs: Inputs) -> "torch.Tensor | None":
        """(sequences, 2), if the inputs are the cells of a square, as in arithmetic."""
        return None

    def pending(self) -> Pending | None:
        """None once `checkpoints` has nothing to train."""
        return None

    def checkpoints(self, progress: "Progress") -> Sequence[Checkpoint]:
        """By step. Trains first, if it must, but downloads no weights."""

    def fetching(self, checkpoints: Sequence[Checkpoint]) -> AbstractContextManager[object]:
        """Inside, these will be loaded in this order, so their files can be fetched ahead."""
        return nullcontext()

    def load(self, checkpoint: Checkpoint) -> Model:
        """Raises `Fault` if this checkpoint alone is unusable.

        On a cluster, `checkpoints` was called in another process.
        """


class SeriesSettings(Settings):
    """What every adapter's `model` block has."""

    ref: str | None = Field(default=None, min_length=1)
    """Where the checkpoints are. `--model` sets it."""
    pattern: str | None = None
    """Their names, with `*` for anything and `{step}` for the step: `stage1-step{step}-*`."""
    checkpoints: Selection = Selection()
    """Which of them the run has. No others are read or downloaded."""
    curve: str | None = None
    """The run's training log, in any form that `analyze` reads. It is joined by step."""
    curve_step: str | None = None
    """The log's step column, if its name doesn't show it."""


def _cannot_tell(settings: SeriesSettings) -> object:
    raise CannotTell


@dataclass(frozen=True)
class Adapter:
    settings: type[SeriesSettings]
    """The recipe's `model` block, less `adapter`."""
    open: Callable[[Any, "Store", "torch.device"], Run]
    """Takes validated settings."""
    capture: (
        Callable[[Any, Sequence[str], str, Any, "torch.device"], Iterator[Batch] | None] | None
    ) = None
    """Takes a model, texts, a site, maybe a tokenizer, and a device. None for another's model."""
    claim: Callable[[Mapping[str, Any]], int] = lambda given: 0
    """How sure it is of a `model` block that names no adapter. The highest above 0 gets it."""
    seed_keys: tuple[str, ...] = ()
    """What a study's seeds set, as dotted keys."""
    stamp: Callable[[Any], object] = _cannot_tell
    """Takes settings, and gives plain values that change if anything that they name does.

    With it, a finished run returns at once. It must import nothing heavy, and may raise
    `CannotTell`.
    """


@functools.cache
def adapter_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


@functools.cache
def find_adapter(name: str) -> Adapter:
    if name not in adapter_names():
        raise ProbekitError(f'no adapter "{name}"; {suggestion(name, adapter_names())}')
    with blaming(f'the installed adapter "{name}" can\'t be loaded; mend or uninstall it'):
        adapter: Adapter = entry_points(group=GROUP)[name].load()
    return adapter


def claimant(given: Mapping[str, Any]) -> str:
    """The adapter for a `model` block that names none."""
    claims = {name: find_adapter(name).claim(given) for name in adapter_names()}
    if not any(claims.values()):
        raise ProbekitError("no checkpoints are named; pass --model with a Hub id or a folder")
    return max(claims, key=claims.__getitem__)
