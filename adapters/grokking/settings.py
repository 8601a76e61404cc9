"""The `model` block of a recipe for the grokking transformer. Defaults are Kumar and Herlitz's."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from probekit.settings import Seed, Settings

Share = Annotated[float, Field(gt=0, lt=1)]


class Task(Settings):
    """Predict `a ∘ b mod modulus` from the tokens `(a, b, 0)`."""

    operation: Literal["addition"] = "addition"
    modulus: int = Field(default=97, ge=3, le=1000)
    train_share: Share = 0.2
    """The share of all pairs that is trained on. The rest is the test set."""
    split_seed: Seed = 42

    @property
    def train_pairs(self) -> int:
        return int(self.train_share * self.modulus**2)

    @model_validator(mode="after")
    def _has_training_pairs(self) -> Self:
        if self.train_pairs == 0:
            raise ValueError("train_share leaves no pair to train on")
        return self


class Architecture(Settings):
    """A post-LayerNorm GELU encoder with learned positions, read from the last one."""

    layers: int = Field(default=2, ge=1, le=64)
    width: int = Field(default=128, ge=2, le=8192)
    heads: PositiveInt = 4
    mlp_width: int = Field(default=256, ge=1, le=32768)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads don't divide a width of {self.width}")
        return self


class Training(Settings):
    """Full-batch AdamW. These settings fix the whole trajectory."""

    seed: Seed = 0
    rate: PositiveFloat = 1e-3
    decay: NonNegativeFloat = 0.1
    betas: tuple[Share, Share] = (0.9, 0.999)
    clip: PositiveFloat | None = None
    """The largest gradient norm, if any."""
    drop_rate_above: Share | None = 0.8
    """The rate drops tenfold at the first evaluation whose test accuracy is above this."""
    evaluate_every: PositiveInt = 1000
    checkpoint_every: PositiveInt = 1000

    @model_validator(mode="after")
    def _evaluations_are_checkpoints(self) -> Self:
        if self.evaluate_every % self.checkpoint_every:
            raise ValueError("evaluate_every must be a multiple of checkpoint_every")
        return self


class Stop(Settings):
    """Where the trajectory ends. Changing it retrains nothing: a later stop just continues."""

    max_steps: PositiveInt = 120_000
    settled_above: Share | None = 0.8
    """Stop once test accuracy passed this `settled_share` of all steps ago, and kept half of it."""
    settled_share: Share = 0.15
    checkpoints_multiple_of: PositiveInt = 1
    """Stop early only at a multiple of this many checkpoints, for a probe to space evenly."""


class GrokkingSettings(Settings):
    """Trains the model, unless `ref` names a folder of checkpoints."""

    ref: str | None = None
    task: Task = Task()
    architecture: Architecture = Architecture()
    training: Training = Training()
    stop: Stop = Stop()

    @property
    def design(self) -> str:
        """What a checkpoint is only meaningful under, and its tensors' shapes don't all show."""
        return self.model_dump_json(include={"task", "architecture"})

    @model_validator(mode="after")
    def _ends_on_a_checkpoint(self) -> Self:
        if self.stop.max_steps % self.training.checkpoint_every:
            raise ValueError("stop.max_steps must be a multiple of training.checkpoint_every")
        return self
