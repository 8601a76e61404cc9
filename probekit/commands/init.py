"""`probekit init`: a commented recipe for the user's own checkpoints."""

import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probekit.config.recipe import load_recipe
from probekit.config.schema import recipe_schema
from probekit.curves.trainer_folder import latest_state
from probekit.errors import ProbekitError
from probekit.execution.progress import QUIET
from probekit.files import PathLike, write_atomically
from probekit.outputs import json_bytes
from probekit.stages.resolve import recipe_device, resolve_run, signals_by_name
from probekit.store import Store

SCHEMA_FILE = "probekit.schema.json"
TEMPLATE = """\
# yaml-language-server: $schema={schema}
# {found}
# See what it will take with --dry-run. Relative paths start from where you run it.
model:
  adapter: {adapter}
{model}
  # checkpoints: {{count: 30, spacing: log}} # By default, all.
{hints}
analysis:
  capability: {capability} # Or one of: {capabilities}

# Also `all`, or a function of your own, as file.py:function. This model offers:
# {offered}
signals: {signals}

probes:
  sparse:
    site: {site} # Width {width}. `probekit sites` lists the others; * sweeps layers.
    samples: {probe.samples}
    held_out: {probe.held_out}
    seeds: {seeds} # Two or more give a noise floor.
    sae: {sae}
"""
CURVE = "  # curve: log.csv # A training log, whose curves are joined by step.\n"
READING = (
    "  # text: my-text.txt # By default, the prose and code that ship with Python.\n"
    "  # tasks: {quiz: quiz.jsonl} # Questions with answers, scored at each checkpoint.\n"
)


def _flow(value: object) -> str:
    """JSON is YAML, and keeps any name on its line."""
    return json.dumps(value)


def _schema_file(recipe: Path, schema: bytes) -> Path:
    """The first name that is free, or that holds this very schema."""
    numbered = (f"probekit-{number}.schema.json" for number in itertools.count(2))
    paths = map(recipe.with_name, itertools.chain([SCHEMA_FILE], numbered))
    return next(
        path
        for path in paths
        if path != recipe
        and (not os.path.lexists(path) or (path.is_file() and path.read_bytes() == schema))
    )


def init(
    ref: PathLike,
    out: PathLike = "recipe.yaml",
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Looks at a Hub id or a folder, and writes a recipe for it, with its schema beside it."""
    file, changes = Path(out).expanduser(), dict(overrides or {})
    if os.path.lexists(file):
        raise ProbekitError(f'"{file}" exists; choose another --out')
    for key in changes:
        if not key.startswith("model."):
            raise ProbekitError(
                f'init takes only settings under "model."; edit the recipe for "{key}"'
            )
    if Path(ref).expanduser().is_dir() and latest_state(Path(ref).expanduser()):
        changes.setdefault("model.curve", os.fspath(ref))
    recipe = load_recipe("checkpoints", ref, changes)
    spec = recipe.runs[0]
    store = Store(recipe.folder(None) / "store")
    resolved = resolve_run(recipe, spec, store, recipe_device(recipe))
    run, log = resolved.run, resolved.log
    checkpoints = run.checkpoints(QUIET)
    probe, (site, *_), _, _ = resolved.probes["sparse"]
    capabilities = [*run.capabilities, *map(str, log.names if log else ())]
    given = {
        key: value
        for key, value in recipe.settings.model.items()
        if key != "adapter" and value != "all"
    }
    faulty = sum(bool(checkpoint.fault) for checkpoint in checkpoints)
    schema_file = _schema_file(file, schema := json_bytes(recipe_schema()))
    text = TEMPLATE.format(
        schema=schema_file.name,
        found=f"Found {len(checkpoints):,} checkpoints ({faulty} faulty so far), "
        f"from step {checkpoints[0].step:,} to {checkpoints[-1].step:,}.",
        adapter=spec.adapter,
        model="\n".join(
            f"  {key}: {_flow(value)}"
            for key, value in sorted(given.items(), key=lambda item: item[0] != "ref")
        ),
        hints=CURVE * (log is None) + READING * run.reads_text,
        capability=_flow(next(iter(run.capabilities), None)),
        capabilities=_flow(capabilities[:12]),
        offered=", ".join(name for name, signals in signals_by_name(run).items() if signals),
        signals=_flow(recipe.settings.signals),
        site=_flow(site),
        width=run.sites()[site],
        probe=probe,
        seeds=len(probe.seeds),
        sae=_flow(probe.sae.model_dump(exclude_none=True)),
    )
    write_atomically(schema_file, schema)
    write_atomically(file, text.encode())
    return file
