"""The `log_history` of a Hugging Face Trainer's `trainer_state.json`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from probekit.curves.columns import why_no_signal
from probekit.curves.log import LogFile, Part, gathered
from probekit.curves.trainer_folder import FILE, is_closing, latest_training
from probekit.errors import ProbekitError

from .format import Format, one_by_one


def _points(file: LogFile) -> Iterator[tuple[str, int, float]]:
    ended, latest = -1, dict[str, int]()
    # At its end the Trainer may load its best checkpoint, whose scores are not the last step's.
    may_be_best = bool(file.json.get("best_model_checkpoint"))
    for entry in file.json["log_history"]:
        if not isinstance(entry, dict) or type(entry.get("step")) not in (int, float):
            raise ProbekitError("an entry of log_history has no step that is a number")
        step = entry["step"]
        numbers = {metric: value for metric, value in entry.items() if type(value) in (int, float)}
        scores = (
            [metric for metric in numbers if not why_no_signal(metric)] if step == ended else []
        )
        # The closing entry has the whole run's mean loss, which belongs to no step.
        if is_closing(entry):
            ended = step
        elif step == ended and (may_be_best or any(latest.get(name) == step for name in scores)):
            file.notes.add("An evaluation after the end of training is left out.")
        else:
            latest |= dict.fromkeys(numbers, step)
            yield from (
                (metric, step, value) for metric, value in numbers.items() if metric != "step"
            )


def _read(file: LogFile) -> list[Part]:
    return [Part(gathered(_points(file)))]


def _output_folder(state: LogFile) -> Path:
    is_checkpoint = state.name.parent.name.startswith("checkpoint-")
    return state.path.parent.parent if is_checkpoint else state.path.parent


def _read_all(files: list[LogFile]) -> list[Part]:
    """A run is named for the Trainer's folder, and not for the checkpoint that holds its state."""
    states = [file for file in files if file.path.name == FILE]
    parts = one_by_one(_read, by_folder=True)(states)
    parts = [replace(p, place=re.sub(r"/?checkpoint-[^/]*$", "", p.place)) for p in parts]
    return parts + one_by_one(_read)([file for file in files if file.path.name != FILE])


def _latest_only(files: list[LogFile]) -> list[LogFile]:
    """One state has the whole history, which the Trainer's TensorBoard events only repeat."""
    folders = {_output_folder(file) for file in files if file.path.name == FILE}
    trainings = [latest_training(folder) for folder in sorted(folders)]
    latest, events = {each.state for each in trainings}, {folder / "runs" for folder in folders}
    for file in files[:1]:
        file.notes.add(*(note for each in trainings for note in each.notes))
    kept = []
    for file in files:
        if "tfevents" in file.path.name and file.path.parent.parent in events:
            file.notes.unread[file.folder] = "the Trainer's state has the same curves"
        elif file.path.name != FILE or file.path in latest:
            kept.append(file)
    return kept


def _is_state(file: LogFile) -> bool:
    content = file.json if file.suffix == ".json" else None
    return isinstance(content, dict) and isinstance(content.get("log_history"), list)


FORMAT = Format("trainer_state.json", _is_state, _read_all, _latest_only)
