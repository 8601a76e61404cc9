"""A probe: a named choice of samples, SAE and graph rule. The defaults are the sound ones."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from probekit.graph.settings import GraphSettings
from probekit.sae.settings import SaeSettings, TopK
from probekit.selection import Selection
from probekit.settings import Seed, Settings

MAX_SEEDS = 1000


class Sampling(Settings):
    """Which activations become the SAE's samples."""

    site: str
    """A TransformerLens name, such as `blocks.20.hook_resid_post`, or a raw module path."""
    inputs: str | None = None
    """One of the adapter's sets of sequences, if not its default."""
    pooling: Literal["token", "mean", "last"] = "token"
    """A sample for each token; or one for each sequence, from its mean or its last token."""
    drop_sinks: bool = True
    """In a language model, leave out the first position and other attention sinks."""
    samples: int = Field(default=8192, ge=2)
    """The SAE trains on these, and the graph counts over them."""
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


class Probe(Sampling):
    checkpoints: Selection = Selection()
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1, max_length=MAX_SEEDS)] = (0, 1, 2)
    """A count, or the seeds themselves. Each is the same at every checkpoint."""
    sae: SaeSettings = TopK()
    graph: GraphSettings = GraphSettings()
    controls: tuple[Literal["shuffle", "gaussian"], ...] = ("shuffle", "gaussian")
    graphml: bool = False
    """Export the last checkpoint's graph, for the first seed."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_to_seeds(cls, given: Any) -> Any:
        if type(given) is int and 0 < given <= MAX_SEEDS:
            return tuple(range(given))
        if not isinstance(given, list | tuple | range):
            raise ValueError(f"give a count from 1 to {MAX_SEEDS:,}, or a list of seeds")
        return given

    @field_validator("seeds")
    @classmethod
    def _seeds_differ(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is repeated, which would shrink the noise floor")
        return seeds

    @property
    def sampling(self) -> Sampling:
        return Sampling(**{name: getattr(self, name) for name in Sampling.model_fields})
