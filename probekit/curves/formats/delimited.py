"""A CSV or TSV file, wherever its header is and whatever separates its cells."""

import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd

from probekit.curves.columns import is_label, step_rank
from probekit.curves.frames import read_frame
from probekit.curves.headers import (
    ROW_NUMBER,
    SAMPLE_CHARACTERS,
    Header,
    cells_of,
    has_number,
    header_of,
)
from probekit.curves.log import MAX_METRICS, NO_STEPS, LogFile, NotALog, Part
from probekit.curves.numbers import TEXT
from probekit.errors import ProbekitError, blaming

from .format import Format, has_suffix, one_by_one, whole_lines

# A W&B export has three columns for each run and metric.
MAX_COLUMNS = 10 * MAX_METRICS
# Before 3.1, pandas may get a number's last digit wrong unless it is asked not to.
EXACT: dict[str, Any] = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


def _sections(text: str, header: Header, step: str | None) -> Iterator[tuple[Header, str]]:
    """Each header with the lines under it. A resumed job may write another, in another order."""
    start = sum(len(line) + 1 for line in text.split("\n", header.line + 1)[: header.line + 1])
    name = next(
        (name for name in header.names if step_rank(name, step) is not None), header.names[0]
    )
    for found in re.compile(rf'{re.escape(name)}(?=[" ]*(?:[{header.separator}\n]|$))').finditer(
        text, start
    ):
        if found.start() < start:
            continue
        begin = text.rfind("\n", 0, found.start()) + 1
        end = text.find("\n", begin) % (len(text) + 1) + 1
        names = cells_of(text[begin:end].lstrip("# ").rstrip(), header.separator)
        if name in names and not has_number(names) and sum(map(bool, names)) > 1:
            yield header, text[start:begin]
            line = header.line + 1 + text.count("\n", start, begin)
            header, start = Header(line, header.separator, names), end
    yield header, text[start:]


def _frame(header: Header, rows: str, step: str | None) -> pd.DataFrame:
    """Indexed by line number. Columns that aren't plainly numbers stay text."""
    number, separator, names = header
    if len(names) > MAX_COLUMNS:
        raise ProbekitError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
    # With decimal commas, 1.000 is a thousand, so pandas may read no column by itself.
    commas = separator != "," and re.search(r"\d,\d", rows[:SAMPLE_CHARACTERS])
    as_text = [
        i
        for i, name in enumerate(names)
        if commas or is_label(name) or step_rank(name, step) is not None
    ]
    with blaming("it is not a table"), warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame: pd.DataFrame = pd.read_csv(
            io.BytesIO(rows.encode()),
            sep=separator,
            # One more than the header has, to hold a trailing separator and to show a stray cell.
            names=range(len(names) + 1),
            index_col=False,
            dtype=dict.fromkeys(as_text, TEXT),
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            **EXACT,
        )
    frame.index = pd.RangeIndex(number + 2, number + 2 + len(frame), name="line")
    for stray in frame.index[frame.iloc[:, -1].notna()][:1]:
        raise ProbekitError(
            f"line {stray} has more cells than the header; "
            f'if a value has "{separator}" in it, put it in quotes'
        )
    return frame.iloc[:, :-1].set_axis(names, axis=1)


def read_table(text: str, file: LogFile) -> list[Part]:
    if not text.strip():
        raise NotALog("it is empty")
    if (header := header_of(text, file.step)) is None:
        first = text[:SAMPLE_CHARACTERS].strip().partition("\n")[0][:100]
        wanted = f'"{file.step}"' if file.step else "for the step, such as step or global_step"
        raise NotALog(
            f'no header has a column {wanted}; name it with --step. The file starts "{first}"'
        )
    frames = [_frame(*section, file.step) for section in _sections(text, header, file.step)]
    with blaming("its headers don't fit together"):
        frame = (
            pd.concat([each for each in frames if len(each)] or frames) if frames[1:] else frames[0]
        )
    if ROW_NUMBER in header.names:
        file.notes.add(NO_STEPS)
    # TensorBoard's download of one curve says which only in the file's name.
    if header.names == ["Wall time", "Step", "Value"]:
        frame = frame.rename(columns={"Value": file.path.stem.rpartition("-tag-")[2]})
    return read_frame(frame, file.step, file.notes)


def read_delimited(file: LogFile) -> list[Part]:
    return read_table(whole_lines(file), file)


FORMAT = Format("CSV", has_suffix(".csv", ".tsv", ".tab"), one_by_one(read_delimited))
