"""What a training script prints: lines like `step 100: train loss 1.94, val loss 1.98`."""

import re
from collections import Counter
from functools import cache

import pandas as pd

from probekit.curves.columns import EPOCH_RANK, step_rank
from probekit.curves.frames import read_frame
from probekit.curves.log import LogFile, Part

from .delimited import header_of, read_table
from .format import Format, has_suffix, one_by_one
from .lines import whole_lines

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
    r"(?P<unit>%|k\b)?(?: */ *\d+)?(?:[a-z]{1,3}\b)?",
    re.IGNORECASE,
)
LONGEST_LINE = 20_000


@cache
def _rank(name: str, chosen: str | None) -> int | None:
    """Words may come before the step's name, as in `finished step 10`."""
    ranks = (step_rank(each, chosen) for each in (name, name.rpartition(" ")[2]))
    return next((rank for rank in ranks if rank is not None), None)


def _line(line: str, chosen: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """A line's step and epoch, and its other numbers, by name."""
    counters, numbers, ranks = {}, {}, dict[str, int]()
    for pair in PAIR.finditer(" ".join(DECORATION.sub(" ", line[:LONGEST_LINE]).split())):
        name, number = pair["name"], pair["number"].replace(",", "") + (pair["unit"] or "")
        if (rank := _rank(name, chosen)) is None:
            numbers[name] = number.replace("k", "e3")
        elif rank <= ranks.setdefault(
            kind := chosen or ("epoch" if rank == EPOCH_RANK else "step"), rank
        ):
            counters[kind], ranks[kind] = number, rank
    return counters, numbers


def _read(file: LogFile) -> list[Part]:
    text = whole_lines(file)
    if header_of(text, file.step) is not None:
        return read_table(text, file)
    rows, latest, is_open, skipped = {}, dict[str, str](), False, 0
    for number, line in enumerate(text.split("\n"), start=1):
        counters, numbers = _line(line, file.step)
        latest |= counters
        # Keras prints the epoch on one line and its scores on the next.
        if numbers and (counters or is_open):
            rows[number] = numbers | latest
        else:
            skipped += bool(line.strip()) and not counters
        is_open = not numbers and (bool(counters) or is_open)
    # A number that is printed once is a remark, such as the count of parameters.
    counts = Counter(name for row in rows.values() for name in row)
    remarks = [name for name, count in counts.items() if count == 1 < len(rows)]
    frame = pd.DataFrame.from_dict(rows, orient="index").drop(columns=remarks).rename_axis("line")
    if frame.columns.difference(list(latest)).empty:
        return read_table(text, file)
    if "step" in frame:
        frame["step"] = frame["step"].fillna("0")
    file.remarks.untested |= dict.fromkeys(remarks, "it is printed only once")
    if skipped:
        file.remarks.notes.append(
            f"{skipped:,} lines of {file.path.name} have no step, and are left out."
        )
    return read_frame(frame, file.step, file.remarks)


FORMAT = Format("printed logs", has_suffix(".log", ".txt", ".out", ".dat"), one_by_one(_read))
