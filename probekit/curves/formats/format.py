"""What a format of logs is, and what its readers share.

A new format is a file beside this one, and a line in `FORMATS`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from probekit.curves.log import LogFile, NotALog, Part
from probekit.errors import at

Reader = Callable[[list[LogFile]], list[Part]]
RECENT_LINES, RECENT_CHARACTERS = 8, 2**22
PERFECT = ("1", "1.0", "100", "100.0")
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?", re.IGNORECASE)


class Format(NamedTuple):
    name: str
    matches: Callable[[LogFile], bool]
    read: Reader
    """Given all the files that match."""
    narrow: Callable[[list[LogFile]], list[LogFile]] = list
    """Given all of a folder's files, drops those that this format's own make needless."""


def has_suffix(*suffixes: str) -> Callable[[LogFile], bool]:
    return lambda file: file.suffix in suffixes


def one_by_one(read: Callable[[LogFile], list[Part]], by_folder: bool = False) -> Reader:
    """For a format whose files stand alone. A run is named for its file, or else `by_folder`."""

    def read_all(files: list[LogFile]) -> list[Part]:
        parts = []
        for file in files:
            name = "/".join(file.name.parts)
            is_the_folders = by_folder or name == "metrics.csv" or not name
            place = file.folder if is_the_folders else name.removesuffix(file.path.suffix)
            try:
                with at(name, ": " * bool(name)):
                    found = read(file)
            except NotALog as error:
                file.notes.unread[name] = str(error).removeprefix(f"{name}: ")
                continue
            parts += [replace(p, place="/".join(filter(None, [place, p.place]))) for p in found]
        return parts

    return read_all


def _is_cut(last: str, earlier: list[str]) -> bool:
    words, others = NUMBER.sub("", last), {NUMBER.sub("", line) for line in earlier}
    if re.search(r"(\d[.e]|\de[-+]|[^\w-]-)$", last, re.IGNORECASE):
        return not any(line.endswith(last[-1]) for line in earlier)
    if words not in others and any(other.startswith(words) for other in others):
        return True
    # A number may be cut too, which shows only if those above it all have more decimals.
    *above, own = (NUMBER.findall(line)[-1:] or [""] for line in (*earlier, last))
    if len(earlier) < RECENT_LINES or not last.endswith(own[0]) or own[0] in ("", *PERFECT):
        return False
    decimals = {len(number.partition(".")[2]) for (number,) in above}
    missing = min(decimals) - len(own[0].partition(".")[2])
    is_fixed = len(decimals) == 1 and (min(decimals) > 2 or above[-1][0].startswith(own[0]))
    return missing > (0 if is_fixed else 1)


def note_cut(file: LogFile) -> None:
    file.notes.add(f"The last line of {file.path.name} is half written, and is left out.")


def whole_lines(file: LogFile) -> str:
    """Its text, without a last line that has no end and is shorter than those before it."""
    text = file.text()
    *earlier, last = text[-RECENT_CHARACTERS:].split("\n")[-RECENT_LINES - 1 :]
    if last.strip() and len(earlier) > 1 and _is_cut(last, earlier):
        note_cut(file)
        return text.removesuffix(last)
    return text
