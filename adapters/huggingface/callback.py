"""A `Watcher` for a `Trainer`:  trainer.add_callback(ForecastCallback(trainer, FILE))"""

import os
from typing import Any

from transformers import Trainer, TrainerCallback

from probekit.commands.live import Watcher
from probekit.forecast.forecaster import Forecaster


class ForecastCallback(TrainerCallback):
    """It sees all that the trainer logs, and logs through the trainer, to wherever that reports.

    Keywords are those of `probekit.Watcher`.
    """

    def __init__(
        self,
        trainer: Trainer,
        forecaster: Forecaster | str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self.trainer, self.watcher = trainer, Watcher(forecaster, log=self._log, **options)
        self._is_logging = False

    def _log(self, found: dict[str, float]) -> None:
        self._is_logging = True
        try:
            self.trainer.log(found)
        finally:
            self._is_logging = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """A resumed trainer has its history, ours included."""
        for entry in state.log_history:
            self.watcher.remember(entry.get("step", 0), entry)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        # The closing entry has the whole run's mean loss, which belongs to no step.
        if not self._is_logging and state.is_world_process_zero and "train_runtime" not in logs:
            self.watcher(others["model"], state.global_step, logs)
