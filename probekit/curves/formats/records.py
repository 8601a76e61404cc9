"""JSON and JSON Lines: a record for each step, or a list for each curve, as in Keras's history."""

import json
import math
import re
from dataclasses import replace
from typing import Any

import pandas as pd

from probekit.curves.columns import step_rank
from probekit.curves.frames import read_frame
from probekit.curves.log import LogFile, NotALog, Part
from probekit.curves.numbers import PLAIN
from probekit.errors import ProbekitError, blaming, cause_of
from probekit.steps import step_in

from .arrays import read_arrays
from .format import Format, has_suffix, note_cut, one_by_one

MOST_LEVELS = 4
UNKNOWN = "this JSON is not a log: it has neither a record for each step nor a list for each curve"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _read_records(records: list[Any], file: LogFile) -> list[Part]:
    if not all(isinstance(record, dict) for record in records):
        raise NotALog(UNKNOWN)
    # To pandas a NaN is a gap, but here it says that the value failed.
    records = [{k: math.inf if v != v else v for k, v in record.items()} for record in records]
    with blaming("its records can't be made into a table", NotALog):
        frame = pd.json_normalize(records, sep="/")
    return read_frame(frame, file.step, file.notes)


def _read_content(content: Any, file: LogFile, levels: int = 0) -> list[Part]:
    if isinstance(content, list):
        return _read_records(content, file)
    if not isinstance(content, dict) or not content or levels > MOST_LEVELS:
        raise NotALog(UNKNOWN)
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        with blaming(UNKNOWN, NotALog):
            frame = pd.DataFrame(content["data"], columns=content["columns"])
        return read_frame(frame, file.step, file.notes)
    if any(isinstance(v, list) and step_rank(k, file.step) is not None for k, v in content.items()):
        # The lists further in share these steps.
        (content,) = pd.json_normalize(content, sep="/", max_level=MOST_LEVELS).to_dict("records")
    lists = {
        name: pd.Series([math.inf if each != each else each for each in values]).to_numpy()
        for name, values in content.items()
        if isinstance(values, list) and len(values) > 1
        if not any(isinstance(each, dict | list) for each in values)
        if any(re.fullmatch(PLAIN, str(each)) for each in values)
    }
    if lists:
        file.notes.untested |= dict.fromkeys(content.keys() - lists, "it is not a list of numbers")
        return read_arrays(lists, file)
    if all(isinstance(each, dict) and step_in(name) is not None for name, each in content.items()):
        return _read_records([{"step": step_in(k)} | each for k, each in content.items()], file)
    if all(isinstance(each, dict) and "".join(each).isdecimal() for each in content.values()):
        # By curve, and then by step or by row, as pandas writes a table.
        frame = pd.DataFrame(content)
        has_step = any(step_rank(name, file.step) is not None for name in content)
        return read_frame(
            frame if has_step else frame.assign(step=frame.index), file.step, file.notes
        )
    parts = []
    for name, inner in content.items():
        if isinstance(inner, dict | list):
            try:
                found = _read_content(inner, file, levels + 1)
            except NotALog:
                file.notes.untested[name] = "it holds no curves"
                continue
            parts += [replace(part, place=f"{name}/{part.place}".rstrip("/")) for part in found]
    if not parts:
        raise NotALog(UNKNOWN)
    return parts if len(parts) > 1 else [replace(parts[0], place="")]


def _read_json(file: LogFile) -> list[Part]:
    content = file.json
    is_record = isinstance(content, dict) and not any(
        isinstance(v, dict | list) for v in content.values()
    )
    if is_record and any(map(_is_number, content.values())):
        # A file for each checkpoint, with its step in the record or in its path.
        steps = (
            step_in(part) for part in reversed(file.name.parts and file.name.with_suffix("").parts)
        )
        step = next((step for step in steps if step is not None), None)
        ranks = [step_rank(name, file.step) for name in content]
        if step is not None or any(rank is not None and rank < 3 for rank in ranks):
            return _read_records([{"step": step} | content], file)
    return _read_content(content, file)


def _read_json_lines(file: LogFile) -> list[Part]:
    records, lines = [], file.text().split("\n")
    for number, line in enumerate(lines, start=1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            is_last = not any(map(str.strip, lines[number:]))
            if not (is_last and records and line.count("{") > line.count("}")):
                raise ProbekitError(
                    f"line {number:,} is not valid JSON: {cause_of(error)}"
                ) from None
            note_cut(file)
    return _read_records(records, file)


def _has_json_lines(file: LogFile) -> bool:
    """Loggers also write them to files named `.json`, `.log` or `.txt`."""
    if file.suffix in (".json", ".log", ".txt"):
        with file.path.open("rb") as content:
            lines = [content.readline(2**20).strip() for _ in range(2)]
        return lines[0].endswith(b"}") and all(line.startswith(b'{"') for line in lines)
    return file.suffix in (".jsonl", ".ndjson")


JSON = Format("JSON", has_suffix(".json"), one_by_one(_read_json))
JSON_LINES = Format("JSON Lines", _has_json_lines, one_by_one(_read_json_lines))
