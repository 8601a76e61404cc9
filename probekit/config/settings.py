"""The base of every block of a recipe. A validated settings object is also its cache key."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    model_validator,
)

from probekit.errors import ProbekitError, suggestion

Seed = Annotated[int, Field(ge=0, lt=2**32)]
MAX_SEEDS = 10_000


def _seed_list(given: Any) -> Any:
    if type(given) is int and 0 < given <= MAX_SEEDS:
        return tuple(range(given))
    if not isinstance(given, list | tuple | range):
        raise ValueError(f"give a count from 1 to {MAX_SEEDS:,}, or a list of seeds")
    if len(set(map(str, given))) < len(given):
        raise ValueError("a seed is repeated, which would count one result twice")
    return given


Seeds = Annotated[
    tuple[Seed, ...],
    Field(min_length=1, max_length=MAX_SEEDS),
    BeforeValidator(_seed_list, json_schema_input_type=int | list[Seed]),
]
"""A count, or the seeds themselves."""


class Settings(BaseModel):
    """Frozen, and strict about names: a misspelt key is an error, never a silent default."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, extra="forbid"
    )
    short_forms: ClassVar[tuple[dict[str, Any], ...]] = ()
    """JSON Schemas of what may be written instead of the block."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> Any:
        schema = handler(core)
        if cls.short_forms:
            # `properties` constrains only objects, so one schema holds the block and its forms.
            block = handler.resolve_ref_schema(schema)
            block.pop("type", None)
            block["anyOf"] = [{"type": "object"}, *cls.short_forms]
        return schema

    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f'no setting "{key}"; {suggestion(str(key), cls.model_fields)}')
        return given


Block = TypeVar("Block", bound=BaseModel)


def validated(kind: type[Block], given: object, source: str, within: str = "") -> Block:
    """`given` as settings, or an error with a line for each fault: `source: dotted.key: cause`."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            # Pydantic puts its own marks, such as "[key]", in the path.
            keys = (str(key) for key in (within, *fault["loc"]))
            place = ".".join(key for key in keys if key and not key.startswith("["))
            cause = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "model_type":
                cause = "expected a block of `key: value` settings"
            lines.append(": ".join(part for part in (source, place, cause) if part))
        raise ProbekitError("\n".join(lines)) from None


def by_kind(*kinds: type[Settings]) -> BeforeValidator:
    """Annotates a block whose `kind` key picks its settings. The first kind is the default."""
    named = {kind.model_fields["kind"].default: kind for kind in kinds}

    def choose(given: Any) -> Settings:
        name = given.get("kind") if isinstance(given, Mapping) else getattr(given, "kind", None)
        if name is not None and str(name) not in named:
            raise ValueError(f'no kind "{name}"; {suggestion(str(name), named)}')
        return named.get(name, kinds[0]).model_validate(given)

    return BeforeValidator(choose)
