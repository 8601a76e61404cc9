"""A table's curves. It may have a column for each metric, a row for each value, or W&B's layout."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError, at, suggestion
from probekit.stats.table import Values

from .cells import Cells
from .columns import COUNTER_RANK, LABELS, PERCENT_UNIT, WANDB_BAND, labelled, spoken, step_rank
from .log import Log, Logged, is_bookkeeping

# Two series cover much the same steps. A restart covers only some again.
SHARED_RANGE = 0.8
SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average", "avg", "best", "max", "min")
WANDB_NOTE = (
    "Steps are W&B's own counter, which is the training step only if you logged with step=. "
    "If you didn't, export your trainer's step too, such as train/global_step."
)


def _named_columns(frame: pd.DataFrame) -> pd.DataFrame:
    if any(name not in (None, "line") for name in frame.index.names):
        frame = frame.reset_index(drop=any(name in frame for name in frame.index.names))
    frame = frame.set_axis([str(name).strip() for name in frame], axis=1)
    frame = frame.loc[:, (frame.columns != "") & frame.notna().any().to_numpy()]
    for name, count in Counter(frame.columns).items():
        if count > 1:
            raise ProbekitError(f'{count} columns are named "{name}"; rename or remove one')
    return frame.dropna(how="all")


def _step_column(names: list[str], chosen: str | None) -> str:
    ranks = {name: rank for name in names if (rank := step_rank(name, chosen)) is not None}
    if not ranks:
        hint = suggestion(chosen or "step", names) if names else "the table has no rows"
        raise ProbekitError(f"no column holds the step; name it with --step: {hint}")
    return min(ranks, key=ranks.__getitem__)


def _data_rows(frame: pd.DataFrame, step: str) -> pd.DataFrame:
    """Without comments, repeats of the header, and totals."""
    if frame[step].dtype.kind in "iuf":
        return frame
    words = frame[step].astype("str").str.strip().str.lower()
    first = frame.iloc[:, 0]
    skipped = words.isin([step.lower(), *SUMMARY_ROWS])
    if first.dtype.kind not in "biuf":
        lead = first.astype("str").str.strip().str.lower()
        skipped |= lead.str.startswith("#") | (words.isna() & lead.isin(SUMMARY_ROWS))
    return frame[~skipped] if skipped.any() else frame


def _wandb_panels(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """A chart's export has the x axis, and then a `run - metric` column for each line."""
    shared = [name for name in frame.columns if " - " not in name]
    panels: dict[str, dict[str, str]] = {}
    for name in frame.columns:
        run, dash, metric = name.rpartition(" - ")
        if dash and not name.endswith(WANDB_BAND):
            panels.setdefault(run, {})[name] = metric
    for run, columns in panels.items():
        own = [name for name in columns if columns[name] not in shared]
        yield run, frame[shared + own].dropna(how="all", subset=own).rename(columns=columns)


def _is_wandb_chart(names: list[str]) -> bool:
    lines = [name for name in names if " - " in name]
    return any(name.endswith(WANDB_BAND) for name in lines) or (
        len(lines) == len(names) - 1 > 0 and step_rank(names[0]) is not None
    )


def _groups(labels: dict[str, "pd.Series[str]"], rows: int) -> dict[Any, Any]:
    if not labels:
        return {(): np.arange(rows)}
    found = pd.DataFrame(labels).groupby(list(labels), sort=False).indices
    keyed = {key if isinstance(key, tuple) else (key,): rows for key, rows in found.items()}
    return dict(sorted(keyed.items(), key=lambda item: item[1][0]))


def _check_same_steps(cells: Cells, step: str, chosen: str | None, steps: Values) -> None:
    for name in cells.frame.columns:
        is_rival = name != step and step_rank(name, chosen) == step_rank(step, chosen)
        if is_rival and (abs(cells.steps(name) - steps) > 0).any():
            raise ProbekitError(f'"{step}" and "{name}" differ; choose one with --step')


def _check_one_series(
    cells: Cells, names: list[str], groups: dict[Any, Any], steps: Values
) -> None:
    """Where steps go back, a column with a value for each pass shows several series."""
    for rows in groups.values():
        own = pd.Series(steps[rows])
        if (own.is_monotonic_increasing or own.is_monotonic_decreasing) and own.is_unique:
            continue
        for name in names:
            labels = cells.frame[name].iloc[rows].reset_index(drop=True)
            if labels.isna().any() or not 1 < labels.nunique() <= len(rows) / 3:
                continue
            passes = own.groupby(labels)
            first, last = passes.min(), passes.max()
            overlap = last.min() - first.max() > (last - first).min() * SHARED_RANGE > 0
            in_turn = (passes.is_monotonic_increasing | passes.is_monotonic_decreasing).all()
            if overlap and in_turn and (passes.nunique() == passes.size()).all():
                raise ProbekitError(
                    f'steps repeat for each "{name}"; if it tells runs apart, call that column '
                    "run, and otherwise give each metric a column of its own"
                )


def _check_spellings(column: str, labels: "pd.Series[str]") -> None:
    """A slip of the keys would split a run in two."""
    first: dict[str, str] = {}
    for label in labels.unique():
        other = first.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if other != label:
            raise ProbekitError(
                f'column "{column}" has both "{other}" and "{label}"; spell them alike, or '
                "further apart"
            )


def _told_apart(curves: list[tuple[str, Logged]]) -> list[Logged]:
    """Each comes with its split, which goes before its name if the metric has several."""
    kept = [(split, curve) for split, curve in curves if np.isfinite(curve.values).any()]
    splits = Counter(metric for metric, _ in {(curve.metric, split) for split, curve in kept})
    return [
        curve._replace(metric=f"{split}/{curve.metric}")
        if split and splits[curve.metric] > 1
        else curve
        for split, curve in kept
    ]


def _roles(names: list[str]) -> tuple[dict[str, str], str | None]:
    """The columns of labels, by role; and the column of values, if there is a row for each."""
    roles = {role: name for role in LABELS if (name := labelled(names, role))}
    value = next((name for name in names if spoken(name) == "value"), None)
    if value is not None and "metric" in roles:
        return roles, value
    # In a wide table these are ordinary names for a column of numbers.
    return {role: name for role, name in roles.items() if role not in ("metric", "probe")}, None


def _run_names(keys: list[dict[str, str]], of_sae: bool) -> list[str]:
    """A name that several runs share gains their configuration and seed."""
    runs = [
        (key.get("config", ""), key.get("run", ""), "" if of_sae else key.get("seed", ""))
        for key in keys
    ]
    sharing = Counter(name for _, name, _ in set(runs))
    return [
        " ".join(filter(None, (config, name, seed and f"seed {seed}")))
        if sharing[name] > 1
        else name
        for config, name, seed in runs
    ]


def _has_percent_signs(cells: Cells, column: str) -> bool:
    return not cells.is_plain(column) and bool(cells.text(column).str.endswith("%").any())


def _read(frame: pd.DataFrame, run: str, chosen: str | None, from_wandb: bool) -> Log:
    names, log = list(frame.columns), Log()
    step = _step_column(names, chosen)
    cells = Cells(_data_rows(frame, step))
    steps = cells.steps(step)
    _check_same_steps(cells, step, chosen, steps)
    if chosen is None and (step_rank(step) == COUNTER_RANK or (from_wandb and step == "Step")):
        log.notes.append(WANDB_NOTE)

    roles, value = _roles(names)
    labels = {role: cells.labels(name) for role, name in roles.items()}
    for role in roles.keys() & {"run", "config"}:
        _check_spellings(roles[role], labels[role])
    others = [name for name in names if name not in (step, value, *roles.values())]
    wide = [name for name in others if not is_bookkeeping(name) and step_rank(name) is None]
    columns = {name: cells.numbers(name) for name in ([value] if value else wide)}
    numeric = {name: values for name, values in columns.items() if values is not None}
    if words := [name for name in columns if name not in numeric]:
        log.notes.append(f"Columns that don't hold numbers are left out: {', '.join(words[:10])}.")
    lost = np.isnan(steps) & np.any([np.isfinite(values) for values in numeric.values()], axis=0)
    if lost.any():
        if not (from_wandb or "_step" in names):
            raise ProbekitError(f"{cells.place(int(lost.argmax()), step)}: values with no step")
        log.notes.append(f'{lost.sum():,} rows have no "{step}", and are left out.')

    groups = {
        key: kept
        for key, rows in _groups(labels, len(steps)).items()
        if len(kept := rows[np.isfinite(steps[rows])])
    }
    _check_one_series(cells, others, groups, steps)
    keys = [dict(zip(labels, key, strict=True)) for key in groups]
    # In our own table a seed is an SAE's. Anywhere else it tells runs apart.
    of_sae = "probe" in roles
    curves = []
    for key, name, rows in zip(keys, _run_names(keys, of_sae), groups.values(), strict=True):
        if "run" in roles and not key["run"]:
            raise ProbekitError(f"{cells.place(rows[0], roles['run'])}: the run has no name")
        name = name or run
        if key.get("config"):
            log.configs[name] = key["config"]
        own_steps = steps[rows].astype(np.int64)
        for column, values in numeric.items():
            metric = key["metric"] if value else column
            if value and not of_sae and is_bookkeeping(metric):
                continue
            plain, own = PERCENT_UNIT.sub("", metric), values[rows]
            if plain != metric and not _has_percent_signs(cells, column):
                own = own / 100
            with at(f'column "{roles.get("seed")}"'):
                seed = _seed(key.get("seed", "")) if of_sae else None
            curve = Logged(name, plain or metric, own_steps, own, key.get("probe") or None, seed)
            curves.append((key.get("split", ""), curve))
    log.curves += _told_apart(curves) if "split" in roles else [curve for _, curve in curves]
    return log


def _seed(text: str) -> int | None:
    digits = text.removesuffix(".0")
    if digits and not digits.isdecimal():
        raise ProbekitError(f'"{text}" is not a whole number')
    return int(digits) if digits else None


def read_frame(frame: pd.DataFrame, run: str, step: str | None) -> Log:
    """`run` names the run if the table doesn't. `step` names the step's column."""
    is_chart = _is_wandb_chart([str(name) for name in frame.columns if name != ""])
    frame = _named_columns(frame)
    if not is_chart:
        return _read(frame, run, step, from_wandb=False)
    log = Log()
    for name, panel in _wandb_panels(frame):
        log.extend(_read(panel, name, step, from_wandb=True))
    return log
