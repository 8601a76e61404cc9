"""The `log_history` of a Hugging Face Trainer's `trainer_state.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError
from probekit.steps import names_by_step

from .log import Log, gathered

FILE = "trainer_state.json"


def latest_state(folder: Path) -> Path | None:
    """Each checkpoint's state has the whole history so far, so the last one is enough."""
    saved = names_by_step((path.parent.name for path in folder.glob(f"checkpoint-*/{FILE}")), None)
    paths = [folder / name / FILE for name in saved.values()][-1:]
    paths += [path for path in [folder / FILE] if path.is_file()]
    # The folder's own state is from the end of a run, which may since have been continued.
    return max(paths, key=lambda path: path.stat().st_size, default=None)


def read_trainer_state(state: dict[str, Any], run: str) -> Log:
    def points() -> Iterator[tuple[str, str, int, float]]:
        for entry in state["log_history"]:
            if not isinstance(entry, dict) or type(entry.get("step")) is not int:
                raise ProbekitError("an entry of log_history has no step")
            # The closing entry has the whole run's mean loss, which belongs to no step.
            for metric, value in () if "train_runtime" in entry else entry.items():
                if type(value) in (int, float):
                    yield run, metric, entry["step"], value

    return Log(list(gathered(points())))
