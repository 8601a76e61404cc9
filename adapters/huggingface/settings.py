"""The `model` block of a recipe for a Hugging Face model."""

from typing import Any

from pydantic import Field, model_validator

from probekit.settings import Settings

BUILT_IN_TEXT = "python"
MAX_CHARACTERS = 200_000_000


class Text(Settings):
    """What the model reads. A plain string stands for `source`."""

    source: str = Field(default=BUILT_IN_TEXT, min_length=1)
    """`python` (the prose and code that ship with it); a file, folder or glob; or a Hub dataset."""
    column: str = "text"
    subset: str | None = None
    """A Hub dataset's configuration."""
    split: str = "train"
    """A Hub dataset's split."""
    characters: int = Field(default=1_500_000, ge=1, le=MAX_CHARACTERS)
    """Read at most this much."""

    @model_validator(mode="before")
    @classmethod
    def _string_is_source(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class HuggingFaceSettings(Settings):
    ref: str = Field(min_length=1)
    """A Hub id, or a folder that `save_pretrained` wrote."""
    text: Text = Text()
    context: int = Field(default=128, ge=2)
    """The tokens in each sequence."""
    scored_sequences: int = Field(default=16, ge=1)
    """How many sequences the loss and the next-token accuracy are measured on."""
