"""From the table to events, verdicts and the paper's lead-lag table."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError, listed

from .configurations import SETTING, Configurations, infer_configs
from .copies import copies_of
from .evaluations import as_evaluated
from .events import Event
from .kinds import SPLIT_WORDS, is_named_loss, kind_of
from .leadlag import leadlag
from .many_runs import COLUMNS as LANDMARK_COLUMNS
from .many_runs import many_runs, runs_needed
from .one_run import one_run, thinned_to_its_rise
from .outcomes import Outcome, curves_of, events_of, outcomes_of
from .residuals import is_rescaling
from .schema import MODEL_PROBE, CapabilityKind, Name, match_name, words_of
from .settings import Analysis
from .table import MetricsTable, Traces
from .verdict import SignalTest, Verdict

# A harness may report hundreds.
MOST_LOSSES = 8


@dataclass(frozen=True)
class Emergence:
    """The capability, what became of it in each run, and what might have led it."""

    target: Name
    kind: CapabilityKind
    scores: list[Name]
    """The capability, and then the losses that a signal must add to."""
    signals: list[Name]
    events: dict[str, dict[str, Event]]
    """By run and rule."""
    outcomes: list[Outcome]
    runs: dict[str, Traces]
    """Those that have the capability, which is kept only where it was evaluated. No copies."""
    copies: dict[str, str]
    """Each run that repeats another, with that other."""


class Tests(NamedTuple):
    signal_tests: list[SignalTest]
    leadlag: pd.DataFrame
    landmarks: pd.DataFrame | None


@dataclass(frozen=True)
class Findings:
    metrics: MetricsTable
    settings: Analysis
    emergence: Emergence | None
    test: Literal["one_run", "many_runs"] | None
    verdict: Verdict
    signal_tests: list[SignalTest]
    leadlag: pd.DataFrame
    landmarks: pd.DataFrame
    untested: dict[str, str]
    """The curves and columns that have no verdict, each with the reason."""

    @property
    def events(self) -> dict[str, dict[str, Event]]:
        return self.emergence.events if self.emergence else {}

    def event_step(self, run: str) -> int | None:
        """By the rule that the verdict follows."""
        run = self.emergence.copies.get(run, run) if self.emergence else run
        return self.events[run][self.settings.rule].step if run in self.events else None


def _losses(metrics: MetricsTable, target: Name) -> list[Name]:
    """Nearest the target by name first: its own task's, and then the plain ones of a split."""
    task = target.metric.rpartition("/")[0]

    def distance(name: Name) -> tuple[bool, int, str]:
        others = set(words_of(name.metric)) - SPLIT_WORDS
        return not task or name.metric.rpartition("/")[0] != task, len(others), name.metric.lower()

    names = (n for n in metrics.names if n.probe == MODEL_PROBE and is_named_loss(n.metric))
    return sorted((name for name in names if name != target), key=distance)


def emergence_of(metrics: MetricsTable, settings: Analysis) -> Emergence | None:
    wanted = settings.capability or next(iter(metrics.kinds), None)
    if wanted is None:
        return None
    target = match_name(wanted, metrics.names)
    runs = {run: traces for run, traces in metrics.runs.items() if target in traces}
    if not runs:
        raise ProbekitError(f'"{target}" has no values')
    copies = copies_of(runs, target) if len(runs) > 1 else {}
    scores = {run: traces[target] for run, traces in runs.items() if run not in copies}
    evaluated = {run: as_evaluated(score) for run, score in scores.items()}
    values = [score.mean for score in evaluated.values()]
    kind = settings.kind or metrics.kinds.get(str(target)) or kind_of(target.metric, values)
    curves = curves_of(
        evaluated, kind, target.metric, metrics.standard_errors.get(target.metric, 0)
    )
    events = events_of(curves, settings)
    followed = {run: by_rule[settings.rule] for run, by_rule in events.items()}
    return Emergence(
        target,
        kind,
        [target, *_losses(metrics, target)[:MOST_LOSSES]],
        [name for name in metrics.names if name.is_signal and name != target],
        events,
        outcomes_of(curves, followed, dict(metrics.configs)),
        {run: runs[run] | {target: score} for run, score in evaluated.items()},
        copies,
    )


def _overall(signal_tests: list[SignalTest]) -> Verdict:
    verdicts = {signal_test.verdict for signal_test in signal_tests}
    if "predictive" in verdicts:
        return "predictive"
    return "not_predictive" if verdicts == {"not_predictive"} else "cannot_tell"


def _without_event(emergence: Emergence | None, settings: Analysis) -> Verdict:
    events = [by_rule[settings.rule] for by_rule in emergence.events.values()] if emergence else []
    is_clear = any(e.judged for e in events) and not any(e.ends_rising for e in events)
    return "no_emergence" if is_clear else "cannot_tell"


def _rescalings(emergence: Emergence) -> dict[Name, Name]:
    """Each signal that is only the capability or a loss on another scale, with that score."""
    runs = emergence.runs.values()
    return {
        name: score
        for name in emergence.signals
        for score in reversed(emergence.scores)
        if is_rescaling(
            (each[name], each[score]) for each in runs if name in each and score in each
        )
    }


def _untested(
    metrics: MetricsTable, emergence: Emergence | None, found: Configurations
) -> dict[str, str]:
    """Why each curve of the log, apart from the capability, has no verdict."""
    reasons = dict(metrics.untested)
    if emergence is not None:
        losses = _losses(metrics, emergence.target)
        reasons |= dict.fromkeys(
            map(str, losses[:MOST_LOSSES]), "a loss, which a signal must add to"
        )
        reasons |= dict.fromkeys(map(str, losses[MOST_LOSSES:]), "a further loss")
    reasons |= {name: SETTING for name in found.used if name in reasons}
    reasons |= {str(name): why for name, why in found.no_signals.items()}
    return {
        name: why for name, why in reasons.items() if not emergence or name != str(emergence.target)
    }


def _tested(metrics: MetricsTable, emergence: Emergence, names: list[Name], max_lag: int) -> Tests:
    target, runs = emergence.target, list(emergence.runs.values())
    rescalings = _rescalings(emergence)
    others = [name for name in names if name not in rescalings]
    if len(runs) == 1:
        ((outcome,), (events,)) = emergence.outcomes, emergence.events.values()
        width = events["threshold"].width or 0
        traces = runs[0] | {target: thinned_to_its_rise(runs[0][target], width, max_lag)}
        scores = [name for name in emergence.scores if name in traces]
        enough = runs_needed(len(names), len(scores), emergence.outcomes)
        signal_tests, p_by_lag = one_run(
            metrics, traces, scores, others, max_lag, outcome, width, enough
        )
        lags, landmarks = leadlag([traces], target, names, max_lag), None
        unknown = np.full(max_lag, np.nan)
        lags["p_corrected"] = np.ravel([p_by_lag.get(name, unknown) for name in names])
    else:
        signal_tests, landmarks = many_runs(
            metrics, runs, emergence.outcomes, emergence.scores, others
        )
        lags = leadlag(runs, target, names, max_lag)
    judged = {each.name: each for each in signal_tests} | {
        name: SignalTest(name, "not_predictive", is_echo=True, rescales=str(score))
        for name, score in rescalings.items()
    }
    return Tests([judged[name] for name in names], lags, landmarks)


def _with_configs(
    metrics: MetricsTable, left_out: Collection[str] = ()
) -> tuple[MetricsTable, Configurations]:
    runs = {run: traces for run, traces in metrics.runs.items() if run not in left_out}
    found = infer_configs(runs, metrics.names, metrics.configs, metrics.settings)
    if found.used:
        note = f"Runs are grouped into configurations by {listed(found.used)}."
        metrics = replace(metrics, configs=found.configs, notes=[*metrics.notes, note])
    return metrics, found


def compute_findings(given: MetricsTable, settings: Analysis) -> Findings:
    metrics, found = _with_configs(given)
    emergence = emergence_of(metrics, settings)
    # A copy has its original's constants, and often its name, as if the two were a configuration.
    if emergence and emergence.copies and found.used:
        metrics, found = _with_configs(given, emergence.copies)
        emergence = emergence_of(metrics, settings)
    names = emergence.signals if emergence else [name for name in metrics.names if name.is_signal]
    names = [name for name in names if name not in found.no_signals]
    test: Literal["one_run", "many_runs"] | None = None
    if emergence is not None and any(outcome.emerged for outcome in emergence.outcomes):
        test = "one_run" if len(emergence.runs) == 1 else "many_runs"
        signal_tests, lags, landmarks = _tested(metrics, emergence, names, settings.max_lag)
        verdict = _overall(signal_tests)
    else:
        runs, target = (emergence.runs, emergence.target) if emergence else (metrics.runs, None)
        lags = leadlag(list(runs.values()), target, names, settings.max_lag)
        verdict, landmarks = _without_event(emergence, settings), None
        signal_tests = [SignalTest(name, verdict) for name in names]
    if landmarks is None:
        landmarks = pd.DataFrame(columns=LANDMARK_COLUMNS)
    untested = _untested(metrics, emergence, found)
    return Findings(
        metrics, settings, emergence, test, verdict, signal_tests, lags, landmarks, untested
    )
