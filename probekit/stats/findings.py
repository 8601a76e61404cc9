"""From the table to events, verdicts and the paper's lead-lag table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError

from .aggregate import aggregate
from .events import Event
from .leadlag import leadlag
from .many_runs import COLUMNS as LANDMARK_COLUMNS
from .many_runs import many_runs, runs_needed
from .one_run import one_run, thinned_to_its_rise
from .outcomes import Outcome, curves_of, events_of, outcomes_of
from .settings import MODEL_PROBE, Analysis, CapabilityKind
from .table import Name, Traces, is_loss, kind_of, names_in, resolve, traces_by_run, words_of
from .verdict import Judgement, Verdict

# A harness may report hundreds.
MOST_LOSSES = 8
SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "eval", "test"}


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

    @property
    def is_one_checkpoint(self) -> bool:
        return all(len(t.steps) == 1 for traces in self.runs.values() for t in traces.values())

    def has_timeline(self, name: Name) -> bool:
        """Whether any run has it at more than one step."""
        return any(len(traces[name].steps) > 1 for traces in self.runs.values() if name in traces)

    @cached_property
    def aggregate(self) -> pd.DataFrame:
        return aggregate(self.table)

    def only(self, runs: Collection[str]) -> "Evidence":
        return replace(self, table=self.table[self.table["run"].isin(runs)])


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

    def event_step(self, run: str) -> int | None:
        """By the rule that the verdict follows."""
        return self.events[run][self.settings.rule].step if run in self.events else None


def _losses(evidence: Evidence, target: Name) -> list[Name]:
    """Those nearest the target by name: its own task's, and then the plain ones of a split."""
    task = target.metric.rpartition("/")[0]

    def distance(name: Name) -> tuple[bool, int, str]:
        others = set(words_of(name.metric)) - SPLIT_WORDS
        return not task or name.metric.rpartition("/")[0] != task, len(others), name.metric.lower()

    names = (n for n in evidence.names if n.probe == MODEL_PROBE and is_loss(n.metric))
    return sorted((name for name in names if name != target), key=distance)[:MOST_LOSSES]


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


def _untested(question: Question | None, settings: Analysis) -> Verdict:
    events = [by_rule[settings.rule] for by_rule in question.events.values()] if question else []
    is_clear = any(e.judged for e in events) and not any(e.ends_rising for e in events)
    return "no_emergence" if is_clear else "cannot_tell"


def find(evidence: Evidence, settings: Analysis) -> Findings:
    question, max_lag = question_of(evidence, settings), settings.max_lag
    names = question.signals if question else [name for name in evidence.names if name.is_signal]
    landmarks = pd.DataFrame(columns=LANDMARK_COLUMNS)
    if question is None or not any(outcome.emerged for outcome in question.outcomes):
        capability = question.target if question else None
        lags = leadlag(list(evidence.runs.values()), capability, names, max_lag)
        verdict = _untested(question, settings)
        judgements = [Judgement(name, verdict) for name in names]
        return Findings(evidence, settings, question, None, verdict, judgements, lags, landmarks)
    target, runs = question.target, [evidence.runs[outcome.run] for outcome in question.outcomes]
    test: Literal["one_run", "many_runs"] = "one_run" if len(runs) == 1 else "many_runs"
    if test == "one_run":
        width = question.events[question.outcomes[0].run]["threshold"].width or 0
        traces = runs[0] | {target: thinned_to_its_rise(runs[0][target], width, max_lag)}
        scores = [name for name in question.scores if name in traces]
        enough = runs_needed(len(names), len(scores), question.outcomes)
        judgements, p_by_lag = one_run(traces, scores, names, max_lag, width, enough)
        lags = leadlag([traces], target, names, max_lag)
        unknown = np.full(max_lag, np.nan)
        lags["p_corrected"] = np.ravel([p_by_lag.get(name, unknown) for name in names])
    else:
        judgements, landmarks = many_runs(runs, question.outcomes, question.scores, names)
        lags = leadlag(runs, target, names, max_lag)
    return Findings(
        evidence, settings, question, test, _overall(judgements), judgements, lags, landmarks
    )
