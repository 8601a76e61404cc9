"""A CSV or TSV file as a DataFrame, wherever its header is and whatever separates its cells."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from probekit.errors import ProbekitError, blaming

from .columns import is_label, step_rank
from .log import MAX_METRICS

ENCODING = "utf-8-sig"
SEPARATORS = "\t;,|"
LINES_ABOVE_HEADER = 50
# A W&B export has three columns for each run and metric.
MAX_COLUMNS = 10 * MAX_METRICS
SAMPLE_CHARACTERS, SAMPLE_LINES = 2**24, 2000


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.,]+", cell) for cell in cells)


def _header(lines: list[str], is_step: Callable[[str], bool]) -> tuple[int, str, list[str]] | None:
    """The last line with a step column before any numbers, under the separator that splits it."""
    found = None
    for number, line in enumerate(lines):
        splits = [(separator, _cells(line.lstrip("# "), separator)) for separator in SEPARATORS]
        separator, cells = max(
            splits, key=lambda split: (any(map(is_step, split[1])), len(split[1]))
        )
        if sum(map(bool, cells)) > 1 and any(map(is_step, cells)):
            # A line like `steps,1000` above the table names a setting; one below it is data.
            if found is None or (found[2] != cells and not _has_number(cells)):
                found = number, separator, cells
        elif found and _has_number(cells) and not _has_number(found[2]):
            break
    return found


def read_delimited(path: Path, step: str | None) -> pd.DataFrame:
    """Indexed by line number. Columns that aren't plainly numbers stay text."""
    try:
        with path.open(encoding=ENCODING) as file:
            start = io.StringIO(file.read(SAMPLE_CHARACTERS))
    except UnicodeError:
        raise ProbekitError("it is not UTF-8 text; save it as CSV UTF-8") from None
    lines = list(itertools.islice(start, LINES_ABOVE_HEADER + SAMPLE_LINES))
    if not "".join(lines).strip():
        raise ProbekitError("it is empty")
    with blaming("it is not a table"):
        header = _header(lines[:LINES_ABOVE_HEADER], lambda cell: step_rank(cell, step) is not None)
    if header is None:
        first = next(line for line in lines if line.strip()).strip()[:100]
        wanted = f'"{step}"' if step else "for the step, such as step or global_step"
        raise ProbekitError(
            f'no header has a column {wanted}; name it with --step. The file starts "{first}"'
        )
    number, separator, names = header
    if len(names) > MAX_COLUMNS:
        raise ProbekitError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
    # With decimal commas, 1.000 is a thousand, so pandas may read no column by itself.
    commas = separator != "," and re.search(r"\d,\d", "".join(lines[number + 1 :]))
    as_text = [
        i
        for i, name in enumerate(names)
        if commas or is_label(name) or step_rank(name, step) is not None
    ]
    with blaming("it is not a table"), warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame = pd.read_csv(
            path,
            sep=separator,
            encoding=ENCODING,
            skiprows=number + 1,
            # One more than the header has, to hold a trailing separator and to show a stray cell.
            names=range(len(names) + 1),
            index_col=False,
            dtype=dict.fromkeys(as_text, "str"),
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    frame.index = pd.RangeIndex(number + 2, number + 2 + len(frame), name="line")
    for stray in frame.index[frame.iloc[:, -1].notna()][:1]:
        raise ProbekitError(
            f"line {stray} has more cells than the header; "
            f'if a value has "{separator}" in it, put it in quotes'
        )
    return frame.iloc[:, :-1].set_axis(names, axis=1)
