"""Functions that the user names in a recipe. No other code of theirs is ever run."""

import hashlib
import importlib
import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from probekit.errors import ProbekitError, blaming, suggestion

from .reloading import Loader, claim, refresh
from .sources import BY_PATH, Sources, importing_from, name_of, python_files, sources_of


def _names_a_function(given: str) -> str:
    home, _, name = given.rpartition(":")
    if not home or not name.isidentifier():
        raise ValueError("name a function as file.py:function or package.module:function")
    return given


FunctionName = Annotated[str, AfterValidator(_names_a_function)]


@dataclass(frozen=True)
class UserFunction:
    name: str
    function: Callable[..., Any]
    source_hash: str
    """Of its file and of the user's files that it imports, so that an edit is measured afresh."""
    sources: Sources

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with blaming(f"{self.name} failed"):
            claim(self.sources)
            return self.function(*arguments, **keywords)

    def wanted(self, **offered: Any) -> dict[str, Any]:
        """Those that it has parameters for."""
        names = inspect.signature(self.function).parameters
        return {name: value for name, value in offered.items() if name in names}


def _run_file(path: Path) -> ModuleType:
    name = name_of(path)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(Loader(name, str(path)).get_code(name), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _file(home: str) -> Path | None:
    """Of what comes before a function's name: a file, as opposed to a module."""
    if not home.lower().endswith(".py"):
        return None
    if not (path := Path(home).expanduser()).is_file():
        raise ProbekitError(f'no file "{path}"')
    return path.resolve()


def _sources(home: str) -> Sources:
    if file := _file(home):
        return sources_of(file.parent, file=file)
    return sources_of(Path.cwd(), [home])


def _imported(home: str) -> tuple[ModuleType, Sources]:
    file = _file(home)

    def load() -> ModuleType:
        with importing_from(file.parent if file else Path.cwd()):
            return _run_file(file) if file else importlib.import_module(home)

    refresh(_sources(home))
    load()
    # Running it may have added to `sys.path`, where more of its imports are then found.
    refresh(sources := _sources(home))
    return load(), sources


def _hash_of(texts: list[bytes], sources: Sources) -> str:
    """One file's is its own SHA-256. Moving the code to another folder changes nothing."""
    hashes = [hashlib.sha256(text).hexdigest() for text in texts]
    parts = [
        ("" if name.startswith(BY_PATH) else name, each.sha256)
        for name, each in sources.items()
        if each.file
    ]
    parts = [("", each) for each in hashes] + sorted(parts)
    return (
        parts[0][1] if len(parts) == 1 else hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    )


def _library_code(top: ModuleType) -> list[bytes]:
    """An installed package is replaced as a whole, so all of it is hashed."""
    files = [file for each in getattr(top, "__path__", ()) for file in python_files(Path(each))]
    return [file.read_bytes() for file in files or [Path(inspect.getfile(top))]]


def hash_unrun(named: str) -> str | None:
    """A hash of a function's code, without running any. None if only running it would tell."""
    home = named.rpartition(":")[0]
    try:
        sources = _sources(home) if _file(home) else {}
    except ProbekitError:
        return None
    is_known = sources and not any(each.is_computed for each in sources.values())
    return _hash_of([], sources) if is_known else None


def load_function(named: str) -> UserFunction:
    home, _, name = named.rpartition(":")
    with blaming(f"can't import {home}"):
        module, sources = _imported(home)
        if not callable(function := getattr(module, name, None)):
            known = [key for key, value in vars(module).items() if callable(value)]
            raise ProbekitError(f'{home} has no function "{name}"; {suggestion(name, known)}')
        texts = []
        if home == "__main__":
            from .notebook import uses_of  # Reading a recipe needs no numpy.

            refresh(sources := sources_of(Path.cwd(), sorted(uses_of(function).modules)))
            texts = [text.encode() for text in uses_of(function).texts]
        elif not sources:
            texts = _library_code(sys.modules[home.partition(".")[0]])
    return UserFunction(named, function, _hash_of(texts, sources), sources)
