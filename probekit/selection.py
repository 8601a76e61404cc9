"""A choice among a run's checkpoints."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import PositiveInt

from probekit.settings import Settings

Item = TypeVar("Item")


class Selection(Settings):
    """Which of a run's checkpoints to use. By default, all."""

    at_least: PositiveInt | None = None
    """Take the widest even stride, ending on the last checkpoint, that gives this many."""

    def of(self, checkpoints: Sequence[Item]) -> Sequence[Item]:
        stride = max(1, len(checkpoints) // self.at_least) if self.at_least else 1
        return checkpoints[(len(checkpoints) - 1) % stride :: stride]
