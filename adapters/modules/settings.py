"""The `model` block of a recipe for state dicts."""

from typing import Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from probekit.usercode import FunctionName

from ..language.settings import LanguageSettings


class ModuleSettings(LanguageSettings):
    """`ref` is a folder of state dicts. The model reads `data`; or else text, with `tokenizer`."""

    factory: FunctionName | None = None
    """A function that builds the module, with any weights."""
    arguments: dict[str, JsonValue] = {}
    """For the factory."""
    prefix: str | None = Field(default=None, min_length=1)
    """Read only the tensors under this name, such as `ema`, if a file holds more than the model."""
    data: FunctionName | None = None
    """A function that returns a tensor with a row for each input, or that and the right classes."""
    batch_size: PositiveInt = 256
    """For `data`."""

    @property
    def knows_its_model(self) -> bool:
        return self.factory is not None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.ref is None:
            raise ValueError("no checkpoints are named; pass --model with a folder")
        if not self.knows_its_model:
            raise ValueError(
                "name the function that builds the model in factory, as file.py:function"
            )
        return self


class LensSettings(ModuleSettings):
    config: str | dict[str, JsonValue] | None = None
    """TransformerLens's configuration, or a JSON file of it. By default, `config.json` in `ref`."""

    @property
    def knows_its_model(self) -> bool:
        return True
