"""The `model` block of a recipe for the grokking transformer. Defaults are Kumar and Herlitz's."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from probekit.adapter import SeriesSettings
from probekit.config.settings import Seed, Settings

Share = Annotated[float, Field(gt=0, lt=1)]


class Task(Settings):
    """Predict `a ∘ b` from the two symbols, or the parity of some bits from all of them."""

    operation: Literal[
        "addition", "subtraction", "multiplication", "division", "permutation", "parity"
    ] = "addition"
    modulus: int = Field(default=97, ge=3, le=1000)
    size: int = Field(default=5, ge=3, le=6)
    """How many things are permuted."""
    bits: int = Field(default=10, ge=2, le=16)
    relevant: PositiveInt = 3
    """How many of the bits decide the parity."""
    train_share: Share = 0.2
    """The share of all examples that is trained on. The rest is the test set."""
    split_seed: Seed = 42
    shuffle: Literal["numpy", "python"] = "numpy"
    """Whose generator splits: Kumar and Herlitz used NumPy's, and Nanda et al. Python's."""
    random_labels: bool = False
    """Shuffle the answers, for a control that can't generalise."""

    @property
    def symbols(self) -> int:
        return {"parity": 2, "permutation": math.factorial(self.size)}.get(
            self.operation, self.modulus
        )

    @property
    def positions(self) -> int:
        return (self.bits if self.operation == "parity" else 2) + 1

    @property
    def examples(self) -> int:
        every = int(self.symbols ** (self.positions - 1))
        return every - self.symbols * (self.operation == "division")

    @property
    def train_examples(self) -> int:
        return int(self.train_share * self.examples)

    @model_validator(mode="after")
    def _is_well_posed(self) -> Self:
        if self.train_examples == 0:
            raise ValueError("train_share leaves no example to train on")
        if self.operation == "division" and not all(
            self.modulus % n for n in range(2, self.modulus)
        ):
            raise ValueError("division needs a prime modulus")
        if self.operation == "parity" and self.relevant > self.bits:
            raise ValueError("relevant must be at most bits")
        return self


class Architecture(Settings):
    kind: Literal["encoder", "one_layer"] = "encoder"
    """Kumar and Herlitz's post-LayerNorm GELU encoder, or Nanda et al.'s one ReLU layer."""
    layers: int = Field(default=2, ge=1, le=64)
    width: int = Field(default=128, ge=2, le=8192)
    heads: PositiveInt = 4
    mlp_width: int = Field(default=256, ge=1, le=32768)

    @model_validator(mode="before")
    @classmethod
    def _one_layer_has_one(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("kind") == "one_layer":
            if given.get("layers", 1) != 1:
                raise ValueError("a one_layer model has one layer")
            return given | {"layers": 1}
        return given

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads don't divide a width of {self.width}")
        return self


class Change(Settings):
    """Forks a run: from a step on, it has another rate or decay."""

    at: PositiveInt
    rate: PositiveFloat | None = None
    decay: NonNegativeFloat | None = None


class Training(Settings):
    """Full-batch AdamW. These settings fix the whole trajectory."""

    seed: Seed = 0
    rate: PositiveFloat = 1e-3
    decay: NonNegativeFloat = 0.1
    betas: tuple[Share, Share] = (0.9, 0.999)
    warm_up: NonNegativeInt = 0
    """The rate climbs from zero over this many steps."""
    change: Change | None = None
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


class GrokkingSettings(SeriesSettings):
    """Trains the model, unless `ref` names a folder of checkpoints."""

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

    @model_validator(mode="after")
    def _model_reads_the_task(self) -> Self:
        if self.task.operation == "parity" and self.architecture.kind == "encoder":
            raise ValueError("parity needs architecture.kind: one_layer")
        return self
