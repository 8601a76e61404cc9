"""From the table to events, verdicts and the paper's lead-lag table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError

from .aggregate import aggregate
from .events import Event
from .leadlag import leadlag
from .many_runs import COLUMNS as LANDMARK_COLUMNS
from .many_runs import many_runs
from .one_run import one_run
from .outcomes import Outcome, curves_of, events_of, outcomes_of
from .settings import MODEL_PROBE, Analysis, CapabilityKind
from .table import Name, Traces, is_loss, kind_of, names_in, resolve, traces_by_run
from .verdict import Judgement, Verdict

# Each costs the many-run test two degrees of freedom, and a harness may report hundreds.
MOST_LOSSES = 4


class LeftOut(NamedTuple):
    """A faulty checkpoint."""

    run: str
    step: int
    reason: str


@dataclass(frozen=True)
class Evidence:
    """All that the statistics are given."""

    table: pd.DataFrame
    configs: Mapping[str, str] = field(default_factory=dict)
    """By run. Runs of one configuration differ only by chance."""
    kinds: Mapping[str, CapabilityKind] = field(default_factory=dict)
    """Of the capabilities that an adapter measured. The first is the default."""
    faults: Sequence[LeftOut] = ()
    notes: Sequence[str] = ()

    @cached_property
    def runs(self) -> dict[str, Traces]:
        return traces_by_run(self.table)

    @cached_property
    def names(self) -> list[Name]:
        return names_in(self.table)

    @cached_property
    def aggregate(self) -> pd.DataFrame:
        return aggregate(self.table)


@dataclass(frozen=True)
class Question:
    """The capability, what became of it in each run, and what might have led it."""

    target: Name
    kind: CapabilityKind
    scores: list[Name]
    """The capability, and then the losses that a signal must add to."""
    signals: list[Name]
    events: dict[str, dict[str, Event]]
    """By run and rule."""
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Findings:
    evidence: Evidence
    settings: Analysis
    question: Question | None
    test: Literal["one_run", "many_runs"] | None
    verdict: Verdict
    judgements: list[Judgement]
    leadlag: pd.DataFrame
    landmarks: pd.DataFrame

    @property
    def events(self) -> dict[str, dict[str, Event]]:
        return self.question.events if self.question else {}


def _losses(evidence: Evidence, target: Name) -> list[Name]:
    """The losses nearest the target by name: its own task's first, then those of no task."""
    task = target.metric.rpartition("/")[0]
    names = [
        n for n in evidence.names if n.probe == MODEL_PROBE and n != target and is_loss(n.metric)
    ]
    names.sort(key=lambda name: (name.metric.rpartition("/")[0] != task, name.metric.lower()))
    return names[:MOST_LOSSES]


def question_of(evidence: Evidence, settings: Analysis) -> Question | None:
    wanted = settings.capability or next(iter(evidence.kinds), None)
    if wanted is None:
        return None
    target = resolve(wanted, evidence.names)
    scores = {run: traces[target] for run, traces in evidence.runs.items() if target in traces}
    if not scores:
        raise ProbekitError(f'"{target}" has no values')
    values = np.concatenate([trace.mean for trace in scores.values()])
    kind = settings.kind or evidence.kinds.get(str(target)) or kind_of(target.metric, values)
    curves = curves_of(scores, kind)
    events = events_of(curves, settings)
    followed = {run: by_rule[settings.rule] for run, by_rule in events.items()}
    losses = _losses(evidence, target)
    signals = [name for name in evidence.names if name.is_signal and name != target]
    outcomes = outcomes_of(curves, followed, dict(evidence.configs))
    return Question(target, kind, [target, *losses], signals, events, outcomes)


def _overall(judgements: list[Judgement]) -> Verdict:
    verdicts = {judgement.verdict for judgement in judgements}
    if "predictive" in verdicts:
        return "predictive"
    return "not_predictive" if verdicts == {"not_predictive"} else "cannot_tell"


def find(evidence: Evidence, settings: Analysis) -> Findings:
    question = question_of(evidence, settings)
    names = question.signals if question else [name for name in evidence.names if name.is_signal]
    target = question.target if question else None
    lags = leadlag(list(evidence.runs.values()), target, names, settings.max_lag)
    landmarks = pd.DataFrame(columns=LANDMARK_COLUMNS)
    if question is None or not any(outcome.emerged for outcome in question.outcomes):
        judged = question and any(by[settings.rule].judged for by in question.events.values())
        rising = question and any(by[settings.rule].ends_rising for by in question.events.values())
        verdict: Verdict = "no_emergence" if judged and not rising else "cannot_tell"
        judgements = [Judgement(name, verdict) for name in names]
        return Findings(evidence, settings, question, None, verdict, judgements, lags, landmarks)
    runs = [evidence.runs[outcome.run] for outcome in question.outcomes]
    test: Literal["one_run", "many_runs"] = "one_run" if len(runs) == 1 else "many_runs"
    if test == "one_run":
        scores = [name for name in question.scores if name in runs[0]]
        width = question.events[question.outcomes[0].run]["threshold"].width or 0
        judgements, p_by_lag = one_run(runs[0], scores, names, settings.max_lag, width)
        unknown = np.full(settings.max_lag, np.nan)
        lags["p_corrected"] = np.ravel([p_by_lag.get(name, unknown) for name in names])
    else:
        judgements, landmarks = many_runs(runs, question.outcomes, question.scores, names)
    return Findings(
        evidence, settings, question, test, _overall(judgements), judgements, lags, landmarks
    )
