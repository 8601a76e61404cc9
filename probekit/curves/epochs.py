"""Logs that count epochs: with steps that start again in each, or with several rows for one."""

from typing import Any

import numpy as np
import pandas as pd

from probekit.stats.table import Values

from .cells import Cells
from .columns import EPOCH_RANK, normalized, step_rank
from .log import ReadNotes

BATCH_NAMES = ("batch", "batch idx", "batch index", "batch number")


def batch_column(frame: pd.DataFrame, epoch: str) -> str | None:
    """The column that counts the rows within an epoch, if they have one."""
    names = (name for name in frame.columns if normalized(name) in BATCH_NAMES)
    counting = (name for name in names if frame.groupby(epoch)[name].nunique().median() > 1)
    return next(counting, None)


def last_of_each_epoch(frame: pd.DataFrame, epoch: str, notes: ReadNotes) -> pd.DataFrame:
    """Of rows in a row that have the same epoch, each column's last value."""
    stretches = (frame[epoch] != frame[epoch].shift()).cumsum()
    if (frame.drop(columns=epoch).groupby(stretches).count() > 1).any(axis=None):
        notes.add("The log has several values for an epoch, and the last of them counts.")
    last = frame.groupby(stretches).last()
    return last.set_axis(frame.index[~stretches.duplicated(keep="last")])


def across_epochs(cells: Cells, steps: Values, groups: dict[Any, Any]) -> Values | None:
    """The steps since the start, if the log counts them afresh in each epoch."""
    name = next((name for name in cells.frame.columns if step_rank(name) == EPOCH_RANK), None)
    if name is None or not any((np.diff(steps[rows]) < 0).any() for rows in groups.values()):
        return None
    if (epochs := cells.numbers(name)) is None:
        return None
    found = steps.copy()
    for rows in groups.values():
        own, turns = steps[rows], np.diff(epochs[rows])
        if not ((turns >= 0).all() and ((np.diff(own) < 0) == (turns > 0)).all()):
            return None
        gaps = np.diff(own)[np.diff(own) > 0]
        length = own.max() - own.min() + (np.median(gaps) // 1 if len(gaps) else 1)
        found[rows] += length * np.append(0, np.cumsum(turns > 0))
    return found
