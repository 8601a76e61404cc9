"""Nanda et al.'s three phases of grokking, read off the progress measures afterwards."""

from typing import NamedTuple

import numpy as np

from .schema import HINDSIGHT_PROBE, MODEL_PROBE, Name
from .table import Traces

EXCLUDED_LOSS = Name(HINDSIGHT_PROBE, "excluded_loss")
ACCURACY, LOSS = Name(MODEL_PROBE, "test_acc"), Name(MODEL_PROBE, "test_loss")
GROKKED = 0.9
JUMP_SHARE, SETTLED_SHARE = 0.25, 0.9


class Phases(NamedTuple):
    """The step at which each ends."""

    memorisation: int
    """The excluded loss is lowest: from here the model leans on the key frequencies."""
    circuit_formation: int
    """Test accuracy has come a quarter of the way from there."""
    cleanup: int
    """The log of the test loss has made nine tenths of its fall."""


def phases_of(traces: Traces) -> Phases | None:
    """None for a run that has no progress measures, or that didn't grok while they were taken."""
    if not {EXCLUDED_LOSS, ACCURACY, LOSS} <= traces.keys():
        return None
    steps, _, accuracy = traces[ACCURACY]
    excluded = traces[EXCLUDED_LOSS]
    loss = np.log(traces[LOSS].mean.clip(1e-300))
    in_step = len(steps) == len(excluded.steps) == len(loss)
    if not in_step or not accuracy[0] < GROKKED < accuracy[-1]:
        return None
    first = int(excluded.mean[: np.argmax(accuracy > GROKKED)].argmin())
    waiting = accuracy < accuracy[first] + JUMP_SHARE * (accuracy[-1] - accuracy[first])
    second = int(np.flatnonzero(waiting)[-1]) if waiting.any() else first
    settled = loss[second:] <= loss[second] + SETTLED_SHARE * (loss[second:].min() - loss[second])
    return Phases(int(steps[first]), int(steps[second]), int(steps[second + settled.argmax()]))
