"""A table's curves. It may have a column for each metric, a row for each value, or W&B's layout."""

import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError, at, listed, suggestion
from probekit.stats.table import Values

from .cells import Cells
from .columns import (
    COUNTER_RANK,
    EPOCH_RANK,
    LABELS,
    PERCENT_UNIT,
    SPLIT,
    WANDB_BAND,
    chart_axis,
    is_label,
    is_wandb_chart,
    labelled,
    normalized,
    run_columns,
    step_rank,
    why_no_signal,
)
from .epochs import across_epochs, batch_column, last_of_each_epoch
from .log import Logged, NotALog, Part, ReadNotes, splits_told_apart
from .numbers import as_text

# Two series cover much the same steps. A restart covers only some again.
SHARED_RANGE = 0.8
SUMMARY_ROWS = (
    *("total", "totals", "grand total", "subtotal", "sum", "mean", "average", "avg", "median"),
    *("std", "best", "max", "min", "final", "last", "overall", "all", "summary"),
)
WANDB_NOTE = (
    "Steps are W&B's own counter, which is the training step only if you logged with step=. "
    "If you didn't, export your trainer's step too, such as train/global_step."
)


def _named_columns(frame: pd.DataFrame, notes: ReadNotes) -> pd.DataFrame:
    if any(name not in (None, "line") for name in frame.index.names):
        frame = frame.reset_index(drop=any(name in frame for name in frame.index.names))
    frame = frame.set_axis([str(name).strip() for name in frame], axis=1)
    is_filled = frame.notna().any().to_numpy()
    notes.untested |= dict.fromkeys(filter(None, frame.columns[~is_filled]), "it is empty")
    # The first may be the row's number, as pandas writes it.
    for place in np.flatnonzero(is_filled & (frame.columns == "")):
        notes.untested |= {f"column {place + 1}": "it has no name"} if place else {}
    frame = frame.loc[:, (frame.columns != "") & is_filled]
    for name, count in Counter(frame.columns).items():
        if count > 1:
            raise ProbekitError(f'{count} columns are named "{name}"; rename or remove one')
    for name in frame.columns[frame.dtypes == "object"]:
        # A cell may hold a list or an array, which counts as text.
        if not all(map(pd.api.types.is_scalar, frame[name])):
            frame = frame.assign(**{name: frame[name].map(str, na_action="ignore")})
    return frame.dropna(how="all")


def _step_column(names: list[str], chosen: str | None) -> str:
    ranks = {name: rank for name in names if (rank := step_rank(name, chosen)) is not None}
    if not ranks:
        hint = suggestion(chosen or "step", names) if names else "the table has no rows"
        raise NotALog(f"no column holds the step; name it with --step: {hint}")
    return min(ranks, key=ranks.__getitem__)


def _data_rows(frame: pd.DataFrame, step: str, notes: ReadNotes) -> pd.DataFrame:
    """Without comments, repeats of the header, and totals."""
    skipped, is_summary = np.zeros((2, len(frame)), bool)
    for name in dict.fromkeys([step, frame.columns[0], labelled(frame.columns, "run") or step]):
        if frame[name].dtype.kind in "biuf" or as_text(frame[name]).str.isdecimal().all():
            continue
        codes, cells = pd.factorize(as_text(frame[name]), use_na_sentinel=False)
        words = pd.Series(cells).str.strip().str.lower()
        # A run may be called "best", but then it has more than one row.
        is_lone = (np.bincount(codes) == 1) | (name == step)
        is_total = words.str.rstrip(":").isin(SUMMARY_ROWS).to_numpy()
        is_summary |= is_total[codes] & (is_lone[codes] | frame[step].isna().to_numpy())
        is_comment = words.str.startswith("#", na=False).to_numpy() & (
            frame[step].dtype.kind not in "iuf"
        )
        skipped |= (is_comment | (words == step.lower()).to_numpy() & (name == step))[codes]
    if is_summary.any():
        rows = listed(map(str, frame.index[is_summary]), 5)
        notes.add(f"Totals and summaries are left out: {frame.index.name or 'row'} {rows}.")
    return frame[~(skipped | is_summary)] if (skipped | is_summary).any() else frame


def _groups(labels: dict[str, "pd.Series[str]"], rows: int) -> dict[Any, Any]:
    if not labels:
        return {(): np.arange(rows)}
    found = pd.DataFrame(labels).groupby(list(labels), sort=False).indices
    keyed = {key if isinstance(key, tuple) else (key,): rows for key, rows in found.items()}
    return dict(sorted(keyed.items(), key=lambda item: item[1][0]))


def _check_same_steps(cells: Cells, step: str, chosen: str | None, steps: Values) -> None:
    for name in cells.frame.columns:
        is_rival = name != step and step_rank(name, chosen) == step_rank(step, chosen)
        if is_rival and (abs(cells.steps(name, True) - steps) > 0).any():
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


def _roles(names: list[str]) -> tuple[dict[str, str], str | None]:
    """The columns of labels, by role; and the column of values, if there is a row for each."""
    roles = {role: name for role in LABELS if (name := labelled(names, role))}
    value = next((name for name in names if normalized(name) == "value"), None)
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
    return not cells.is_plain(column) and bool(cells.text(column).str.endswith("%", na=False).any())


def _are_stages(labels: dict[str, "pd.Series[str]"], steps: Values) -> bool:
    """Whether the splits only follow each other, as a warm-up and the main phase do."""
    others = {role: own.to_numpy() for role, own in labels.items() if role != "split"}
    is_split = any(map(SPLIT.search, labels["split"].unique()))
    return not is_split and not pd.DataFrame(others | {"step": steps}).duplicated().any()


def _filled_down(labels: "pd.Series[str]") -> "pd.Series[str]":
    """In a spreadsheet's merged cells, only the first row of each block has the name."""
    is_named = (labels != "").to_numpy()
    is_merged = is_named[:1].all() and not (is_named[1:] & is_named[:-1]).any()
    return labels.where(is_named).ffill() if is_merged else labels


def _settings(cells: Cells, names: list[str], rows: np.ndarray) -> dict[str, str]:
    """Those of the columns that have one value in all of `rows`."""
    found = {name: cells.frame[name].iloc[rows].dropna().unique() for name in names}
    return {name: str(values[0]).strip() for name, values in found.items() if len(values) == 1}


def _read(
    frame: pd.DataFrame, chosen: str | None, from_wandb: bool, notes: ReadNotes
) -> list[Part]:
    names = list(frame.columns)
    step = _step_column(names, chosen)
    frame = _data_rows(frame, step, notes)
    if chosen is None and step_rank(step) == EPOCH_RANK:
        step = batch_column(frame, step) or step
    # Fractions of an epoch are rounded, so that several steps may share one.
    if (
        step_rank(step) == EPOCH_RANK
        and not any(map(is_label, names))
        and (Cells(frame).steps(step, True) % 1 > 0).any()
    ):
        frame = last_of_each_epoch(frame, step, notes)
    cells = Cells(frame)
    steps = cells.steps(step, may_be_fractions=step_rank(step) in (None, EPOCH_RANK))
    if step_rank(step, chosen) is not None:
        _check_same_steps(cells, step, chosen, steps)
    if chosen is None and (step_rank(step) == COUNTER_RANK or (from_wandb and step == "Step")):
        notes.add(WANDB_NOTE)

    roles, value = _roles(names)
    labels = {role: cells.labels(name) for role, name in roles.items()}
    if "split" in roles and _are_stages(labels, steps):
        notes.untested[roles["split"]] = "it holds no numbers"
        del labels["split"]
    for role in roles.keys() & {"run", "config"}:
        labels[role] = _filled_down(labels[role])
        _check_spellings(roles[role], labels[role])
    others = [name for name in names if name not in (step, value, *roles.values())]
    notes.untested |= {name: why for name in others if (why := why_no_signal(name))}
    wide = [name for name in others if not why_no_signal(name)]
    columns = {name: cells.values(name) for name in ([value] if value else wide)}
    numeric = {name: values for name, values in columns.items() if values is not None}
    words = [name for name in wide if name not in numeric]
    why = "it is not the column of values" if value else "it holds no numbers"
    notes.untested |= dict.fromkeys(words, why)
    lost = np.isnan(steps) & np.any([np.isfinite(values) for values in numeric.values()], axis=0)
    if lost.any():
        if not (from_wandb or "_step" in names):
            raise ProbekitError(f"{cells.place(int(lost.argmax()), step)}: values with no step")
        notes.add(f'{lost.sum():,} rows have no "{step}", and are left out.')

    groups = {
        key: kept
        for key, rows in _groups(labels, len(steps)).items()
        if len(kept := rows[np.isfinite(steps[rows])])
    }
    if (counted_on := across_epochs(cells, steps, groups)) is not None:
        steps = counted_on
        notes.add(f'"{step}" starts again in each epoch, so it is counted on instead.')
    _check_one_series(cells, others, groups, steps)
    keys = [dict(zip(labels, key, strict=True)) for key in groups]
    # In our own table a seed is an SAE's. Anywhere else it tells runs apart.
    of_sae = "probe" in roles
    parts: dict[str, Part] = {}
    curves: dict[str, list[tuple[str, Logged]]] = {}
    for key, name, rows in zip(keys, _run_names(keys, of_sae), groups.values(), strict=True):
        if "run" in roles and not key["run"]:
            raise ProbekitError(f"{cells.place(rows[0], roles['run'])}: the run has no name")
        if name not in parts:
            settings = _settings(cells, words, rows)
            parts[name] = Part([], name, "", key.get("config", ""), settings, is_whole=of_sae)
        for column, values in numeric.items():
            metric = key["metric"] if value else column
            plain, own = PERCENT_UNIT.sub("", metric), values[rows]
            if plain != metric and not _has_percent_signs(cells, column):
                own = own / 100
            with at(f'column "{roles.get("seed")}"'):
                seed = _seed(key.get("seed", "")) if of_sae else None
            curve = Logged(plain or metric, steps[rows], own, key.get("probe") or None, seed)
            curves.setdefault(name, []).append((key.get("split", ""), curve))
    for name, found in curves.items():
        parts[name].curves = (
            splits_told_apart(found) if "split" in labels else [c for _, c in found]
        )
    return list(parts.values())


def _seed(text: str) -> int | None:
    digits = text.removesuffix(".0")
    if digits and not digits.isdecimal():
        raise ProbekitError(f'"{text}" is not a whole number')
    return int(digits) if digits else None


def read_frame(frame: pd.DataFrame, step: str | None, notes: ReadNotes) -> list[Part]:
    """`step` names the step's column."""
    is_chart = is_wandb_chart([str(name) for name in frame.columns if name != ""])
    panels = run_columns([str(name).strip() for name in frame.columns if name != ""])
    frame = _named_columns(frame, ReadNotes() if panels else notes)
    if not panels:
        return _read(frame, step, False, notes)
    apart = {name for columns in panels.values() for name in columns}
    shared = [name for name in frame.columns if name not in apart and not name.endswith(WANDB_BAND)]
    parts = []
    for run, columns in panels.items():
        own = [name for name in columns if name in frame and columns[name] not in shared]
        panel = frame[shared + own].dropna(how="all", subset=own).rename(columns=columns)
        axis = chart_axis(list(panel.columns)) if is_chart else None
        found = _read(panel, step or axis, is_chart, notes) if own else [Part([])]
        parts += [replace(part, label=f"{part.label} {run}".strip()) for part in found]
    return parts
