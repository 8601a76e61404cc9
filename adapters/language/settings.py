"""The part of a `model` block that says what a language model reads and is scored on."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, model_validator

from probekit.adapter import SeriesSettings
from probekit.config.settings import Settings

BUILT_IN_TEXT = "python"
MAX_CHARACTERS = 200_000_000
MAX_QUESTIONS = 100_000
DEFAULT_CONTEXT = 128


class Text(Settings):
    """What the model reads. A plain string stands for `source`."""

    short_forms = ({"type": "string"},)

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


class TaskFile(Settings):
    """Questions with answers, and with choices if they are multiple-choice. A string is `file`."""

    short_forms = ({"type": "string"},)

    file: str = Field(min_length=1)
    answer_is: Literal["text", "letter", "index", "number"] | None = None
    """How an answer names its choice, if in doubt: an `index` is from 0, a `number` from 1."""

    @model_validator(mode="before")
    @classmethod
    def _string_is_file(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str) else given


class LanguageSettings(SeriesSettings):
    tokenizer: str | None = None
    """A Hub id or a folder, for checkpoints that were saved without theirs."""
    text: Text = Text()
    context: int | None = Field(default=None, ge=2)
    """The tokens in each sequence. By default 128, or as many as the model takes."""
    scored_sequences: int = Field(default=16, ge=1)
    """How many sequences the loss, the accuracy and the copying are measured on."""
    tasks: dict[Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")], TaskFile] = {}
    """By name. Each gives the capabilities `NAME/acc` and `NAME/loss`."""
