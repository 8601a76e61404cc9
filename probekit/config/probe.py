"""A probe: a named choice of samples, SAE and graph rule. The defaults are the sound ones."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from probekit.config.selection import Selection
from probekit.config.settings import Seeds, Settings
from probekit.graph.settings import GraphSettings
from probekit.sae.settings import SaeSettings, TopK

Pooling = Literal["token", "mean", "max", "last"]
ALL_SIGNALS = "all"
SignalNames = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) else given,
        json_schema_input_type=str | list[str],
    ),
]
"""Names of our signals or the adapter's, `all`, and functions as `file.py:function`."""


class Sampling(Settings):
    """Which activations become the SAE's samples."""

    inputs: str | None = None
    """One of the adapter's sets of sequences, if not its default."""
    pooling: Pooling = "token"
    """A sample for each token; or for each sequence, from its mean, maximum or last token."""
    drop_sinks: bool = True
    """In a language model, leave out the first position and other attention sinks."""
    samples: int = Field(default=8192, ge=2)
    """The SAE trains on these, and the graph counts over them. Sinks come out of the count."""
    spread_over: PositiveInt | None = None
    """Space the samples evenly over the first this many, instead of taking the first ones."""
    held_out: int = Field(default=1024, ge=2)
    """The next this many measure the unexplained variance."""

    @property
    def needed(self) -> int:
        return (self.spread_over or self.samples) + self.held_out

    @model_validator(mode="after")
    def _spread_has_room(self) -> Self:
        if self.spread_over is not None and self.spread_over < self.samples:
            raise ValueError("spread_over must be at least samples")
        return self


class Capture(NamedTuple):
    """What to read from each checkpoint."""

    site: str
    sampling: Sampling
    of_gradients: bool = False


class Probe(Sampling):
    site: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """A name such as `blocks.20.hook_resid_post`, or a module path. By default, the middle one.

    A list, or a name with `*` for the layer, sweeps: it stands for a probe at each site.
    """
    shrink_to_fit: bool = False
    """If the inputs are too few for `samples` and `held_out`, take all that they give."""
    checkpoints: Selection = Selection()
    seeds: Seeds = (0, 1, 2)
    """A count, or the seeds themselves. Each is the same at every checkpoint."""
    sae: SaeSettings = TopK()
    graph: GraphSettings = GraphSettings()
    controls: tuple[Literal["shuffle", "gaussian"], ...] = ("shuffle", "gaussian")
    signals: SignalNames | None = None
    """Its own choice of the signals that read samples or features, instead of the recipe's."""
    graphml: bool = False
    """Export the last checkpoint's graph, for the first seed."""

    @property
    def sampling(self) -> Sampling:
        return Sampling(**{name: getattr(self, name) for name in Sampling.model_fields})
