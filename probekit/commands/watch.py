"""`probekit watch`: a forecaster applied to a run that is still training."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from probekit.config.recipe import load_recipe
from probekit.curves.reading import read_curves
from probekit.curves.trainer_folder import latest_state
from probekit.errors import ProbekitError, printable
from probekit.files import PathLike
from probekit.forecast.forecaster import COLUMNS, Forecaster, as_forecaster
from probekit.forecast.status import status_line
from probekit.outputs import Manifest, check_not_read, csv_bytes, hashes_of
from probekit.stats.schema import MODEL_PROBE, PLAIN_PROBE
from probekit.stats.table import MetricsTable
from probekit.steps import has_checkpoints
from probekit.store import Store, digest
from probekit.usercode import load_function

FORECASTS_FILE, MANIFEST_FILE = "forecasts.csv", "store/watched"
# The recipe of a study serves for one run too.
ALONE: dict[str, Any] = {"study": None, "forecast": None}


class Update(NamedTuple):
    message: str
    forecasts: pd.DataFrame
    """All so far, a row for each forecast step."""


def _state_of(path: Path, out: Path) -> str:
    """Changes whenever training writes anything."""
    found = []
    for file in [path, *path.rglob("*")]:
        with suppress(FileNotFoundError):
            place, stat = file.resolve(), file.stat()
            if (
                file.is_file()
                and place != out / FORECASTS_FILE
                and out / "store" not in place.parents
            ):
                found.append((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return digest(sorted(found))


def _manifest(out: Path) -> Manifest:
    """Raises unless the forecasts' file is free, or is as an earlier `watch` left it."""
    manifest, file = Manifest(out, MANIFEST_FILE), out / FORECASTS_FILE
    # Release 0.3.0 left the manifest empty. Then, or if it is damaged, the header has to do.
    if manifest.path.exists() and not manifest.known and file.is_file():
        content = file.read_bytes()
        if content.startswith(f"{','.join(COLUMNS)}\n".encode()):
            manifest.known |= hashes_of({FORECASTS_FILE: content}).items()
    manifest.check([FORECASTS_FILE])
    return manifest


def _measured(
    forecaster: Forecaster,
    path: Path,
    recipe: PathLike | None,
    overrides: Mapping[str, Any],
    out: Path,
) -> MetricsTable:
    from probekit.execution.executor import Executor
    from probekit.pipeline import measure_run
    from probekit.stages.resolve import recipe_device

    from .watch_history import with_history

    changes = dict(ALONE)
    if all(name.probe in (MODEL_PROBE, PLAIN_PROBE) for name in forecaster.needs):
        changes["probes"] = None
    if state := latest_state(path):
        changes["model.curve"] = str(state)
    loaded = load_recipe(recipe or "checkpoints", path, changes | dict(overrides))
    store = out / "store"
    model = loaded.runs[0].model
    measured = measure_run(loaded, loaded.runs[0], Store(store), Executor(recipe_device(loaded)))
    key = digest(str(path.resolve()), loaded.resolved() | {"model": None})
    functions = [*loaded.settings.signals, getattr(model, "factory", None) or ""]
    code = [load_function(name).source_hash for name in functions if ":" in name]
    setup = digest(measured.record["data"], code, getattr(model, "arguments", None))
    table, notes = with_history(measured, store / f"history-{key[:16]}.json", setup)
    return MetricsTable(
        table, faults=measured.metrics.faults, notes=[*measured.metrics.notes, *notes]
    )


def _look(
    forecaster: Forecaster,
    path: Path,
    recipe: PathLike | None,
    overrides: Mapping[str, Any],
    out: Path,
    step: str | None,
) -> MetricsTable:
    if has_checkpoints(path):
        return _measured(forecaster, path, recipe, overrides, out)
    metrics = read_curves(path, step)
    if len(metrics.runs) > 1:
        raise ProbekitError(f"{path} has {len(metrics.runs)} runs; point at one")
    return metrics


def watch(
    forecaster: Forecaster | PathLike,
    path: PathLike,
    *,
    recipe: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    config: str = "",
    step: str | None = None,
    out: PathLike | None = None,
    every: float = 10,
    once: bool = False,
) -> Iterator[Update]:
    """Yields the current forecast whenever it changes, and never writes to `path`.

    `path` is a training log, or a folder of checkpoints, which `recipe` measures. `config` names
    the run's configuration as the study did. It looks for changes `every` so many seconds.
    """
    forecaster = as_forecaster(forecaster)
    path = Path(path).expanduser()
    folder = Path(out or f"runs/watch-{path.resolve().name}").expanduser().resolve()
    check_not_read([folder / FORECASTS_FILE], [path])
    _manifest(folder)
    if recipe is not None:
        load_recipe(recipe, path, ALONE | dict(overrides or {}))
    state = message = None
    while True:
        if (now := _state_of(path, folder)) != state:
            state, forecasts = now, pd.DataFrame()
            try:
                metrics = _look(forecaster, path, recipe, overrides or {}, folder, step)
                (traces,) = metrics.runs.values()
                forecasts = forecaster.forecasts(traces, config)
                lines = [
                    f"Skipping step {at:,} for now: {reason}" for _, at, reason in metrics.faults
                ]
                lines.append(status_line(forecaster, traces, config))
                lines += dict.fromkeys(metrics.notes)
            except (ProbekitError, FileNotFoundError) as error:
                # A log gains its curves one by one, and a checkpoint its files, so it may pass.
                if once:
                    raise
                lines = [f"Waiting: {error}"]
            else:
                _manifest(folder).write({FORECASTS_FILE: csv_bytes(forecasts)})
            if (text := printable("\n".join(lines))) != message:
                message = text
                yield Update(text, forecasts)
        if once:
            return
        time.sleep(every)
