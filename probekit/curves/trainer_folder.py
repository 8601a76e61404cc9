"""What a Hugging Face Trainer's output folder holds of its latest training.

Trainer replaces only the checkpoints whose steps come again, so a folder that was used before also
holds an earlier training's. Each state has the whole log so far, which tells them apart.
"""

import itertools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from probekit.errors import ProbekitError

FILE = "trainer_state.json"
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
# Trainer writes these before the state. If one is newer, the times are those of a copy.
EARLIER_FILES = ("training_args.bin", "optimizer.pt")
SAME_TIME_NS = 10**7


class LatestTraining(NamedTuple):
    state: Path | None = None
    """The one with its whole log."""
    left_out: tuple[str, ...] = ()
    """The names, in the folder, of what earlier trainings left behind."""
    notes: tuple[str, ...] = ()


class _State(NamedTuple):
    path: Path
    name: str
    step: int
    written: int
    save_steps: object
    log: list[dict[str, Any]]
    """Without what was logged after training's end, which a continued run doesn't have."""


def is_closing(entry: dict[str, Any]) -> bool:
    """Whether Trainer logged this entry as training ended: its loss is the whole run's mean."""
    return "train_runtime" in entry and "train_loss" in entry


def _read(path: Path, name: str, named_step: int) -> _State | None:
    try:
        written, content = path.stat().st_mtime_ns, json.loads(path.read_bytes())
        log = content["log_history"]
        step = max(named_step, content.get("global_step", 0), *(each["step"] for each in log))
        during = [each for each in log if each["step"] < step]
        during += itertools.takewhile(lambda each: not is_closing(each), log[len(during) :])
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None
    return _State(path, name, step, written, content.get("save_steps"), during)


def _has_own_time(state: _State) -> bool:
    beside = (state.path.with_name(name) for name in EARLIER_FILES if state.name != FILE)
    return all(path.stat().st_mtime_ns <= state.written for path in beside if path.exists())


def _leads_to(state: _State, later: _State) -> bool:
    """At its own step, one of them may have logged more than the other."""
    before = [sum(each["step"] < state.step for each in own.log) for own in (state, later)]
    if state.log or before[1]:
        pairs = zip(state.log, later.log, strict=False)
        return before[0] == before[1] and all(own == other for own, other in pairs)
    # Nothing was logged yet, so there is less to go by.
    is_newer = state.written > later.written + SAME_TIME_NS and _has_own_time(state)
    return state.save_steps == later.save_steps and not (is_newer and state.step < later.step)


def _would_have_replaced(training: list[_State], other: list[_State]) -> bool:
    """Whether it saved at a step where `other` has a checkpoint. If so, `other` came later."""
    every = training[0].save_steps
    steps = [each.step for each in training if each.name != FILE]
    if not isinstance(every, int) or every < 1 or not steps:
        return False
    # Under another strategy `save_steps` means nothing. Only the last save may be off its beat.
    is_regular = all(a - b == every for a, b in itertools.pairwise(steps[1:]))
    is_regular &= steps[min(1, len(steps) - 1)] % every == 0
    own = (each for each in other if each.name != FILE and each.step < steps[0])
    return is_regular and any(each.step % every == 0 for each in own)


def _is_newer(training: list[_State], other: list[_State]) -> bool:
    return all(map(_has_own_time, training + other)) and (
        min(each.written for each in training) > max(each.written for each in other) + SAME_TIME_NS
    )


def _came_after(training: list[_State], other: list[_State]) -> bool:
    replaced = _would_have_replaced(other, training), _would_have_replaced(training, other)
    if replaced[0] != replaced[1]:
        return replaced[0] and not _is_newer(other, training)
    return _is_newer(training, other)


def _trainings(files: dict[str, tuple[Path, int]]) -> list[list[_State]]:
    """Each starts with its last state, which alone keeps its log. A state may be in several."""
    top = _read(files[FILE][0], FILE, 0) if FILE in files else None
    steps = {name: step for name, (_, step) in files.items()} | ({FILE: top.step} if top else {})
    trainings: list[list[_State]] = []
    for name in sorted(steps, key=lambda name: (steps[name], name == FILE), reverse=True):
        if state := top if name == FILE else _read(files[name][0], name, steps[name]):
            own = [each for each in trainings if _leads_to(state, each[0])]
            for each in own:
                each.append(state._replace(log=[]))
            trainings += [] if own else [[state]]
    return trainings


def latest_training(folder: Path) -> LatestTraining:
    """Raises if the folder holds several trainings, and nothing shows which came last."""
    named = {
        path.parent.name: (path, int(match[1]))
        for path in folder.glob(f"checkpoint-*/{FILE}")
        if (match := CHECKPOINT.fullmatch(path.parent.name))
    }
    named |= {FILE: (folder / FILE, 0)} if (folder / FILE).is_file() else {}
    if not (trainings := _trainings(named)):
        # Its reader says what is wrong with it.
        return LatestTraining(max(named.values(), key=lambda each: each[1])[0] if named else None)

    def only_in(training: list[_State], other: list[_State]) -> list[_State]:
        shared = {each.name for each in other}
        return [each for each in training if each.name not in shared]

    for latest in trainings:
        others = (each for each in trainings if each is not latest)
        if all(_came_after(only_in(latest, each), only_in(each, latest)) for each in others):
            break
    else:
        ends = " and ".join(each[0].name for each in trainings)
        raise ProbekitError(
            f"{folder} holds {len(trainings)} different trainings, which end in {ends}, and the "
            "files' times don't show which came last; move the others' files out of it"
        )
    steps = {each.name: each.step for training in trainings for each in training}
    left_out = tuple(sorted(steps.keys() - {e.name for e in latest}, key=lambda n: (steps[n], n)))
    notes = [f"Left out, as from an earlier training in {folder.name}: {', '.join(left_out)}."]
    notes *= bool(left_out)
    notes += [
        f"{named[name][0].relative_to(folder).as_posix()} can't be read, and is left out."
        for name in sorted(named.keys() - steps.keys())
    ]
    return LatestTraining(latest[0].path, left_out, tuple(notes))


def latest_state(folder: Path) -> Path | None:
    return latest_training(folder).state
