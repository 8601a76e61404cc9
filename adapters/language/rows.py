"""The rows of a user's text or task file, through `datasets`."""

import csv
import glob
import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError, blaming

BUILDERS = {
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    **dict.fromkeys((".jsonl", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".parquet": "parquet",
}
ENCODING = "utf-8-sig"
LINES_ABOVE_HEADER = 20


def folded(name: str) -> str:
    return name.strip().casefold()


@contextmanager
def reading(what: str) -> Iterator[None]:
    """`datasets` passes on whatever its parsers and its HTTP client raise."""
    with blaming(f"can't read {what}"):
        try:
            yield
        except UnicodeError as error:
            raise ProbekitError(f"{what} is not UTF-8; save it as that") from error


def _csv_layout(path: Path, columns: Collection[str]) -> dict[str, Any] | None:
    """The header is the first line that names one of `columns`, under whichever separator."""
    wanted = {folded(column) for column in columns}
    with path.open(encoding=ENCODING) as file:
        for number, line in enumerate(itertools.islice(file, LINES_ABOVE_HEADER)):
            for separator in "\t;|,":
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if (separator in line or separator == ",") and wanted & set(map(folded, names)):
                    # Cells stay text: "NA" and "007" are what the user wrote.
                    return {
                        "sep": separator,
                        "skiprows": number,
                        "skipinitialspace": f"{separator} " in line,
                        "converters": dict.fromkeys(range(len(names)), str),
                        "na_filter": False,
                        "index_col": False,
                    }
    return None


def file_rows(path: Path, columns: Collection[str], hint: str) -> Iterator[dict[str, Any]]:
    """Streamed. A table's header must have one of `columns`, or the error ends in `hint`."""
    builder = BUILDERS.get(path.suffix.lower())
    if builder is None:
        raise ProbekitError(f"{path.name} is not one of {', '.join(BUILDERS)}")
    if path.stat().st_size == 0:
        return iter(())
    import datasets

    options = _csv_layout(path, columns) if builder == "csv" else {}
    if options is None:
        raise ProbekitError(
            f'no header in {path.name} names a column "{next(iter(columns))}"; {hint}'
        )
    if builder != "parquet":
        options["encoding"] = ENCODING
    files = glob.escape(str(path.absolute()))
    rows: Iterator[dict[str, Any]] = iter(
        datasets.load_dataset(builder, data_files=files, split="train", streaming=True, **options)
    )
    return rows
