"""The text that a language model reads: Python's own, local files, or a Hub dataset."""

import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError, suggestion

from .rows import BUILDERS, file_rows, folded, reading
from .settings import BUILT_IN_TEXT, Text


def _python_rows(characters: int) -> Iterator[str]:
    """The language reference, for up to half of the text, and then the standard library's code."""
    from pydoc_data.topics import topics

    yield from "\n".join(topics[name] for name in sorted(topics))[: characters // 2].splitlines()
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        yield from module.read_text("utf-8").splitlines()


def _column(rows: Iterable[dict[str, Any]], column: str) -> Iterator[str]:
    for row in rows:
        names = (
            [column] if column in row else [name for name in row if folded(name) == folded(column)]
        )
        if len(names) != 1:
            raise ProbekitError(
                f'no one column "{column}"; set model.text.column: {suggestion(column, row)}'
            )
        if isinstance(value := row[names[0]], str):
            yield value
        elif value is not None:
            raise ProbekitError(f'column "{column}" holds {type(value).__name__}, not text')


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
            column = "text" if BUILDERS.get(file.suffix.lower()) == "text" else text.column
            yield from _column(file_rows(file, [column], "set model.text.column"), column)
    elif path.exists() or path.is_absolute() or path.suffix.lower() in BUILDERS:
        raise ProbekitError(
            f'no such file as "{text.source}", and no folder with {", ".join(BUILDERS)} files'
        )
    else:
        import datasets

        rows = datasets.load_dataset(text.source, text.subset, split=text.split, streaming=True)
        yield from _column(rows, text.column)


def read_text(text: Text) -> str:
    """The rows that aren't blank, a line each, up to `text.characters`. It never falls back."""
    kept, size = [], 0
    with reading(f'the text "{text.source}"'):
        for row in _rows(text):
            if row.strip():
                kept.append(row.replace("\r\n", "\n"))
                size += len(kept[-1]) + 1
            if size >= text.characters:
                break
    if not kept:
        raise ProbekitError(f'text "{text.source}" is empty')
    return "\n".join(kept)[: text.characters]
