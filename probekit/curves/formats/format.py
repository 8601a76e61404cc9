"""What a format of logs is. A new one is a file here, and a line in `FORMATS`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from probekit.curves.log import LogFile, NotALog, Part
from probekit.errors import at

Reader = Callable[[list[LogFile]], list[Part]]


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
                file.remarks.unread[name] = str(error).removeprefix(f"{name}: ")
                continue
            parts += [replace(p, place="/".join(filter(None, [place, p.place]))) for p in found]
        return parts

    return read_all
