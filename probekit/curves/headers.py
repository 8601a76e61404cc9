"""Finds a table's header, and what separates its cells. Task files are scanned as logs are."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from probekit.errors import blaming

from .columns import WANDB_BAND, step_rank
from .log import NotALog

SEPARATORS = "\t;,|"
LINES_ABOVE_HEADER = 50
SAMPLE_CHARACTERS = 2**24
ROW_NUMBER = "row/step"


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    separator: str
    names: list[str]


def top_rows(
    split: Callable[[str], Iterable[list[str]]], is_header: Callable[[list[str]], bool]
) -> Iterator[Header]:
    """Each row that could be the header, under the separator that makes it one, or splits it most.

    `split` gives the table's rows under a separator.
    """
    tables = (itertools.islice(split(each), LINES_ABOVE_HEADER) for each in SEPARATORS)
    for number, splits in enumerate(itertools.zip_longest(*tables, fillvalue=[])):
        rows = (Header(number, *each) for each in zip(SEPARATORS, splits, strict=True))
        yield max(rows, key=lambda row: (is_header(row.names), len(row.names)))


def cells_of(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.,]+", cell) for cell in cells)


def _header(lines: list[str], is_step: Callable[[str], bool]) -> Header | None:
    """The last line with a step column before any numbers."""

    def split(separator: str) -> Iterator[list[str]]:
        return (cells_of(line.lstrip("# "), separator) for line in lines)

    found: Header | None = None
    for number, separator, cells in top_rows(split, lambda cells: any(map(is_step, cells))):
        if sum(map(bool, cells)) > 1 and any(map(is_step, cells)):
            # A line like `steps,1000` above the table names a setting; one below it is data.
            if found is None or (found.names != cells and not has_number(cells)):
                found = Header(number, separator, cells)
        elif found and has_number(cells) and not has_number(found.names):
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
    return Header(0, ",", [ROW_NUMBER, *cells_of(lines[0], ",")[1:]])


def header_of(text: str, step: str | None) -> Header | None:
    """Of a log. `step` names its step column."""

    def is_step(cell: str) -> bool:
        is_chart = step is None and cell.endswith(WANDB_BAND)
        return is_chart or step_rank(cell, step) is not None

    lines = text[:SAMPLE_CHARACTERS].split("\n", LINES_ABOVE_HEADER)[:LINES_ABOVE_HEADER]
    with blaming("it is not a table", NotALog):
        found = _header(lines, is_step) or _spaced_header(lines, is_step)
    return found or (None if step else _indexed_header(lines))
