"""From one run's table to its events, lead-lag table and verdict."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from .aggregate import aggregate
from .events import Curve, Event, jump_event, threshold_event
from .leadlag import leadlag
from .settings import MODEL_PROBE, Analysis, CapabilityKind

Verdict = Literal["predictive", "not_predictive", "cannot_tell", "no_emergence"]


class Capability(NamedTuple):
    name: str
    kind: CapabilityKind
    steps: dict[str, list[int]]
    """The checkpoints that each event rule sees."""


@dataclass(frozen=True)
class Findings:
    capability: str | None
    events: dict[str, Event]
    """By rule."""
    rule: str
    """The rule that the verdict follows."""
    verdict: Verdict
    reason: str
    aggregate: pd.DataFrame
    leadlag: pd.DataFrame


def _verdict(event: Event | None, checkpoints: int) -> tuple[Verdict, str]:
    if checkpoints == 1:
        return "cannot_tell", "With one checkpoint, emergence can't be judged."
    if event is None:
        return "cannot_tell", "This model has no measured capability, so emergence can't be judged."
    if not event.judged:
        return "cannot_tell", (
            "Emergence can't be judged: the checkpoints must start before the rise, and go on "
            "long enough after it to show that it lasts."
        )
    if event.step is None:
        return "no_emergence", "The capability did not emerge, so no signal could lead it."
    return "cannot_tell", (
        "The capability emerged. The paper's lead-lag table can neither show that a signal leads "
        "it nor rule that out, since all SAE seeds share one training run."
    )


def find(table: pd.DataFrame, capability: Capability | None, settings: Analysis) -> Findings:
    name = capability.name if capability else None
    rows = table[(table["probe"] == MODEL_PROBE) & (table["metric"] == name)]
    scores = rows.set_index("step")["value"].dropna().sort_index()
    events = {}
    if capability:
        seen = {
            rule: Curve(np.array(steps), scores.loc[steps].to_numpy(float), capability.kind)
            for rule, steps in capability.steps.items()
        }
        events["threshold"] = threshold_event(seen["threshold"], settings.threshold)
        events["jump"] = jump_event(seen["jump"], settings.jump)
    verdict, reason = _verdict(events.get(settings.rule), table["step"].nunique())
    lags = leadlag(table, scores, settings.max_lag)
    return Findings(name, events, settings.rule, verdict, reason, aggregate(table), lags)
