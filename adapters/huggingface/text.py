"""The text that a language model reads: Python's own, local files, or a Hub dataset."""

import csv
import glob
import itertools
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError, suggestion

from .settings import BUILT_IN_TEXT, Text

BUILDERS = {
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    **dict.fromkeys((".jsonl", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".parquet": "parquet",
}
ENCODING = "utf-8-sig"
LINES_ABOVE_HEADER = 20


def _python_rows(characters: int) -> Iterator[str]:
    """The language reference, for up to half of the text, and then the standard library's code."""
    from pydoc_data.topics import topics

    yield from "\n".join(topics[name] for name in sorted(topics))[: characters // 2].splitlines()
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        yield from module.read_text("utf-8").splitlines()


def _is_column(name: str, column: str) -> bool:
    return name.strip().casefold() == column.casefold()


def _csv_layout(path: Path, column: str) -> dict[str, Any]:
    """The header is the first line that names `column`, under whichever separator shows it."""
    with path.open(encoding=ENCODING) as file:
        for number, line in enumerate(itertools.islice(file, LINES_ABOVE_HEADER)):
            for separator in "\t;|,":
                names = next(csv.reader([line], delimiter=separator), [])
                if (separator in line or separator == ",") and any(
                    _is_column(n, column) for n in names
                ):
                    # Cells stay text: "NA" and "007" are what the user wrote.
                    text = dict.fromkeys(range(len(names)), str)
                    return {
                        "sep": separator,
                        "skiprows": number,
                        "skipinitialspace": f"{separator} " in line,
                        "converters": text,
                        "na_filter": False,
                        "index_col": False,
                    }
    raise ProbekitError(f'no header names a column "{column}"; set model.text.column')


def _column(rows: Iterable[dict[str, Any]], column: str) -> Iterator[str]:
    for row in rows:
        names = [column] if column in row else [name for name in row if _is_column(name, column)]
        if len(names) != 1:
            raise ProbekitError(
                f'no one column "{column}"; set model.text.column: {suggestion(column, row)}'
            )
        if isinstance(value := row[names[0]], str):
            yield value
        elif value is not None:
            raise ProbekitError(f'column "{column}" holds {type(value).__name__}, not text')


def _file_rows(path: Path, column: str) -> Iterator[str]:
    import datasets

    builder = BUILDERS.get(path.suffix.lower())
    if builder is None:
        raise ProbekitError(f"{path.name} is not one of {', '.join(BUILDERS)}")
    if path.stat().st_size == 0:
        return iter(())
    options = _csv_layout(path, column) if builder == "csv" else {}
    options |= {} if builder == "parquet" else {"encoding": ENCODING}
    files = glob.escape(str(path.absolute()))
    rows = datasets.load_dataset(
        builder, data_files=files, split="train", streaming=True, **options
    )
    return _column(rows, "text" if builder == "text" else column)


def _rows(text: Text) -> Iterator[str]:
    path = Path(text.source).expanduser()
    if text.source == BUILT_IN_TEXT:
        yield from _python_rows(text.characters)
        return
    if path.is_dir():
        files = [file for file in path.iterdir() if file.suffix.lower() in BUILDERS]
    else:
        files = (
            [path]
            if path.exists()
            else [*Path(path.anchor).glob(str(path.relative_to(path.anchor)))]
        )
    if files:
        for file in sorted(files):
            yield from _file_rows(file, text.column)
    elif path.exists() or path.is_absolute() or path.suffix.lower() in BUILDERS:
        raise ProbekitError(f"no such file, and no folder with {', '.join(BUILDERS)} files")
    else:
        import datasets

        rows = datasets.load_dataset(text.source, text.subset, split=text.split, streaming=True)
        yield from _column(rows, text.column)


def read_text(text: Text) -> str:
    """The rows that aren't blank, a line each, up to `text.characters`. It never falls back."""
    kept, size = [], 0
    try:
        for row in _rows(text):
            if row.strip():
                kept.append(row.replace("\r\n", "\n"))
                size += len(kept[-1]) + 1
            if size >= text.characters:
                break
    except UnicodeError as error:
        raise ProbekitError(f'text "{text.source}" is not UTF-8; save it as that') from error
    except Exception as error:
        # `datasets` passes on whatever its parsers and its HTTP client raise.
        cause = str(error).strip().partition("\n")[0]
        raise ProbekitError(f'can\'t read the text "{text.source}": {cause}') from error
    if not kept:
        raise ProbekitError(f'text "{text.source}" is empty')
    return "\n".join(kept)[: text.characters]
