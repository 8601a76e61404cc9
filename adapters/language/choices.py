"""A question's choices, in the forms that benchmarks give them, and which one its answer names."""

import ast
import json
import re
import string
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import takewhile
from typing import Any, NamedTuple

from probekit.errors import ProbekitError

from .task_files import Row

LISTS = ("choices", "options", "endings", "candidates", "answer_choices", "multiple_choice_targets")
# Choices with a score each, as BIG-bench and TruthfulQA have them.
SCORED = ("target_scores", "mc1_targets")
# Likelier first, then less likely, as in BLiMP.
PAIRS = (
    ("sentence_good", "sentence_bad"),
    ("good_sentence", "bad_sentence"),
    ("grammatical", "ungrammatical"),
    ("good", "bad"),
)
NUMBERED = re.compile(
    r"(?:choice|option|opt|ending|sol|solution|answer|ans|alternative|candidate)_?(?:\d+|[a-j])"
)
DISTRACTOR = re.compile(r"(?:distractor|incorrect|wrong)(?:_answer)?(?:_?\d+|s)?")
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
HOW = 'as ["a", "b"] or as a|b'


class Choices(NamedTuple):
    texts: tuple[str, ...]
    right: tuple[int, ...] = ()
    """Where the file's form says which are, and no answer has to be made out."""


def text_of(value: Any, what: str) -> str:
    if isinstance(value, list | dict):
        raise ProbekitError(f"its {what} is a {type(value).__name__}, where text should be")
    return "" if value is None else str(value).replace("\r\n", "\n")


def _texts(given: Any) -> tuple[str, ...]:
    listed = given if isinstance(given, list) else []
    texts = [text_of(each, "choice").strip() for each in listed]
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) < 2 or not all(texts):
        raise ProbekitError(f"it needs two choices or more, none empty, {HOW}")
    return tuple(texts)


def _is_packed(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))


def unpacked(cell: Any) -> Any:
    """A table holds a list or a dict as text, in JSON's quotes or, from pandas, in Python's."""
    for parse in (json.loads, ast.literal_eval) if _is_packed(cell) else ():
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(cell.strip())
    return cell


def _parsed(cell: Any) -> Any:
    if _is_packed(given := unpacked(cell)):
        raise ProbekitError(f"write its choices {HOW}")
    return given.split("|") if isinstance(given, str) else given


def _scored(texts: Any, scores: Any) -> Choices:
    choices = _texts(texts)
    try:
        numbers = [Fraction(score) for score, _ in zip(scores, choices, strict=True)]
    except (TypeError, ValueError, ArithmeticError):
        raise ProbekitError("each of its choices needs a score, 1 if right and 0 if not") from None
    if len(set(numbers)) == 1:
        raise ProbekitError("its choices all have the same score, so none is the right one")
    return Choices(choices, tuple(i for i, each in enumerate(numbers) if each == max(numbers)))


def _listed(given: Any, answer: Any) -> Choices:
    """ARC gives each choice a label, which is a letter in some questions and a digit in others."""
    labels: Any = []
    if isinstance(given, dict):
        given, labels = (
            (given["text"], given.get("label", []))
            if "text" in given
            else ([*given.values()], given)
        )
    elif isinstance(given, list) and all(isinstance(each, dict) for each in given):
        given, labels = ([each.get(key) for each in given] for key in ("text", "label"))
    keys, key = [str(each).casefold() for each in labels], str(answer).strip().casefold()
    texts = _texts(given)
    return Choices(texts, (keys.index(key),) if key in keys[: len(texts)] else ())


def pair_in(names: Any) -> tuple[str, str] | None:
    return next((pair for pair in PAIRS if all(name in names for name in pair)), None)


def self_evident(row: Row) -> Choices | None:
    """The choices of a row that has no need of an answer."""
    if pair := pair_in(row):
        return Choices(_texts([row[name] for name in pair]), (0,))
    if unpacked(row.get("multiple_choice_scores")):
        names = "multiple_choice_targets", "multiple_choice_scores"
        return _scored(*(_parsed(row.get(name)) for name in names))
    for given in (_parsed(row[name]) for name in SCORED if row.get(name)):
        if not isinstance(given, dict):
            raise ProbekitError('write its scores as {"a": 1, "b": 0}')
        if isinstance(given.get("choices"), list):
            return _scored(given["choices"], given.get("labels"))
        return _scored([*given], given.values())
    return None


def lettered(row: Row) -> list[Any]:
    """The cells of the columns `A`, `B` and so on."""
    cells = {name.strip("().:"): cell for name, cell in row.items()}
    return [cells[name] for name in takewhile(cells.__contains__, string.ascii_lowercase)]


def choices_in(row: Row, answer: Any, with_letters: bool) -> Choices | None:
    for name in LISTS:
        # BIG-bench's tables have an empty list where a task has no choices.
        if name in row and (unpacked(row[name]) or name != "multiple_choice_targets"):
            return _listed(_parsed(row[name]), answer)
    if wrong := [row[name] for name in row if DISTRACTOR.fullmatch(name)]:
        listed = [
            each
            for cell in map(unpacked, wrong)
            for each in (cell if isinstance(cell, list) else [cell])
        ]
        texts = _texts([*(each for each in listed if each not in (None, "")), answer])
        return Choices(texts, (len(texts) - 1,))
    names = sorted(filter(NUMBERED.fullmatch, row), key=lambda name: (len(name), name))
    cells = [row[name] for name in names] or (lettered(row) if with_letters else [])
    return Choices(_texts(cells)) if len(cells) > 1 else None


def readings(answer: Any, choices: Sequence[str]) -> dict[str, int]:
    """Each way in which `answer` could name a choice."""
    text = str(answer).strip()
    found = {"text": choices.index(text)} if text in choices else {}
    if len(letter := text.strip("().").lower()) == 1 and letter in string.ascii_lowercase:
        found["letter"] = string.ascii_lowercase.index(letter)
    if (digits := text.removesuffix(".0")).isdecimal():
        found |= {"index": int(digits), "number": int(digits) - 1}
    return {way: index for way, index in found.items() if 0 <= index < len(choices)}


def letters_are_choices(rows: Sequence[tuple[str, Any, Row]]) -> bool:
    """Whether columns `a` and `b` are choices, or else the operands of a sum, say.

    Takes each question's prompt, answer and row.
    """
    found = [
        (
            prompt,
            str(answer).strip(),
            [str(cell).strip() for cell in cells if cell not in (None, "")],
        )
        for prompt, answer, row in rows
        if len(cells := lettered(row)) > 1
    ]
    if not all(NUMBER.fullmatch(cell) for *_, cells in found for cell in cells):
        return True
    named = [readings(answer, cells) for _, answer, cells in found]
    if any("letter" in each for each in named):
        return True
    if 2 * sum(map(bool, named)) <= len(named):
        return False
    if all(
        set(cells) <= set(NUMBER.findall(prompt.replace("-", " "))) for prompt, _, cells in found
    ):
        raise ProbekitError(
            "its columns a and b could be choices, or the numbers in each question; set answer_is "
            "if they are choices, or else remove them"
        )
    return True


def right_choices(rows: Mapping[int, tuple[Any, Sequence[str]]], way: str | None) -> dict[int, int]:
    """By question, from its answer and its choices. One way must hold for the whole file."""
    found = {number: readings(*row) for number, row in rows.items()}
    ways = [way] if way else ["text", "letter", "index", "number"]
    for number, each in found.items():
        if not (ways := [way for way in ways if way in each]):
            raise ProbekitError(
                f'question {number}: "{rows[number][0]}" names none of its choices, or not as the '
                "others do"
            )
    # Counting from 0 is the convention, unless some answer is past the end.
    ways = [way for way in ways if way != "number" or "index" not in ways]
    if len({tuple(each[way] for each in found.values()) for way in ways}) > 1:
        raise ProbekitError(
            f"an answer could be its choice's {' or its '.join(ways)}; set answer_is"
        )
    return {number: each[ways[0]] for number, each in found.items()}
