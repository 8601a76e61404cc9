"""Tells whether files have changed without reading them, by their sizes and times."""

from pathlib import Path

from probekit.files import PathLike

MOST_FILES = 200_000


class CannotTell(Exception):
    """Only doing the work would show whether its inputs have changed."""


def stamp_of(path: PathLike) -> list[object]:
    """Of a file, or of all the files in a folder. Writing to any of them changes it."""
    found: list[object] = []
    waiting, folders = [Path(path).expanduser().absolute()], set()
    while waiting:
        each = waiting.pop()
        try:
            stat = each.stat()
            if not each.is_dir():
                found.append([str(each), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
            elif (place := (stat.st_dev, stat.st_ino)) not in folders:
                folders.add(place)
                found.append(str(each))
                waiting += sorted(path for path in each.iterdir() if path.name != "__pycache__")
        except OSError as error:
            raise CannotTell from error
        if len(found) + len(waiting) > MOST_FILES:
            raise CannotTell
    return found
