"""A CSV or TSV file, wherever its header is and whatever separates its cells."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from probekit.curves.columns import WANDB_BAND, is_label, step_rank
from probekit.curves.frames import read_frame
from probekit.curves.log import MAX_METRICS, NO_STEPS, LogFile, NotALog, Part
from probekit.curves.numbers import TEXT
from probekit.errors import ProbekitError, blaming

from .format import Format, has_suffix, one_by_one
from .lines import whole_lines

SEPARATORS = "\t;,|"
LINES_ABOVE_HEADER = 50
# A W&B export has three columns for each run and metric.
MAX_COLUMNS = 10 * MAX_METRICS
# Before 3.1, pandas may get a number's last digit wrong unless it is asked not to.
EXACT: dict[str, Any] = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}
SAMPLE_CHARACTERS = 2**24
ROW_NUMBER = "row/step"


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    separator: str
    names: list[str]


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.,]+", cell) for cell in cells)


def _header(lines: list[str], is_step: Callable[[str], bool]) -> Header | None:
    """The last line with a step column before any numbers, under the separator that splits it."""
    found: Header | None = None
    for number, line in enumerate(lines):
        splits = [(separator, _cells(line.lstrip("# "), separator)) for separator in SEPARATORS]
        separator, cells = max(
            splits, key=lambda split: (any(map(is_step, split[1])), len(split[1]))
        )
        if sum(map(bool, cells)) > 1 and any(map(is_step, cells)):
            # A line like `steps,1000` above the table names a setting; one below it is data.
            if found is None or (found.names != cells and not _has_number(cells)):
                found = Header(number, separator, cells)
        elif found and _has_number(cells) and not _has_number(found.names):
            break
    return found


def _spaced_header(lines: list[str], is_step: Callable[[str], bool]) -> Header | None:
    """Of columns that are only set apart by spaces, as NumPy writes them."""
    for number, (line, below) in enumerate(itertools.pairwise(lines)):
        names, cells = line.lstrip("# ").split(), below.split()
        are_numbers = all(re.fullmatch(r"[-+\d.e]+|nan", cell, re.IGNORECASE) for cell in cells)
        if any(map(is_step, names)) and len(names) == len(cells) > 1 and are_numbers:
            return Header(number, " ", names)
    return None


def _indexed_header(lines: list[str]) -> Header | None:
    """Of a table that pandas wrote with its row numbers, such as Keras's history."""
    if [line.partition(",")[0] for line in lines[:3]] != ["", "0", "1"]:
        return None
    return Header(0, ",", [ROW_NUMBER, *_cells(lines[0], ",")[1:]])


def header_of(text: str, step: str | None) -> Header | None:
    def is_step(cell: str) -> bool:
        is_chart = step is None and cell.endswith(WANDB_BAND)
        return is_chart or step_rank(cell, step) is not None

    lines = text[:SAMPLE_CHARACTERS].split("\n", LINES_ABOVE_HEADER)[:LINES_ABOVE_HEADER]
    with blaming("it is not a table", NotALog):
        found = _header(lines, is_step) or _spaced_header(lines, is_step)
    return found or (None if step else _indexed_header(lines))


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
        names = _cells(text[begin:end].lstrip("# ").rstrip(), header.separator)
        if name in names and not _has_number(names) and sum(map(bool, names)) > 1:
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
        file.remarks.notes.append(NO_STEPS)
    # TensorBoard's download of one curve says which only in the file's name.
    if header.names == ["Wall time", "Step", "Value"]:
        frame = frame.rename(columns={"Value": file.path.stem.rpartition("-tag-")[2]})
    return read_frame(frame, file.step, file.remarks)


def read_delimited(file: LogFile) -> list[Part]:
    return read_table(whole_lines(file), file)


FORMAT = Format("CSV", has_suffix(".csv", ".tsv", ".tab"), one_by_one(read_delimited))
