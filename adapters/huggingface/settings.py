"""The `model` block of a recipe for a Hugging Face model."""

from typing import Self

from pydantic import ByteSize, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from probekit.config.settings import Seed, Settings

from ..language.settings import LanguageSettings


class NeoXTraining(Settings):
    """A small GPT-NeoX and its tokenizer, trained on nine tenths of the text."""

    seed: Seed = 0
    vocabulary: int = Field(default=512, ge=256, le=65536)
    layers: int = Field(default=2, ge=1, le=64)
    width: int = Field(default=64, ge=4, le=8192)
    heads: PositiveInt = 4
    mlp_width: int = Field(default=128, ge=1, le=32768)
    repeat_share: float = Field(default=0.75, ge=0, le=1)
    """The share of sequences that repeat one passage over and over, which rewards copying."""
    batch_size: PositiveInt = 32
    rate: PositiveFloat = 3e-3
    decay: NonNegativeFloat = 0.01
    steps: PositiveInt = 2400
    """Changing it retrains nothing: a later end just continues."""
    checkpoint_every: PositiveInt = 20

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("each head needs an even share of the width")
        if self.steps % self.checkpoint_every:
            raise ValueError("steps must be a multiple of checkpoint_every")
        return self


class HuggingFaceSettings(LanguageSettings):
    """`ref` is a Hub id or a folder. With none, `training` makes the checkpoints."""

    revision: str | None = None
    """Read only this revision of a Hub model, such as `main`, and not its series."""
    base: str | None = None
    """What LoRA checkpoints were trained over, if not the model that they name."""
    disk_budget: ByteSize = ByteSize(20 * 10**9)
    """The most that a series' downloads take up at once, such as `50GB`."""
    trust_remote_code: bool = False
    """Run the model's own Python files."""
    training: NeoXTraining | None = None

    @model_validator(mode="after")
    def _has_checkpoints(self) -> Self:
        if self.ref is None and self.training is None:
            raise ValueError("no checkpoints are named; pass --model with a Hub id or a folder")
        return self
