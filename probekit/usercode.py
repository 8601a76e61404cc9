"""Functions that the user names in a recipe. No other code of theirs is ever run."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from probekit.errors import ProbekitError, blaming, suggestion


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
    """Of its file, so that an edit there is measured afresh."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with blaming(f"{self.name} failed"):
            return self.function(*arguments, **keywords)

    def wanted(self, **offered: Any) -> dict[str, Any]:
        """Those that it has parameters for."""
        names = inspect.signature(self.function).parameters
        return {name: value for name, value in offered.items() if name in names}


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """As for a script: the file may import its neighbours."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ProbekitError(f'no file "{path}"')
    source = path.read_bytes()
    name = f"_probekit_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with _importing_from(path.resolve().parent):
                # From the source: cached bytecode would hide an edit made within the same second.
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def names_a_file(home: str) -> bool:
    """Of what comes before a function's name: a file, as opposed to a module."""
    return home.lower().endswith(".py")


def load_function(named: str) -> UserFunction:
    home, _, name = named.rpartition(":")
    with blaming(f"can't import {home}"):
        if names_a_file(home):
            module = _run_file(Path(home).expanduser())
        else:
            with _importing_from(Path.cwd()):
                module = importlib.import_module(home)
    if not callable(function := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise ProbekitError(f'{home} has no function "{name}"; {suggestion(name, known)}')
    file = getattr(module, "__file__", None)
    # A notebook's function has no file, but its cell has source.
    source = Path(file).read_bytes() if file else inspect.getsource(function).encode()
    return UserFunction(named, function, hashlib.sha256(source).hexdigest())
