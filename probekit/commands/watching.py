"""`probekit watch`: a forecaster applied to a run that is still training."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from probekit.curves.reading import read_curves
from probekit.curves.trainer_folder import latest_state
from probekit.errors import ProbekitError, printable
from probekit.files import PathLike, write_atomically
from probekit.forecast.forecaster import Forecaster, as_forecaster
from probekit.forecast.status import status_line
from probekit.recipe import load_recipe
from probekit.report.publish import csv_bytes
from probekit.stats.findings import Evidence
from probekit.stats.settings import MODEL_PROBE, PLAIN_PROBE
from probekit.steps import step_in
from probekit.store import Store, digest

FORECASTS_FILE = "forecasts.csv"
# The recipe of a study serves for one run too.
ALONE: dict[str, Any] = {"study": None, "forecast": None}


class Update(NamedTuple):
    message: str
    forecasts: pd.DataFrame
    """All so far, a row for each look."""


def _state_of(path: Path, ignored: Path) -> str:
    """Changes whenever training writes anything."""
    found = []
    for file in [path, *path.rglob("*")]:
        try:
            if file.is_file() and ignored not in file.resolve().parents:
                found.append((str(file), (stat := file.stat()).st_size, stat.st_mtime_ns))
        except FileNotFoundError:
            continue
    return digest(sorted(found))


def _has_checkpoints(path: Path) -> bool:
    inner = (*path.glob("*"), *path.glob("checkpoints/*"))
    return any(step_in(each.stem) is not None and "tfevents" not in each.name for each in inner)


def _with_history(table: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Trainers delete old checkpoints, so what was measured on them is kept here."""
    if file.exists():
        earlier = read_curves(file).table.astype({"probe": "str", "metric": "str"})
        earlier = earlier[earlier["step"] <= table["step"].max()].assign(run=table["run"].iloc[0])
        table = pd.concat([earlier, table.dropna(subset="value")], ignore_index=True)
        table = table.drop_duplicates(["step", "probe", "seed", "metric"], keep="last")
    write_atomically(file, csv_bytes(table))
    return table


def _measured(
    forecaster: Forecaster,
    path: Path,
    recipe: PathLike | None,
    overrides: Mapping[str, Any],
    out: Path,
) -> Evidence:
    from probekit.measure.measuring import measure_run
    from probekit.progress import Progress

    needed = [forecaster.curves[place].name for place in forecaster.model.design.curves]
    changes = dict(ALONE)
    if all(name.probe in (MODEL_PROBE, PLAIN_PROBE) for name in needed):
        changes["probes"] = None
    if state := latest_state(path):
        changes["model.curve"] = str(state)
    loaded = load_recipe(recipe or "checkpoints", path, changes | dict(overrides))
    store = out / "store"
    evidence = measure_run(loaded, loaded.members[0], Store(store), Progress(quiet=True)).evidence
    key = digest(str(path.resolve()), loaded.resolved() | {"model": None})
    history = store / f"history-{key[:16]}.csv"
    return Evidence(_with_history(evidence.table, history), faults=evidence.faults)


def _look(
    forecaster: Forecaster,
    path: Path,
    recipe: PathLike | None,
    overrides: Mapping[str, Any],
    out: Path,
    step: str | None,
) -> Evidence:
    if path.is_dir() and _has_checkpoints(path):
        return _measured(forecaster, path, recipe, overrides, out)
    evidence = read_curves(path, step)
    if len(evidence.runs) > 1:
        raise ProbekitError(f"{path} has {len(evidence.runs)} runs; point at one")
    return evidence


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
    if (folder / FORECASTS_FILE).exists() and not (folder / "store" / "watched").exists():
        raise ProbekitError(f"{folder} already has a {FORECASTS_FILE}; choose another --out")
    if recipe is not None:
        load_recipe(recipe, path, ALONE | dict(overrides or {}))
    state = message = None
    while True:
        if (now := _state_of(path, folder)) != state:
            state, forecasts = now, pd.DataFrame()
            try:
                evidence = _look(forecaster, path, recipe, overrides or {}, folder, step)
                (traces,) = evidence.runs.values()
                forecasts = forecaster.forecasts(traces, config)
                lines = [
                    f"Skipping step {at:,} for now: {reason}" for _, at, reason in evidence.faults
                ]
                lines.append(status_line(forecaster, traces, config))
                write_atomically(folder / "store" / "watched", b"")
                write_atomically(folder / FORECASTS_FILE, csv_bytes(forecasts))
            except (ProbekitError, FileNotFoundError) as error:
                # A log gains its curves one by one, and a checkpoint its files, so it may pass.
                if once:
                    raise
                lines = [f"Waiting: {error}"]
            if (text := printable("\n".join(lines))) != message:
                message = text
                yield Update(text, forecasts)
        if once:
            return
        time.sleep(every)
