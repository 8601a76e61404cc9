"""The user's multiple-choice and exact-match questions."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from probekit.errors import ProbekitError, at

from . import choices
from .choices import Choices, text_of
from .rows import reading
from .settings import MAX_QUESTIONS, TaskFile
from .task_files import Row, column_name, task_rows

# A row with one of these, and else only bookkeeping, is asked for its last word, as in LAMBADA.
TEXTS = ("text", "sentence")
BOOKKEEPING = ("", "id", "idx", "index", "domain", "category", "source", "split", "meta")
PROMPTS = (
    *("prompt", "question", "query", "input", "inputs", "stem", "question_stem", "problem"),
    *("goal", "startphrase", "instruction", "context", "ctx", *TEXTS),
)
ANSWERS = (
    *("answer", "target", "label", "gold", "answerkey", "answer_key", "correct_answer", "output"),
    *("completion", "answers", "targets", "answer_index", "answer_idx", "solution"),
    *("correct", "correct_option", "correct_choice", "right_answer"),
)
PASSAGES = (
    *("task_prefix", "instruction", "context", "passage", "article", "story", "paragraph"),
    "premise",
)
# These may hold more than text, which a table then spells out.
NESTED = ("question", "answers", "targets")
# How a worked solution marks its answer, in GSM8K and in MATH.
FINAL = re.compile(r"\S\s+####[ \t]*(\S[^\n]*)\Z")
BOXED = "\\boxed{"
THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
BLANK = re.compile(r"(?<!\w)_+(?!\w)")


class Question(NamedTuple):
    prompt: str
    """Empty where whole sentences are compared."""
    choices: tuple[str, ...]
    """For an exact match, only right answers."""
    answer: int
    also_right: tuple[int, ...] = ()

    @property
    def is_exact_match(self) -> bool:
        return len(self.choices) == 1 + len(self.also_right)


def _is_text_alone(names: Collection[str]) -> bool:
    return set(names).difference(BOOKKEEPING) in [{name} for name in TEXTS]


def _is_task(columns: Collection[str]) -> bool:
    names = set(map(column_name, columns))
    is_answered = not names.isdisjoint((*ANSWERS, *choices.SCORED, *choices.LISTS))
    is_asked = not names.isdisjoint(PROMPTS)
    return (is_asked and is_answered) or bool(choices.pair_in(names)) or _is_text_alone(names)


def _flat(given: Any) -> Row:
    """ARC's own files have the `stem` and the `choices` inside the `question`."""
    if not isinstance(given, dict):
        raise ProbekitError("it is not an object with a prompt and an answer")
    row = {column_name(name): value for name, value in given.items()}
    for name in row.keys() & NESTED:
        inner = choices.unpacked(row[name])
        # A question may itself be a list or a dict, written out for the model to read.
        if name != "question" or (isinstance(inner, dict) and "stem" in inner):
            row[name] = inner
    return row | _flat(row.pop("question")) if isinstance(row.get("question"), dict) else row


def _first(row: Row, names: tuple[str, ...]) -> str:
    for name in names:
        if name in row:
            return name
    raise ProbekitError(f"it has none of the columns {', '.join(names)}")


def _filled(row: Row, name: str) -> Any:
    if row[name] in (None, "", []):
        raise ProbekitError(f"its {name} is empty")
    return row[name]


def _prompt(row: Row) -> str:
    """A passage comes before its question."""
    if choices.pair_in(row) and row.keys().isdisjoint(set(PROMPTS) - set(TEXTS)):
        return ""
    name = _first(row, PROMPTS)
    parts = [text_of(row[each], each) for each in PASSAGES if each != name and row.get(each)]
    # An instruction may need no input.
    if row[name] or name != "input" or not row.get("instruction"):
        parts.append(text_of(_filled(row, name), name))
    return "\n".join(parts)


def _boxed(solution: str) -> str | None:
    _, mark, rest = solution.rpartition(BOXED)
    depths = itertools.accumulate((c == "{") - (c == "}") for c in rest)
    return next((rest[:end] for end, depth in enumerate(depths) if mark and depth < 0), None)


def _exact(prompt: str, answer: Any) -> Question:
    """Any of several answers will do. Of a worked solution, only its result is asked for."""
    listed = answer.get("text", [answer]) if isinstance(answer, dict) else answer
    texts = []
    for each in listed if isinstance(listed, list) else [listed]:
        text = text_of(each, "answer").strip()
        result = (final[1] if (final := FINAL.search(text)) else _boxed(text)) or text
        is_grouped = result != text and THOUSANDS.fullmatch(result)
        texts += [result, result.replace(",", "")] if is_grouped else [result]
    if not (distinct := tuple(dict.fromkeys(filter(None, texts)))):
        raise ProbekitError("its answer is empty")
    return Question(prompt, distinct, 0, tuple(range(1, len(distinct))))


def _asked(row: Row) -> tuple[str, Any]:
    """The prompt, and the answer as it is written or else the `Choices` that need none."""
    prompt = _prompt(row)
    if given := choices.self_evident(row):
        return prompt, given
    if _is_text_alone(row):
        if len(parts := prompt.rsplit(None, 1)) < 2:
            raise ProbekitError("it has no answer, and too few words to ask for the last")
        return parts[0], parts[1]
    return prompt, _filled(row, _first(row, ANSWERS))


def _check_has_no_choices(row: Row, prompt: str, answer: Any) -> None:
    """An answer such as `B` or `1` would else be asked for word for word."""
    if _first(row, PROMPTS) in TEXTS and str(row.get("label")).isdecimal():
        raise ProbekitError("its label is a class's number; list the classes' names in choices")
    for name, value in row.items():
        if isinstance(value, list) and len(value) > 1 and value is not answer:
            texts = [each for each in value if isinstance(each, str)]
            names_one = choices.readings(answer, texts).keys() - {"text"}
            if names_one and not all(each in prompt for each in texts):
                raise ProbekitError(f'if its {name} are the choices, name that column "choices"')


def _multiple_choice(row: Row, prompt: str, given: Choices) -> Question:
    first, *others = given.right
    if "sentence" in row and len(parts := BLANK.split(prompt)) == 2:
        # WinoGrande's choices fill a blank, and what follows it tells them apart.
        before, after = parts
        return Question(before.rstrip(), tuple(t + after for t in given.texts), first, (*others,))
    return Question(prompt, given.texts, first, (*others,))


def _questions(given: list[Any], way: str | None) -> list[Question]:
    asked: dict[int, tuple[str, Any, Row]] = {}
    for number, each in enumerate(given, start=1):
        with at(f"question {number}"):
            asked[number] = *_asked(row := _flat(each)), row
    with_letters = bool(way) or choices.letters_are_choices([*asked.values()])
    questions: dict[int, Question] = {}
    offered: dict[int, Choices] = {}
    for number, (prompt, answer, row) in asked.items():
        with at(f"question {number}"):
            if isinstance(answer, Choices):
                offered[number] = answer
            elif own := choices.choices_in(row, answer, with_letters):
                offered[number] = own
            else:
                _check_has_no_choices(row, prompt, answer)
                questions[number] = _exact(prompt, answer)
    if questions and offered:
        raise ProbekitError(
            f"question {min(offered)} has choices and question {min(questions)} has none; "
            "make them two tasks"
        )
    open_ones = {n: (asked[n][1], own.texts) for n, own in offered.items() if not own.right}
    for number, right in choices.right_choices(open_ones, way).items():
        offered[number] = offered[number]._replace(right=(right,))
    return [*questions.values()] or [
        _multiple_choice(asked[number][2], asked[number][0], own) for number, own in offered.items()
    ]


def read_questions(task: TaskFile) -> list[Question]:
    path = Path(task.file).expanduser()
    if not path.is_file():
        raise ProbekitError(f'no file "{path}"')
    with at(path.name):
        with reading("it"):
            rows = task_rows(path, _is_task)
            filled = (
                row
                for row in rows
                if not isinstance(row, dict) or any(v not in (None, "") for v in row.values())
            )
            given = list(itertools.islice(filled, MAX_QUESTIONS + 1))
        if not 0 < len(given) <= MAX_QUESTIONS:
            raise ProbekitError(f"it must have from 1 to {MAX_QUESTIONS:,} questions")
        return _questions(given, task.answer_is)
