"""Results of lm-evaluation-harness, a file for each checkpoint, in its older or current format."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from posixpath import commonpath
from typing import Any, NamedTuple

from probekit.curves.log import LogFile, Logged, Part, gathered
from probekit.errors import ProbekitError, blaming, listed
from probekit.steps import are_one_series, series_of, step_in

from .format import Format


def _config(result: dict[str, Any], key: str) -> Any:
    return (result.get("config") or {}).get(key)


def _arguments(result: dict[str, Any]) -> dict[str, Any]:
    given = _config(result, "model_args") or {}
    if isinstance(given, str):
        return dict(pair.strip().partition("=")[::2] for pair in given.split(","))
    return dict(given)


def _parts(path: object) -> list[str]:
    """Last first. The harness writes a model's path as one folder name, with `__` for `/`."""
    return re.split(r"[/\\]|__", str(path or ""))[::-1]


def _step_in(part: str) -> int | None:
    return None if re.fullmatch(r"\d+[mb]", part, re.IGNORECASE) else step_in(part)


def _checkpoint(file: LogFile) -> str | None:
    """The name that has its step."""
    arguments = _arguments(file.json)
    revisions = arguments.get("revision"), _config(file.json, "model_revision")
    name = (file.name if file.name.parts else PurePath(file.path.name)).with_suffix("")
    places = *revisions, arguments.get("peft"), arguments.get("pretrained"), name
    # A bare number higher up a path is a job or a seed, and not a step.
    named = (part for place in places for part in _parts(place) if not part.isdecimal())
    last = (_parts(place)[0] for place in places)
    return next((part for part in (*named, *last) if _step_in(part) is not None), None)


def _without_step(part: str) -> str:
    return part if _step_in(part) is None else series_of(part)


def _model(result: dict[str, Any]) -> str:
    arguments = _arguments(result)
    last, *folders = _parts(arguments.get("peft") or arguments.get("pretrained"))
    parts = [part if part.isdecimal() else _without_step(part) for part in reversed(folders[:2])]
    return "/".join(filter(None, [*parts, _without_step(last)]))


def _scores(result: dict[str, Any]) -> Iterator[tuple[str, object, float]]:
    """Each score's name, shots and value. The current format adds a filter: `acc,none`."""
    for task, scores in result["results"].items():
        shots = (result.get("n-shot") or {}).get(task, _config(result, "num_fewshot"))
        for key, value in scores.items():
            if type(value) in (int, float):
                yield f"{task}/{key.removesuffix(',none')}", shots, value


class HarnessResult(NamedTuple):
    step: int
    stage: str
    file: LogFile

    @property
    def folder(self) -> str:
        return "/".join(filter(None, map(_without_step, self.file.name.parent.parts)))

    @property
    def metrics(self) -> frozenset[str]:
        return frozenset(metric for metric, _, _ in _scores(self.file.json))


def _curves(results: list[HarnessResult]) -> list[Logged]:
    """Of two results for one step, the later counts, unless it is NaN."""
    points: dict[tuple[str, int], tuple[float, float, PurePath]] = {}
    shots_of: dict[str, object] = {}
    for step, _, file in sorted(results, key=lambda each: float(each.file.json.get("date") or 0)):
        date = float(file.json.get("date") or 0)
        for metric, shots, value in _scores(file.json):
            if shots_of.setdefault(metric, shots) != shots:
                raise ProbekitError(
                    f"{metric} is {shots}-shot in {file.name} and {shots_of[metric]}-shot "
                    "elsewhere; point at the folder of one setting"
                )
            then, earlier, where = points.setdefault((metric, step), (date, value, file.name))
            if math.isfinite(value) and math.isfinite(earlier) and earlier != value:
                if then == date:
                    raise ProbekitError(
                        f"{where} and {file.name} both give {metric} at step {step:,}; remove one"
                    )
                file.notes.unread[where.as_posix()] = "a later result has its step"
            if math.isfinite(value):
                points[metric, step] = date, value, file.name
    return gathered((*key, points[key][1]) for key in sorted(points))


def _runs(model: str, results: list[HarnessResult]) -> dict[str, list[HarnessResult]]:
    """One model's results, set apart by training stage, and by folder if each holds a series."""
    stages = {each.step: each.stage for each in results}
    is_one_stage = all(stages[each.step] == each.stage for each in results) and are_one_series(
        stages
    )
    # Files may be named for their task as well as their step, as in `sciq_step1000.json`.
    kinds = {each.stage: each.metrics for each in results}.values()
    is_one_stage |= sum(map(len, kinds)) == len(frozenset().union(*kinds))
    folders = defaultdict(set)
    for each in results:
        folders[each.stage, each.step, each.metrics].add(each.folder)
    is_one_run = sum(len(own) > 1 for own in folders.values()) <= max(1, len(folders) / 2)
    runs = defaultdict(list)
    for each in results:
        name = [model, "" if is_one_run else each.folder, "" if is_one_stage else each.stage]
        runs["/".join(filter(None, name))].append(each)
    if not is_one_stage:
        results[0].file.notes.add(
            "The results are of training stages whose steps start again, so each is read as a "
            f"run: {listed(runs)}. Choose one with --run."
        )
    return runs


def _read(files: list[LogFile]) -> list[Part]:
    by_model = defaultdict(list)
    with blaming("these are not lm-evaluation-harness results"):
        for file in files:
            if (name := _checkpoint(file)) is not None or len(files) == 1:
                result = HarnessResult(_step_in(name or "") or 0, series_of(name or ""), file)
                by_model[_model(file.json)].append(result)
            else:
                file.notes.unread[file.name.as_posix()] = "the result doesn't say its step"
        if not by_model:
            raise ProbekitError(
                "no result says its step; put it in each file's name, as in step1000.json"
            )
        return [
            Part(_curves(own), name, commonpath([each.folder for each in own]), is_whole=True)
            for model, results in by_model.items()
            for name, own in _runs(model, results).items()
        ]


def _is_result(file: LogFile) -> bool:
    results = (
        file.json.get("results") if file.suffix == ".json" and isinstance(file.json, dict) else None
    )
    return isinstance(results, dict) and all(isinstance(each, dict) for each in results.values())


FORMAT = Format("lm-evaluation-harness results", _is_result, _read)
