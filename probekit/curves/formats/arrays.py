"""Curves that were saved as arrays: NumPy's `.npz`, Parquet, and JSON's lists."""

import zipfile
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from probekit.curves.columns import normalized, step_rank
from probekit.curves.frames import read_frame
from probekit.curves.log import MAX_BYTES, NO_STEPS, LogFile, NotALog, Part
from probekit.errors import ProbekitError, blaming, listed

from .format import Format, has_suffix, one_by_one


def _is_step(name: str, chosen: str | None) -> bool:
    """Each split may have its own, as in `eval_steps`."""
    return any(
        step_rank(each, chosen) is not None for each in (name, normalized(name).rpartition(" ")[2])
    )


def _frame(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """An array with two axes has a row for each run."""
    runs = max((len(array) for array in columns.values() if array.ndim == 2), default=0)
    if not runs:
        return pd.DataFrame(columns)
    length = next(iter(columns.values())).shape[-1]
    with blaming("its arrays have different numbers of runs"):
        flat = {name: np.broadcast_to(a, (runs, length)).ravel() for name, a in columns.items()}
    return pd.DataFrame(flat).assign(run=np.repeat(np.arange(runs), length))


def read_arrays(arrays: Mapping[str, np.ndarray], file: LogFile) -> list[Part]:
    """Arrays of one length share the array of steps that has it too, or else count from 0."""
    by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in arrays.items():
        if array.ndim in (1, 2) and array.size:
            by_length[array.shape[-1]][name] = array
        else:
            file.notes.untested[name] = "it is not a list of numbers"
    steps = {n: [name for name in own if _is_step(name, file.step)] for n, own in by_length.items()}
    if not any(steps.values()) and file.step is None and len(by_length) == 1:
        ((length, own),) = by_length.items()
        own["step"], steps[length] = np.arange(length), ["step"]
        file.notes.add(NO_STEPS)
    if not any(steps.values()):
        sizes = listed(f"{next(iter(own))} has {length:,}" for length, own in by_length.items())
        raise NotALog(
            f"it has no list of steps to line its values up by ({sizes or 'it has no lists'})"
        )
    parts = []
    for length, own in by_length.items():
        if not steps[length]:
            file.notes.untested |= dict.fromkeys(own, "no list of steps is as long")
            continue
        is_plain = any(step_rank(name, file.step) is not None for name in own)
        step = file.step if is_plain else steps[length][0]
        parts += read_frame(_frame(own), step, file.notes)
    return parts


def _read_npz(file: LogFile) -> list[Part]:
    with blaming("it is not a NumPy archive of numbers", NotALog):
        with zipfile.ZipFile(file.path) as archive:
            size = sum(each.file_size for each in archive.infolist())
        if size > MAX_BYTES:
            raise ProbekitError(f"it unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}")
        with np.load(file.path, allow_pickle=False) as content:
            arrays = dict(content)
    return read_arrays(arrays, file)


def _read_parquet(file: LogFile) -> list[Part]:
    with blaming("it is not a Parquet table"):
        frame = pd.read_parquet(file.path)
    return read_frame(frame, file.step, file.notes)


NPZ = Format("NumPy's .npz", has_suffix(".npz"), one_by_one(_read_npz))
PARQUET = Format("Parquet", has_suffix(".parquet"), one_by_one(_read_parquet))
