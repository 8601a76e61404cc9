"""Results of lm-evaluation-harness, a file for each checkpoint, in its older or current format."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from probekit.errors import ProbekitError
from probekit.steps import step_in, without_step

from .log import Log, gathered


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


def _step(file: PurePath, result: dict[str, Any]) -> int | None:
    arguments = _arguments(result)
    revisions = arguments.get("revision"), _config(result, "model_revision")
    places = *revisions, arguments.get("peft"), arguments.get("pretrained"), file.with_suffix("")
    # A bare number higher up a path is a job or a seed, and not a step.
    named = (part for place in places for part in _parts(place) if not part.isdecimal())
    last = (_parts(place)[0] for place in places)
    return next((s for part in (*named, *last) if (s := _step_in(part)) is not None), None)


def _step_in(part: str) -> int | None:
    return None if re.fullmatch(r"\d+[mb]", part, re.IGNORECASE) else step_in(part)


def _without_step(part: str) -> str:
    return part if _step_in(part) is None else without_step(part)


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
            if type(value) in (int, float) and not key.partition(",")[0].endswith("_stderr"):
                yield f"{task}/{key.removesuffix(',none')}", shots, value


def read_lm_eval(results: dict[PurePath, dict[str, Any]], run: str) -> Log:
    """`results` is by each file's path within the folder that was given."""
    steps = {file: _step(file, result) for file, result in results.items()}
    log = Log()
    if unplaced := [file for file, step in steps.items() if step is None]:
        if len(results) == 1:
            steps[unplaced[0]] = 0
        elif len(unplaced) == len(results):
            raise ProbekitError(
                "no result says its step; put it in each file's name, as in step1000.json"
            )
        else:
            names = ", ".join(file.name for file in unplaced[:5])
            log.notes.append(f"Results that don't say their step are left out: {names}.")
    points: dict[tuple[str, str, int], tuple[float, float, PurePath]] = {}
    shots_of: dict[tuple[str, str], object] = {}
    for file, result in results.items():
        if (step := steps[file]) is None:
            continue
        name, date = _model(result) or run, float(result.get("date") or 0)
        for metric, shots, value in _scores(result):
            if shots_of.setdefault((name, metric), shots) != shots:
                raise ProbekitError(
                    f"{metric} is {shots}-shot in {file} and {shots_of[name, metric]}-shot "
                    "elsewhere; point at the folder of one setting"
                )
            earlier = points.setdefault((name, metric, step), (date, value, file))
            if earlier[0] == date and earlier[1] != value:
                raise ProbekitError(
                    f"{earlier[2]} and {file} both give {metric} at step {step:,}; remove one"
                )
            points[name, metric, step] = max(earlier, (date, value, file))
    log.curves += gathered((*key, points[key][1]) for key in sorted(points))
    return log
