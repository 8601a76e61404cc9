"""What a Python file's text says that it imports and reads."""

import ast
import functools
import re
from typing import NamedTuple

IMPORTERS = ("import_module", "__import__", "run_module")
FILE_RUNNERS = ("spec_from_file_location", "SourceFileLoader", "run_path", "exec")
READERS = re.compile(r"(safe_)?open|load.*|read.*|from_?file|genfromtxt")
WRITERS = re.compile(r"write.*|save.*|to_\w+|touch")
WRITING_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+[bt]?")
LONGEST_PATH = 255


class Statements(NamedTuple):
    names: list[str]
    """Of modules. A relative import starts with its dots."""
    read: set[str]
    """What may be the paths of files that it reads, and doesn't write."""
    strings: list[str]
    computes_names: bool
    edits_path: bool


def _strings(node: ast.AST, assigned: dict[str, list[str]]) -> list[str]:
    """Those in `node` that could be paths, with any that its variables were given."""
    found = []
    for each in ast.walk(node):
        match each:
            case ast.Constant(str(text)) if 0 < len(text) <= LONGEST_PATH and text.isprintable():
                found.append(text)
            case ast.Name(name):
                found += assigned.get(name, ())
    return found


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", getattr(call.func, "attr", "")))


def _files_read(nodes: list[ast.AST]) -> set[str]:
    assigned: dict[str, list[str]] = {}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                assigned[name] = _strings(value, assigned)[:10] if value else []
    read, written = set[str](), set[str]()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        is_reader = READERS.fullmatch(_called(call))
        if is_reader or WRITERS.fullmatch(_called(call)):
            texts = _strings(call, assigned)
            writes = not is_reader or any(map(WRITING_MODE.fullmatch, texts))
            # The parts of one path, as in `folder / "data" / "words.txt"`.
            joined = (f"{one}/{other}" for one in texts[:10] for other in texts[:10])
            (written if writes else read).update(texts, joined)
    return read - written


@functools.lru_cache(maxsize=1000)
def statements_of(code: bytes) -> Statements:
    names, computes_names, edits_path = [], False, False
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        # Importing it says what is wrong, if it is ever imported.
        tree = ast.parse("")
    for node in (nodes := list(ast.walk(tree))):
        match node:
            case ast.Import():
                names += [each.name for each in node.names]
            case ast.ImportFrom():
                home = "." * node.level + (f"{node.module}." if node.module else "")
                names += [home + each.name for each in node.names]
            case ast.Attribute(ast.Name("sys"), "path") | ast.Attribute(attr="addsitedir"):
                edits_path = True
            case ast.Call(args=[ast.Constant(str(name)), *_]) if _called(node) in IMPORTERS:
                names.append(name)
            case ast.Call():
                computes_names |= _called(node) in IMPORTERS + FILE_RUNNERS
    return Statements(names, _files_read(nodes), _strings(tree, {}), computes_names, edits_path)
