"""The `sae` block of a probe."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from probekit.config.settings import Settings, by_kind

MAX_FEATURES = 2**20


class TopK(Settings):
    """Keeps each sample's `k` strongest features. Trains on centred, scaled activations."""

    kind: Literal["topk"] = "topk"
    features: int = Field(default=512, ge=2, le=MAX_FEATURES)
    k: PositiveInt = 8
    steps: PositiveInt = 1000
    batch_size: PositiveInt = 256
    rate: PositiveFloat | None = None
    """Adam's peak rate. By default 0.05 / √width, in step with the entries of a unit row."""

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.k > self.features:
            raise ValueError(f"k is {self.k}, but there are only {self.features} features")
        return self

    def step_count(self, samples: int) -> int:
        return self.steps


class Relu(Settings):
    """Kumar and Herlitz's SAE: MSE plus L1, each a mean over all entries, on raw activations.

    The defaults are their grokking form. Their Pythia form has no biases, clipping or schedule.
    """

    kind: Literal["relu"] = "relu"
    features: int = Field(default=8192, ge=2, le=MAX_FEATURES)
    l1: NonNegativeFloat = 0.01
    biases: bool = True
    init: Literal["xavier", "torch"] = "xavier"
    """Xavier-uniform weights, or `torch.nn.Linear`'s default. Biases start at zero."""
    epochs: PositiveInt = 100
    batch_size: PositiveInt = 256
    rate: PositiveFloat = 1e-3
    decay: NonNegativeFloat = 1e-5
    clip: PositiveFloat | None = 1.0
    """The largest gradient norm, if any."""
    patience: PositiveInt | None = 10
    """The rate halves once more than this many epochs pass without a gain."""

    def step_count(self, samples: int) -> int:
        return self.epochs * math.ceil(samples / self.batch_size)


class SaeLens(Settings):
    """Any architecture that SAELens trains, on activations scaled to a mean norm of √width."""

    kind: Literal["saelens"] = "saelens"
    architecture: str
    """Such as `gated`, `jumprelu` or `batchtopk`."""
    features: int = Field(default=512, ge=2, le=MAX_FEATURES)
    steps: PositiveInt = 1000
    batch_size: PositiveInt = 256
    rate: PositiveFloat = 1e-3
    options: dict[str, JsonValue] = {}
    """For that architecture's SAELens configuration, such as `k` or `l1_coefficient`."""

    def step_count(self, samples: int) -> int:
        return self.steps


class Pretrained(Settings):
    """One SAELens SAE, which is used unchanged at every checkpoint."""

    kind: Literal["pretrained"] = "pretrained"
    source: str = Field(min_length=1)
    """A folder; or, with `id`, a SAELens release or a Hub repository."""
    id: str | None = None
    centre: bool | None = None
    """Whether it was trained on TransformerLens's centred weights. By default, as it says."""

    def step_count(self, samples: int) -> int:
        return 0


SaeSettings = Annotated[
    TopK | Relu | SaeLens | Pretrained, by_kind(TopK, Relu, SaeLens, Pretrained)
]
