"""Keeps the user's modules, as loaded in this process, the same as their files.

Otherwise a notebook would store the old code's numbers under the new code's hash. A module is
run again in place, as `importlib.reload` does, so that the user's references to it stay good.
"""

import hashlib
import importlib
import sys
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

import psutil

from probekit.errors import ProbekitError

from .sources import BY_PATH, Source, Sources

# A process's start is known only to the second.
START_MARGIN = 2

_current: Sources = {}
"""What each module was when it was loaded, or will be if it is loaded now."""
_outdated: set[str] = set()
_emptied: dict[str, ModuleType] = {}


class Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        if (module := _emptied.pop(spec.name, None)) is not None:
            vars(module).clear()
            ModuleType.__init__(module, spec.name)
            for name, inner in sys.modules.copy().items():
                parent, _, child = name.rpartition(".")
                if parent == spec.name:
                    setattr(module, child, inner)
        return module

    def get_code(self, fullname: str) -> CodeType:
        """From the source: cached bytecode would hide an edit made within the same second."""
        code = self.get_data(self.path)
        # The user may be reloading it themselves, after an edit that is later undone.
        _current[fullname] = _current[fullname]._replace(sha256=hashlib.sha256(code).hexdigest())
        return compile(code, self.path, "exec", dont_inherit=True)


class _Finder:
    """Gives an import the file that was hashed, even one made later, as in a model's `forward`."""

    remembers_user_code = True

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if (source := _current.get(name)) is None or (
            parent and _file_of(sys.modules[parent]) != _current[parent].file
        ):
            return None
        file, folders = source.file, list(source.folders) or None
        if not all(Path(each).is_dir() for each in source.folders):
            return None
        if file is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = folders
            return spec
        if file.suffix.lower() != ".py" or not file.is_file():
            return None
        loader = Loader(name, str(file))
        return spec_from_file_location(
            name, file, loader=loader, submodule_search_locations=folders
        )


def _with_importers(names: Iterable[str], sources: Mapping[str, Source]) -> set[str]:
    found = set(names)
    while more := {name for name, each in sources.items() if each.imports & found} - found:
        found |= more
    return found


def _file_of(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None


def _changed(sources: Sources) -> set[str]:
    """A module that someone else loaded is as its file only if that is older than this process."""
    started = psutil.Process().create_time() - START_MARGIN
    written = (
        n for n, each in sources.items() if each.file and each.file.stat().st_ctime > started
    )
    in_doubt = _with_importers(written, sources)
    return {
        name
        for name, source in sources.items()
        if name in sys.modules
        and (
            _file_of(sys.modules[name]) not in (source.file, None)
            or (_current[name] != source if name in _current else name in in_doubt)
        )
    }


def _unload(name: str, source: Source) -> None:
    if source.file is None and _file_of(sys.modules[name]) is None:
        sys.modules[name].__path__ = list(source.folders)
        return
    module = sys.modules.pop(name)
    parent, _, child = name.rpartition(".")
    if getattr(sys.modules.get(parent), child, None) is module:
        delattr(sys.modules[parent], child)
    # Another folder's module of the same name is left whole, for whatever still uses it.
    if source.file and _file_of(module) == source.file and not name.startswith(BY_PATH):
        _emptied[name] = module


def refresh(sources: Sources) -> None:
    """Runs again those that changed since they were loaded, and their importers."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    changed = _changed(sources)
    for name in changed & _current.keys():
        if (file := sources[name].file) and file.suffix.lower() != ".py":
            raise ProbekitError(f"{file} was rebuilt after it was loaded; restart Python")
    edited = {name for name in sources.keys() & _current.keys() if _current[name] != sources[name]}
    _current.update(sources)
    _outdated.update(_with_importers(changed | edited, _current))
    stale = [name for name in sources if name in _outdated and name in sys.modules]
    _outdated.difference_update(sources)
    for name in stale:
        _unload(name, sources[name])
    for name in stale:
        if name in _emptied:
            importlib.import_module(name)


def claim(sources: Sources) -> None:
    """Before a call: two functions' folders may each have a module of the same name."""
    for name, source in sources.items():
        if _current[name].file != source.file:
            _current[name] = source
            if name in sys.modules:
                _unload(name, source)
