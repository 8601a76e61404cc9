"""The rows of a user's text or task file."""

import csv
import glob
import itertools
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probekit.curves.headers import LINES_ABOVE_HEADER, SEPARATORS, Header, top_rows
from probekit.errors import ProbekitError, blaming

BUILDERS = {
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    **dict.fromkeys((".jsonl", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".parquet": "parquet",
}
ENCODING = "utf-8-sig"


def folded(name: str) -> str:
    return name.strip().strip('"').casefold()


@contextmanager
def reading(what: str) -> Iterator[None]:
    """`datasets` passes on whatever its parsers and its HTTP client raise."""
    with blaming(f"can't read {what}"):
        try:
            yield
        except UnicodeError as error:
            raise ProbekitError(f"{what} is not UTF-8; save it as that") from error


def csv_cells(path: Path, separator: str, is_padded: bool = True) -> Iterator[list[str]]:
    """Cells stay text: "NA" and "007" are what the user wrote."""
    csv.field_size_limit(max(csv.field_size_limit(), path.stat().st_size))
    with path.open(encoding=ENCODING, newline="") as file:
        yield from csv.reader(file, delimiter=separator, skipinitialspace=is_padded)


def _under(header: list[str], table: Iterator[list[str]]) -> Iterator[dict[str, Any]]:
    names = [folded(name) for name in header if name.strip()]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ProbekitError(f'two columns are named "{twice[0]}"; rename or remove one')
    for cells in table:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ProbekitError(
                f'the row "{cells[0][:40]}" has more cells than the header; put a cell that holds '
                "the separator in quotes"
            )
        # Joined files repeat their header.
        if any(cell.strip() for cell in cells) and cells != header:
            yield dict(zip(header, cells + [""] * len(header), strict=False))


def headed(
    table: Iterator[list[str]], is_header: Callable[[list[str]], bool]
) -> Iterator[dict[str, Any]] | None:
    """The rows under the first that is a header, if there is one near the top."""
    header = next(filter(is_header, itertools.islice(table, LINES_ABOVE_HEADER)), None)
    return None if header is None else _under(header, table)


def csv_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[dict[str, Any]] | None:
    """Under the first separator that gives a header. A lone column's is the comma."""
    rows = top_rows(lambda separator: csv_cells(path, separator, False), is_header)
    headers = (row for row in rows if len(row.names) > 1 and is_header(row.names))
    lone = Header(0, ",", [])
    _, separator, names = min(
        headers, key=lambda row: SEPARATORS.index(row.separator), default=lone
    )
    # A space after each separator is then the typist's, and no part of a cell.
    is_padded = any(name.startswith(" ") for name in names[1:])
    return headed(csv_cells(path, separator, is_padded), is_header)


def file_rows(path: Path, columns: Collection[str], hint: str) -> Iterator[dict[str, Any]]:
    """Streamed. A table's header must have one of `columns`, or the error ends in `hint`."""
    builder = BUILDERS.get(path.suffix.lower())
    if builder is None:
        raise ProbekitError(f"{path.name} is not one of {', '.join(BUILDERS)}")
    if path.stat().st_size == 0:
        return iter(())
    if builder == "csv":
        wanted = set(map(folded, columns))
        if rows := csv_rows(path, lambda cells: not wanted.isdisjoint(map(folded, cells))):
            return rows
        raise ProbekitError(
            f'no header in {path.name} names a column "{next(iter(columns))}"; {hint}'
        )
    import datasets

    options = {} if builder == "parquet" else {"encoding": ENCODING}
    files = glob.escape(str(path.absolute()))
    # Streaming writes only a lock, for which the user's cache need not be writable.
    with tempfile.TemporaryDirectory() as cache:
        streamed: Iterable[dict[str, Any]] = datasets.load_dataset(
            builder, data_files=files, split="train", streaming=True, cache_dir=cache, **options
        )
    return iter(streamed)
