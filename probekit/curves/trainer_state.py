"""The `log_history` of a Hugging Face Trainer's `trainer_state.json`."""

from collections.abc import Iterator
from typing import Any

from probekit.errors import ProbekitError

from .log import Log, gathered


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
