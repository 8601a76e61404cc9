"""The user's multiple-choice and exact-match questions."""

import itertools
import json
import re
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from probekit.errors import ProbekitError, at

from .rows import ENCODING, file_rows, folded, reading
from .settings import MAX_QUESTIONS, TaskFile

PROMPTS = ("prompt", "question", "query", "input", "context", "ctx")
ANSWERS = (
    "answer",
    "target",
    "label",
    "gold",
    "answerkey",
    "correct_answer",
    "output",
    "completion",
)
PASSAGES = ("context", "passage")
CHOICES = ("choices", "options", "endings")
ONE_CHOICE = re.compile(r"(?:choice|option|ending)[ _-]?(?:\d+|[a-z])|[a-j]")
DISTRACTOR = re.compile(r"distractor[ _-]?\d+")


class Question(NamedTuple):
    prompt: str
    choices: tuple[str, ...]
    """For an exact match, the answer alone."""
    answer: int


def _first(row: dict[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in row:
            if row[name] in (None, ""):
                raise ProbekitError(f"its {name} is empty")
            return row[name]
    raise ProbekitError(f"it has none of the columns {', '.join(names)}")


def _choices(row: dict[str, Any], answer: Any) -> tuple[str, ...]:
    if any(name in row for name in CHOICES):
        given = _first(row, CHOICES)
        if isinstance(given, str):
            try:
                given = json.loads(given) if given.lstrip().startswith("[") else given.split("|")
            except ValueError:
                raise ProbekitError('write its choices as ["a", "b"] or as a|b') from None
        given = given.get("text") if isinstance(given, dict) else given
    elif wrong := [row[name] for name in row if DISTRACTOR.fullmatch(name)]:
        given = [*wrong, answer]
    else:
        names = sorted(filter(ONE_CHOICE.fullmatch, row), key=lambda name: (len(name), name))
        # With an answer that is no letter, columns `a` and `b` are the operands of a sum, say.
        if len(names) < 2 or (len(names[0]) == 1 and not str(answer).strip("(). ")[:1].isalpha()):
            return ()
        given = [row[name] for name in names]
    listed = given if isinstance(given, list) else []
    choices = ["" if each is None else str(each).strip() for each in listed]
    while choices and not choices[-1]:
        choices.pop()
    if len(choices) < 2 or not all(choices):
        raise ProbekitError('it needs two choices or more, none empty, as ["a", "b"] or as a|b')
    return tuple(choices)


def _readings(answer: Any, choices: tuple[str, ...]) -> dict[str, int]:
    """Each way in which `answer` could name a choice."""
    text = str(answer).strip()
    found = {"text": choices.index(text)} if text in choices else {}
    if len(letter := text.strip("().").lower()) == 1 and letter in string.ascii_lowercase:
        found["letter"] = string.ascii_lowercase.index(letter)
    if (digits := text.removesuffix(".0")).isdecimal():
        found |= {"index": int(digits), "number": int(digits) - 1}
    return {way: index for way, index in found.items() if 0 <= index < len(choices)}


def _answers(rows: list[tuple[Any, tuple[str, ...]]], way: str | None) -> list[int]:
    """One way must hold for the whole file."""
    readings = [_readings(*row) for row in rows]
    ways = [way] if way else ["text", "letter", "index", "number"]
    for number, ((answer, _), each) in enumerate(zip(rows, readings, strict=True), start=1):
        if not (ways := [way for way in ways if way in each]):
            raise ProbekitError(
                f'question {number}: "{answer}" names none of its choices, or not as the others do'
            )
    # Counting from 0 is the convention, unless some answer is past the end.
    ways = [way for way in ways if way != "number" or "index" not in ways]
    if len({tuple(each[way] for each in readings) for way in ways}) > 1:
        raise ProbekitError(
            f"an answer could be its choice's {' or its '.join(ways)}; set answer_is"
        )
    return [each[ways[0]] for each in readings]


def _rows(path: Path) -> Iterable[dict[str, Any]]:
    if path.suffix.lower() not in (".json", ".jsonl"):
        return file_rows(path, PROMPTS, "a task has a prompt, an answer and maybe choices")
    # Not through `datasets`, which would give a column one type, and turn 3 into 3.0.
    text = path.read_text(ENCODING).strip()
    lines = [text] if text.startswith("[") else filter(str.strip, text.split("\n"))
    parsed = (json.loads(line, parse_float=str) for line in lines)
    return (dict(row) for each in parsed for row in (each if isinstance(each, list) else [each]))


def _prompt(row: dict[str, Any]) -> str:
    """A passage comes before its question."""
    name = next((name for name in PROMPTS if name in row), None)
    passages = [row[each] for each in PASSAGES if each != name and row.get(each)]
    return "\n".join(map(str, [*passages, _first(row, PROMPTS)])).replace("\r\n", "\n")


def read_questions(task: TaskFile) -> list[Question]:
    path = Path(task.file).expanduser()
    if not path.is_file():
        raise ProbekitError(f'no file "{path}"')
    with reading(f'"{path}"'):
        rows = _rows(path)
        filled = (row for row in rows if any(value not in (None, "") for value in row.values()))
        given = list(itertools.islice(filled, MAX_QUESTIONS + 1))
    if not 0 < len(given) <= MAX_QUESTIONS:
        raise ProbekitError(f"{path.name} must have from 1 to {MAX_QUESTIONS:,} questions")
    prompts, answers = [], []
    for number, named in enumerate(given, start=1):
        row = {folded(name): value for name, value in named.items()}
        with at(f"{path.name}: question {number}"):
            prompts.append(_prompt(row))
            if isinstance(answer := _first(row, ANSWERS), list | dict):
                raise ProbekitError("it must have one answer")
            choices = _choices(row, answer)
            # ARC lists each question's own keys, which are letters in some and digits in others.
            keys = row["choices"].get("label", []) if isinstance(row.get("choices"), dict) else []
            answers.append((choices[keys.index(answer)] if answer in keys else answer, choices))
    if not any(choices for _, choices in answers):
        return [
            Question(p, (str(a).strip(),), 0) for p, (a, _) in zip(prompts, answers, strict=True)
        ]
    with at(path.name):
        right = _answers(answers, task.answer_is)
    return [Question(p, own, i) for p, (_, own), i in zip(prompts, answers, right, strict=True)]
