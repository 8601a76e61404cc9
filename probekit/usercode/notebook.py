"""What a function in `__main__` uses of its notebook or script: other cells, values and modules."""

import dis
import sys
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import joblib
import numpy as np

# Where methods, properties and partial functions keep what they call.
WRAPPED = ("__func__", "fget", "func", "args", "keywords")
PLAIN = (bool, int, float, complex, str, bytes, type(None))


class Uses(NamedTuple):
    texts: list[str]
    """The code of each function that it reaches, and each value."""
    modules: set[str]


def _latest(value: Any) -> Any:
    """After `from helper import f`, a notebook keeps the old `f`, though `helper` is run again."""
    if isinstance(value, FunctionType | type) and value.__module__ != "__main__":
        latest = getattr(sys.modules.get(value.__module__), value.__qualname__, value)
        return latest if type(latest) is type(value) else value
    return value


def uses_of(function: Any) -> Uses:
    uses, seen = Uses([], set()), dict[int, Any]()
    cells = vars(sys.modules["__main__"])

    def visit(value: Any) -> None:
        if isinstance(value, PLAIN):
            uses.texts.append(repr(value))
            return
        if id(value) in seen:
            return
        seen[id(value)] = value
        home = getattr(value, "__module__", None) or ""
        parts: list[Any] = []
        if isinstance(value, ModuleType):
            uses.modules.add(f"{value.__name__}.*")
        elif isinstance(value, FunctionType) and home == "__main__":
            parts = [value.__code__]
            parts += [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        elif isinstance(value, CodeType):
            used = [(each.opname, each.argval) for each in dis.get_instructions(value)]
            uses.modules.update(f"{name}.*" for kind, name in used if kind == "IMPORT_NAME")
            names = [name for kind, name in used if kind == "LOAD_GLOBAL" and name in cells]
            cells.update({name: _latest(cells[name]) for name in names})
            parts = [value.co_code, value.co_names, value.co_consts, *map(cells.get, names)]
        elif isinstance(value, type) and home == "__main__":
            parts = [*value.__bases__, *(v for k, v in vars(value).items() if k != "__module__")]
        elif isinstance(value, FunctionType | type):
            uses.modules.add(home)
            parts = [getattr(value, "__wrapped__", None)] * hasattr(value, "__wrapped__")
        elif isinstance(value, dict):
            parts = [part for pair in value.items() for part in pair]
        elif isinstance(value, list | tuple):
            parts = list(value)
        elif isinstance(value, set | frozenset):
            parts = sorted(value, key=repr)
        elif hasattr(value, "__array__"):
            plain = value.detach().cpu().double() if hasattr(value, "detach") else value
            uses.texts.append(joblib.hash(np.asarray(plain)))
        else:
            parts = [type(value), getattr(value, "__dict__", None)]
            parts += [getattr(value, name, None) for name in WRAPPED]
            parts += [str(value)] * isinstance(value, PurePath)
        for part in parts:
            visit(part)

    visit(function)
    return uses
