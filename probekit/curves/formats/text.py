"""What a training script prints: lines like `step 100: train loss 1.94, val loss 1.98`."""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import pandas as pd

from probekit.curves.columns import EPOCH_RANK, SPLIT, step_rank
from probekit.curves.epochs import last_of_each_epoch
from probekit.curves.frames import read_frame
from probekit.curves.headers import header_of
from probekit.curves.log import LogFile, Part
from probekit.curves.numbers import PLAIN

from .delimited import read_table
from .format import Format, has_suffix, one_by_one, whole_lines

# Colours, and the date, level and rank that a logger puts first.
DECORATION = re.compile(
    r"\x1b\[[\d;]*\w|\d{4}[-/]\d\d[-/]\d\d|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
    r"|\b(?:INFO|DEBUG|WARNING)\b|\[[Rr]ank ?\d+\]"
)
WORD = r"[^\W\d][\w/@.]{0,60}(?:-[^\W\d_]{1,30}|-\d(?=[ :=]))?"
PAIR = re.compile(
    rf"(?<![\w/.])(?P<name>{WORD}(?: {WORD}){{0,3}}?)(?: ?\([^()\d]{{1,12}}\))?['\"]?"
    r"(?P<sign> *[:=] *| +)[\['\"]? *"
    r"(?P<number>[-+]?(?:\d{1,3}(?:,\d{3})+(?![\d,])|\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|-?inf\b)"
    r"(?P<unit>%|k\b)?(?: */ *(?P<out_of>\d+))?(?:[a-z]{1,3}\b)?",
    re.IGNORECASE,
)
# As in `250 val 3.95`.
BARE_LINE = re.compile(rf"(\d+) ({WORD}) ({PLAIN})")
LONGEST_LINE = 20_000


@cache
def _rank(name: str, chosen: str | None) -> int | None:
    """Words may come before the step's name, as in `finished step 10`."""
    ranks = (step_rank(each, chosen) for each in (name, name.rpartition(" ")[2]))
    return next((rank for rank in ranks if rank is not None), None)


class Printed(NamedTuple):
    split: str
    """The last word such as `train` or `val` before it on its line."""
    name: str
    number: str
    is_named_so: bool = False
    """Whether the split stands right before the name, as in `val loss`."""


def _number(pair: re.Match[str]) -> str:
    number = pair["number"].replace(",", "")
    if pair["out_of"] and float(pair["out_of"]):
        return str(float(number) / float(pair["out_of"]))
    return number + (pair["unit"] or "").lower().replace("k", "e3")


def _line(line: str, chosen: str | None) -> tuple[dict[str, str], list[Printed]]:
    """A line's step and epoch, and its other numbers."""
    line = " ".join(DECORATION.sub(" ", line[:LONGEST_LINE]).split())
    if bare := BARE_LINE.fullmatch(line):
        return {"step": bare[1]}, [Printed("", bare[2], bare[3])]
    splits = list(SPLIT.finditer(line))
    counters, numbers, ranks = {}, [], dict[str, int]()
    for pair in PAIR.finditer(line):
        if (rank := _rank(pair["name"], chosen)) is None:
            before = [each[0] for each in splits if each.start() < pair.end("name")]
            name = pair["name"].removeprefix(f"{before[-1]} ") if before else pair["name"]
            split = before[-1] if before and not SPLIT.search(name) else ""
            numbers.append(Printed(split, name, _number(pair), name != pair["name"]))
            continue
        kind = chosen or ("epoch" if rank == EPOCH_RANK else "step")
        if rank <= ranks.setdefault(kind, rank):
            counters[kind], ranks[kind] = pair["number"] + (pair["unit"] or ""), rank
    return counters, numbers


def _rows(text: str, file: LogFile) -> dict[int, dict[str, str]]:
    """By line. A name that several splits print has the split before it."""
    lines, latest, is_open, skipped = {}, dict[str, str](), False, 0
    for number, line in enumerate(text.split("\n"), start=1):
        counters, numbers = _line(line, file.step)
        latest |= counters
        # Keras prints the epoch on one line and its scores on the next, and others a line a split.
        if numbers and (
            counters or is_open or (latest and (numbers[0].split or SPLIT.search(numbers[0].name)))
        ):
            lines[number] = dict(latest), numbers
        else:
            skipped += bool(line.strip()) and not counters
        is_open = not numbers and (bool(counters) or is_open)
    if skipped and lines:
        file.notes.add(f"Lines of {file.path.name} with no step are left out: {skipped:,}.")
    splits = Counter(name for _, name in {each[:2] for _, own in lines.values() for each in own})
    rows = {}
    for number, (counters, numbers) in lines.items():
        names = [
            f"{split} {name}".strip() if is_named_so or splits[name] > 1 else name
            for split, name, _, is_named_so in numbers
        ]
        # Nothing else may tell two numbers of one name apart.
        names = [
            f"{n} {names[:i].count(n) + 1}" if n in names[:i] else n for i, n in enumerate(names)
        ]
        rows[number] = dict(zip(names, (each.number for each in numbers), strict=True)) | counters
    return rows


def _read(file: LogFile) -> list[Part]:
    text = whole_lines(file)
    rows = {} if header_of(text, file.step) else _rows(text, file)
    # A number that is printed once is no curve: the count of parameters, for one.
    counts = Counter(name for row in rows.values() for name in row)
    once = [name for name, count in counts.items() if count == 1 < len(rows)]
    if not counts.keys() - {*once, "step", "epoch", file.step}:
        return read_table(text, file)
    file.notes.untested |= dict.fromkeys(once, "it is printed only once")
    frame = pd.DataFrame.from_dict(rows, orient="index").drop(columns=once).rename_axis("line")
    if "step" in frame:
        frame["step"] = frame["step"].fillna("0")
    elif "epoch" in frame:
        frame = last_of_each_epoch(frame, "epoch", file.notes)
    return read_frame(frame, file.step, file.notes)


FORMAT = Format("printed logs", has_suffix(".log", ".txt", ".out", ".dat"), one_by_one(_read))
