"""The rows of a task file, whatever its format."""

import json
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from probekit.curves.headers import SEPARATORS
from probekit.errors import ProbekitError

from .rows import BUILDERS, ENCODING, csv_cells, csv_rows, file_rows, folded, headed

Row = dict[str, Any]
IsHeader = Callable[[Collection[str]], bool]
SPACE = re.compile(r"\s*")
WORD = re.compile(r"[\w-]+")
HINT = "a task's header names a prompt, an answer and maybe choices"


def column_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", folded(str(name)))


def _json_values(text: str) -> Iterator[Any]:
    """One document, or one after another as in JSON Lines. 2.50 stays as it was written."""
    decoder, place = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None), 0
    while (place := next(SPACE.finditer(text, place)).end()) < len(text):
        value, place = decoder.raw_decode(text, place)
        yield value


def _json_rows(path: Path, is_header: IsHeader) -> list[Any]:
    """Not through `datasets`, which would give a column one type, and turn 3 into 3.0."""
    values = list(_json_values(path.read_text(ENCODING)))
    if len(values) == 1 and isinstance(whole := values[0], dict) and not is_header(whole):
        # BIG-bench has its `examples` beside a description, and maybe words to say before each.
        lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) > 1:
            raise ProbekitError("it holds several lists of rows; save the task's in a file alone")
        if lists:
            return [{"task_prefix": whole.get("task_prefix")} | row for row in lists[0]]
    return [row for value in values for row in (value if isinstance(value, list) else [value])]


def _lettered(cells: list[str]) -> Row | None:
    """A question, its choices and an answer that names one, as in MMLU's files."""
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    if not 4 <= len(cells) <= 2 + len(string.ascii_lowercase):
        return None
    question, *choices, answer = (cell.strip() for cell in cells)
    keys = [*string.ascii_lowercase[: len(choices)], *map(str, range(len(choices) + 1))]
    names_one = answer.strip("().").lower() in keys or answer in choices
    return {"question": question, "choices": choices, "answer": answer} if names_one else None


def _headerless(table: Iterable[list[str]]) -> list[Row] | None:
    rows: list[Row] = []
    for cells in table:
        filled = sum(bool(cell.strip()) for cell in cells)
        # A title may stand above them.
        if filled > (0 if rows else 1):
            if (row := _lettered(cells)) is None:
                return None
            rows.append(row)
    # A first column of single words may be ids or subjects, which would shift all the others.
    return None if all(WORD.fullmatch(row["question"]) for row in rows) else rows


def _sheet(path: Path) -> list[list[str]]:
    import pandas as pd

    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    tables = [sheet.to_numpy().tolist() for sheet in sheets.values() if not sheet.empty]
    if len(tables) > 1:
        raise ProbekitError("it has several sheets; save the task's in a file alone")
    return [cells for table in tables for cells in table]


def task_rows(path: Path, is_header: IsHeader) -> Iterable[Any]:
    """`is_header` says whether some columns' names are those of a task."""
    builder = BUILDERS.get(path.suffix.lower())
    if builder == "json":
        return _json_rows(path, is_header)
    rows: Iterable[Row] | None
    if path.suffix.lower() == ".xlsx":
        rows = headed(iter(table := _sheet(path)), is_header) or _headerless(table)
    elif builder == "csv":
        tables = (_headerless(csv_cells(path, each)) for each in reversed(SEPARATORS))
        rows = csv_rows(path, is_header) or next(filter(None, tables), None)
    else:
        return file_rows(path, (), HINT)
    if rows is None:
        raise ProbekitError(
            f"found no header; {HINT}, and without one, each row must be a question, two choices "
            "or more, and the right one's letter"
        )
    return rows
