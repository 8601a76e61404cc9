"""Which of the user's own files a module imports or reads, at any depth. None is run.

The user's own are all but Python's, probekit's and those installed from a package index.
"""

import functools
import hashlib
import importlib
import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path
from pkgutil import iter_modules
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from .statements import statements_of

# A larger data file goes by its size and time, so that a finished run still returns at once.
MOST_HASHED_BYTES = 10**8
# Even from a checkout: none of these can be run twice in a process.
NEVER_THE_USERS = ("__main__", "numpy", "probekit", "torch")
BY_PATH = "_probekit_"


class Source(NamedTuple):
    """A module or a data file. A namespace package has no file, and only a package has folders."""

    file: Path | None
    folders: tuple[str, ...] = ()
    sha256: str = ""
    imports: frozenset[str] = frozenset()
    is_computed: bool = False
    """Whether it works out what to import, or from where, as it runs."""


Sources = dict[str, Source]
"""By module name."""


def name_of(file: Path) -> str:
    """For a file that is run or read by its path."""
    return BY_PATH + hashlib.sha256(bytes(file)).hexdigest()[:16]


@functools.cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in folders]


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _library_folders()))


@functools.cache
def _installed_from_folders() -> set[str]:
    """The top-level names that `pip install .` put among the libraries (PEP 610)."""
    names: set[str] = set()
    for each in distributions():
        origin = json.loads(each.read_text("direct_url.json") or "{}")
        # Conda's packages name the folder that they were built in, on another machine.
        if "dir_info" in origin and os.path.isdir(unquote(urlsplit(origin["url"]).path)):  # noqa: PTH112
            names |= {file.parts[0].removesuffix(".py") for file in each.files or ()}
    return names


@contextmanager
def importing_from(*folders: Path) -> Iterator[None]:
    """As for a script: a file may import its neighbours."""
    added = list(map(str, folders))
    sys.path[:0] = added
    try:
        yield
    finally:
        for folder in added:
            with suppress(ValueError):
                sys.path.remove(folder)


def _source_of(spec: ModuleSpec | None) -> Source | None:
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return None
    file = Path(spec.origin).resolve() if spec.has_location and spec.origin else None
    return Source(file, tuple(spec.submodule_search_locations or ()))


def _places(source: Source) -> list[Path]:
    return [source.file] if source.file else [Path(each).resolve() for each in source.folders]


def python_files(folder: Path) -> Iterator[Path]:
    """Those that could be imported from `folder`."""
    for inner, folders, files in os.walk(folder):
        folders[:] = sorted(filter(str.isidentifier, folders))
        yield from (Path(inner, file) for file in sorted(files) if file.endswith(".py"))


class _Search:
    def __init__(self) -> None:
        self.found, self.unread = Sources(), list[str]()

    def _top_level(self, name: str) -> Source | None:
        if name in NEVER_THE_USERS:
            return None
        loaded = _source_of(getattr(sys.modules.get(name), "__spec__", None))
        finders = (each for each in sys.meta_path if not hasattr(each, "remembers_user_code"))
        specs = (finder.find_spec(name, None) for finder in finders)
        # A library that is loaded stays, even if a neighbour has its name.
        if loaded and all(map(_is_installed, _places(loaded))):
            source: Source | None = loaded
        else:
            source = _source_of(next(filter(None, specs), None)) or loaded
        if source is None or not all(map(_is_installed, _places(source))):
            return source
        return source if name in _installed_from_folders() else None

    def add_file(self, name: str, source: Source) -> None:
        if name not in self.found:
            self.found[name] = source
            self.unread.append(name)

    def add(self, dotted: str) -> list[str]:
        """Adds the modules on the way to `dotted`, which may end in an attribute or in `*`."""
        names: list[str] = []
        for part in dotted.split("."):
            name = ".".join([*names[-1:], part])
            folders = self.found[names[-1]].folders if names else ()
            if part == "*":
                inner = {module.name for module in iter_modules(folders)}
                return names + [m for stem in sorted(inner) for m in self.add(name[:-1] + stem)]
            if not part.isidentifier() or part in ("__init__", "__pycache__"):
                break
            source = self.found.get(name) or (
                _source_of(PathFinder.find_spec(part, folders)) if names else self._top_level(part)
            )
            if source is None:
                break
            self.add_file(name, source)
            names.append(name)
        return names

    def _add_reachable(self, name: str, file: Path, strings: Sequence[str]) -> list[str]:
        """A computed import could be any file beside this one, or any that it spells out."""
        depth = name.count(".") + bool(self.found[name].folders)
        root = file.parents[depth]
        files = python_files(root / name.partition(".")[0] if depth else root)
        names = [
            module
            for each in files
            for module in self.add(".".join(each.relative_to(root).with_suffix("").parts))
        ]
        for text in strings:
            names += self.add(text.rstrip(".") + ".*" * text.endswith("."))
        return names + self._add_files(
            (text for text in strings if text.endswith(".py")), file.parent
        )

    def _add_files(self, paths: Iterable[str], folder: Path) -> list[str]:
        """Those of `paths` that are files, from the working directory or from `folder`."""
        places = (home / os.path.expanduser(path) for path in paths for home in (Path(), folder))  # noqa: PTH111
        files = {name_of(each.resolve()): each.resolve() for each in filter(os.path.isfile, places)}
        for name, file in files.items():
            self.add_file(name, Source(file))
        return list(files)

    def read(self, name: str) -> None:
        source = self.found[name]
        if (file := source.file) is None:
            return
        stat = file.stat()
        is_large = stat.st_size > MOST_HASHED_BYTES
        code = f"{stat.st_size} {stat.st_mtime_ns}".encode() if is_large else file.read_bytes()
        said = statements_of(code if file.suffix.lower() == ".py" else b"")
        texts = said.strings if said.edits_path else ()
        hinted = (home / text for text in texts for home in (file.parent, Path.cwd()))
        package, imports = name if source.folders else name.rpartition(".")[0], []
        with importing_from(*filter(os.path.isdir, hinted)):
            for each in said.names:
                with suppress(ImportError):
                    imports += self.add(resolve_name(each, package))
            if said.computes_names:
                imports += self._add_reachable(name, file, said.strings)
        imports += self._add_files(sorted(said.read), file.parent)
        self.found[name] = source._replace(
            sha256=hashlib.sha256(code).hexdigest(),
            imports=frozenset(imports) - {name},
            is_computed=said.computes_names or said.edits_path,
        )


def sources_of(folder: Path, modules: Iterable[str] = (), file: Path | None = None) -> Sources:
    """Of `modules` and `file`, as imported from `folder`."""
    importlib.invalidate_caches()
    search = _Search()
    with importing_from(folder):
        if file is not None:
            search.add_file(name_of(file), Source(file))
        for name in modules:
            search.add(name)
        while search.unread:
            search.read(search.unread.pop())
    return search.found
