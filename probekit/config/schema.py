"""A JSON Schema of recipes, for completion in editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from probekit.adapter import adapter_names, find_adapter
from probekit.config.recipe import RecipeSettings
from probekit.config.settings import Settings


def recipe_schema() -> dict[str, Any]:
    adapters = {name: find_adapter(name).settings for name in adapter_names()}
    blocks: list[type[Settings]] = [RecipeSettings, *adapters.values()]
    places, schema = models_json_schema([(each, "validation") for each in blocks])
    definitions = schema["$defs"]

    def defined(settings: Any) -> dict[str, Any]:
        name = places[settings, "validation"]["$ref"].rpartition("/")[2]
        found: dict[str, Any] = definitions[name]
        return found

    for name, settings in adapters.items():
        defined(settings)["properties"].setdefault("adapter", {"enum": []})["enum"].append(name)
    top = defined(RecipeSettings)
    top["properties"]["model"] = {
        "anyOf": [places[each, "validation"] for each in adapters.values()]
    }
    probes = top["properties"]["probes"]
    probes |= {
        "type": ["object", "null"],
        "additionalProperties": {"anyOf": [probes["additionalProperties"], {"type": "null"}]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **top,
        "title": "A probekit recipe",
        "$defs": definitions,
    }
