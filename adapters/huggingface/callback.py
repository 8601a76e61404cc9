"""A `Watcher` for a `Trainer`:  trainer.add_callback(ForecastCallback(trainer, FILE))"""

import os
from typing import Any

from transformers import Trainer, TrainerCallback

from probekit.commands.sharded_norm import is_sharded
from probekit.commands.watcher import Watcher
from probekit.curves.trainer_folder import is_closing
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
        self._is_logging = self._has_ended = False

    def _log(self, found: dict[str, float]) -> None:
        if not self.trainer.is_world_process_zero():
            return
        self._is_logging = True
        try:
            self.trainer.log(found)
        finally:
            self._is_logging = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """A resumed trainer has its history, ours included."""
        self.watcher.forget()
        self._has_ended = False
        for entry in state.log_history:
            if not is_closing(entry):
                self.watcher.remember(entry.get("step", 0), entry)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        # An evaluation after the end may be of the best checkpoint, and not of the last.
        self._has_ended |= is_closing(logs)
        if self._is_logging or self._has_ended:
            return
        # Of a sharded model, every rank has a part of the weight norm.
        if is_sharded(model := self.trainer.model_wrapped):
            self.watcher(model, state.global_step, logs)
        elif state.is_world_process_zero:
            self.watcher(others["model"], state.global_step, logs)
