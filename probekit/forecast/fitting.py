"""From a study to a `RegressionForecaster`. Every choice is made on runs that its fit did not see.

Runs are dealt into folds. The signals, the aim and whether to use trees are chosen by the folds'
errors, and the interval and the alarm are set by the same held-out forecasts.
"""

import math
from collections import Counter
from fnmatch import fnmatch
from typing import NamedTuple

import numpy as np

from probekit.errors import ProbekitError, suggestion
from probekit.stats.changes import reached
from probekit.stats.findings import Emergence, emergence_of
from probekit.stats.kinds import unit_of
from probekit.stats.outcomes import curves_of, rising_levels
from probekit.stats.schema import MODEL_PROBE, PLAIN_PROBE, Name
from probekit.stats.settings import Analysis
from probekit.stats.table import MetricsTable, Values

from .censored import CLEAR_GAIN, FOLDS, Options, Sample, fit_regression, gain_of, select_signals
from .forecaster import BASELINES, HOLD, is_control
from .inputs import InputCurve, curve_of, joined, rows_of
from .regression import Regression
from .regression_forecaster import (
    COVERAGE,
    MOST_FORECASTS,
    Calibration,
    RegressionForecaster,
    fingerprints,
    prediction_of,
    scale_of,
)

FEWEST_RUNS, FEWEST_EVENTS = 10, 5
MOST_CURVES, MOST_SCORES = 500, 8
FITTED_STEPS = 24
EARLY_SHARE = 0.75
FALSE_ALARMS = 0.05
# With too few controls to go by, an alarm takes a chance of 95%.
CAUTIOUS_LOG_ODDS = math.log(19)


class Candidate(NamedTuple):
    """One way to fit, and how it did on the held-out folds."""

    curves: tuple[int, ...] | None
    """None to select them, afresh in each fold."""
    options: Options
    by_fold: list[Regression]
    forecasts: Values
    errors: Values


def log_errors(forecasts: Values, times: Values, emerged: np.ndarray, budget: float) -> Values:
    """Signed, in log steps. Past the budget, or past a censored run's end, any step is as good."""
    errors = np.log(np.minimum(forecasts, budget) / np.minimum(times, budget))
    return np.where(emerged, errors, errors.clip(max=0))


def conformal_quantile(scores: Values, share: float) -> float | None:
    """What a new score stays at or under with that chance. None if there are too few to say."""
    rank = math.ceil((len(scores) + 1) * share - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else None


class TrainingSet:
    """The runs to fit on, with a row for each at each of some steps until its event."""

    def __init__(self, metrics: MetricsTable, emergence: Emergence, signals: list[Name]) -> None:
        self.outcomes = [o for o in emergence.outcomes if o.time > o.start]
        self.runs = [dict(metrics.runs[outcome.run]) for outcome in self.outcomes]
        events = sum(outcome.emerged for outcome in self.outcomes)
        if len(self.runs) < FEWEST_RUNS or events < FEWEST_EVENTS:
            raise ProbekitError(
                f"a forecaster needs at least {FEWEST_RUNS} runs, {FEWEST_EVENTS} of them with an "
                f"event; this study has {len(self.runs)}, and {events} with an event in "
                f"{emergence.target}"
            )
        target = emergence.target
        self.unit = unit_of([traces[target].mean for traces in self.runs], emergence.kind)
        for traces in self.runs:
            traces[target] = traces[target]._replace(mean=traces[target].mean / self.unit)
        others = [
            name
            for name in metrics.names
            if name.probe == MODEL_PROBE and name not in emergence.scores
        ]
        present = {name for traces in self.runs for name in traces}
        scores = [name for name in (*emergence.scores, *others) if name in present][:MOST_SCORES]
        signals = [name for name in signals if name in present]
        self.curves: list[InputCurve] = [curve_of(name, self.runs) for name in (*scores, *signals)]
        self.scores = tuple(range(len(scores)))
        self.signals = tuple(range(len(scores), len(self.curves)))
        every = [traces[target].steps for traces in self.runs]
        self.spacing = float(np.median(np.concatenate([np.diff(steps) for steps in every])))
        ends = [steps[-1] for steps, o in zip(every, self.outcomes, strict=True) if not o.emerged]
        usual_end = np.median(ends) if ends else max(steps[-1] for steps in every)
        self.budget = float(max(usual_end, *(o.time for o in self.outcomes if o.emerged)))
        first = max(1.0, float(np.median([steps[1] for steps in every])))
        # Closer together early on, where a forecast is hardest and worth most.
        spread = first + np.linspace(0, 1, FITTED_STEPS, endpoint=False) ** 2 * (
            self.budget - first
        )
        self.steps = np.unique(first + np.round((spread - first) / self.spacing) * self.spacing)
        times = np.array([o.time for o in self.outcomes])
        emerged = np.array([o.emerged for o in self.outcomes])
        self.sample = self._sample(times, emerged)
        order = np.lexsort((times, emerged, np.array([o.config for o in self.outcomes])))
        self.folds = order.argsort() % FOLDS

    def _sample(self, times: Values, emerged: np.ndarray) -> Sample:
        own = [self.steps[(self.steps >= o.start) & (self.steps < o.time)] for o in self.outcomes]
        runs = np.repeat(np.arange(len(own)), [len(steps) for steps in own])
        if len(np.unique(runs)) < FEWEST_RUNS:
            raise ProbekitError(
                f"a forecaster needs {FEWEST_RUNS} runs with two checkpoints before their event; "
                "save them more often"
            )
        parts = zip(self.runs, self.outcomes, own, strict=True)
        rows = joined([rows_of(traces, o.config, self.curves, steps) for traces, o, steps in parts])
        return Sample(rows, runs, times[runs], emerged[runs])

    def fitted(
        self, sample: Sample, curves: tuple[int, ...] | None, options: Options
    ) -> Regression:
        if curves is None:
            curves = select_signals(sample, self.scores, self.signals, self.spacing)
        return fit_regression(sample, curves, options, self.spacing)

    def _tried(
        self, curves: tuple[int, ...] | None, options: Options, like: Candidate | None = None
    ) -> Candidate:
        sample = self.sample
        models, forecasts = [], np.empty(len(sample.runs))
        for fold in range(FOLDS):
            held = self.folds[sample.runs] == fold
            own = like.by_fold[fold].design.curves if like else curves
            models.append(self.fitted(sample.at(~held), own, options))
            forecasts[held] = models[-1].forecast(sample.rows.at(held))
        errors = abs(log_errors(forecasts, sample.times, sample.emerged, self.budget))
        return Candidate(curves, options, models, forecasts, errors)

    def best(self, curves: tuple[int, ...] | None, with_configs: bool = True) -> Candidate:
        """The better aim, and then trees if they help."""
        first = self._tried(curves, Options(with_configs))
        linear = min(first, self._tried(curves, Options(with_configs, "wait"), first), key=_error)
        if curves == ():
            return linear
        boosted = self._tried(curves, linear.options._replace(with_trees=True), first)
        return min(linear, boosted, key=_error)


def _error(candidate: Candidate) -> float:
    return float(candidate.errors.mean())


def _calibration(study: TrainingSet, chosen: Candidate) -> list[Calibration]:
    """At each step every waiting run has one row, so their scores are exchangeable."""
    sample, expected = study.sample, chosen.forecasts
    errors = np.log(expected / sample.times)
    # A censored run is covered by any interval that reaches its end.
    misses = abs(np.where(sample.emerged, errors, errors.clip(max=0)))
    scores = misses / scale_of(expected, sample.rows.steps)
    # A configuration that never emerges is covered for free, and would narrow the intervals.
    counted = np.isin(sample.rows.configs, list(set(sample.rows.configs[sample.emerged])))
    found: list[Calibration] = []
    for step in np.unique(sample.rows.steps[counted]):
        rows = sample.rows.steps == step
        reach = conformal_quantile(scores[rows & counted], COVERAGE)
        # Late on, nearly all who wait are censored, and say little of how wrong a step can be.
        if reach is None or sample.emerged[rows].sum() < FEWEST_RUNS:
            reach = max(reach or 0, found[-1].reach if found else scores[rows].max())
        levels = sample.rows.values[rows, :, 0]
        lowest, highest = (
            tuple(None if np.isnan(v) else v for v in end.reduce(levels))
            for end in (np.fmin, np.fmax)
        )
        found.append(Calibration(step=step, reach=max(reach, 1e-3), lowest=lowest, highest=highest))
    return found


def _alarm(
    study: TrainingSet,
    chosen: Candidate,
    calibration: list[Calibration],
    sign: int,
    rising: dict[str, float],
) -> tuple[float, int]:
    """The log-odds that at most 5% of controls pass at any step, and the count of controls."""
    peaks = []
    for traces, outcome, fold in zip(study.runs, study.outcomes, study.folds, strict=True):
        if is_control(outcome, study.budget):
            at, _, values = traces[study.curves[0].name].thinned(MOST_FORECASTS)
            is_flat = ~reached(sign * values > sign * rising[outcome.config], HOLD)
            steps = at[is_flat & (at >= study.steps[0])].astype(float)
            rows = rows_of(traces, outcome.config, study.curves, steps)
            expected = chosen.by_fold[fold].forecast(rows)
            prediction = prediction_of(expected, steps, calibration, study.budget)
            peaks.append(prediction.log_odds.max(initial=-100))
    bar = conformal_quantile(np.array(peaks), 1 - FALSE_ALARMS)
    # Never under even odds: an alarm says that the event is likely.
    return max(0.0, bar) if bar is not None else max([CAUTIOUS_LOG_ODDS, *peaks]), len(peaks)


def _wanted_signals(
    metrics: MetricsTable, emergence: Emergence, patterns: list[str] | None
) -> list[Name]:
    # A trend is read off every curve anyway.
    names = [name for name in emergence.signals if name not in metrics.rates]
    for pattern in patterns or ():
        if not any(fnmatch(str(name), pattern) for name in names):
            raise ProbekitError(f'no signal "{pattern}"; {suggestion(pattern, map(str, names))}')
    names = [name for name in names if not patterns or any(fnmatch(str(name), p) for p in patterns)]
    if len(names) > MOST_CURVES:
        raise ProbekitError(
            f"there are {len(names):,} signals; choose at most {MOST_CURVES} with --signals"
        )
    return names


def _comparisons(study: TrainingSet, sample_metrics: set[Name]) -> dict[str, Candidate]:
    baselines = study.best((), with_configs=False), study.best(()), study.best(study.scores)
    found = dict(zip(BASELINES, baselines, strict=True))
    names = {place: study.curves[place].name for place in study.signals}
    if norm := tuple(place for place, name in names.items() if name.metric == "weight_norm"):
        found["weight_norm"] = study.best(norm)
    plain = tuple(
        p for p, name in names.items() if name.probe == PLAIN_PROBE or name in sample_metrics
    )
    if 0 < len(plain) < len(names):
        found["without_saes"] = study.best((*study.scores, *plain))
    return found


def _rising(study: TrainingSet, emergence: Emergence, sign: int) -> dict[str, float]:
    scores = {o.run: t[emergence.target] for o, t in zip(study.outcomes, study.runs, strict=True)}
    events = {run: by_rule["threshold"] for run, by_rule in emergence.events.items()}
    levels = rising_levels(
        curves_of(scores, emergence.kind), events, {o.run: o.config for o in study.outcomes}
    )
    return {config: sign * level for config, level in levels.items()}


def fit_table(
    metrics: MetricsTable, settings: Analysis, patterns: list[str] | None = None
) -> RegressionForecaster:
    # Training often stops as soon as it succeeds, so one checkpoint past the level is an event.
    rule = settings.threshold.model_copy(update={"hold": 1})
    emergence = emergence_of(
        metrics, settings.model_copy(update={"rule": "threshold", "threshold": rule})
    )
    if emergence is None:
        raise ProbekitError("name the capability to forecast")
    study = TrainingSet(metrics, emergence, _wanted_signals(metrics, emergence, patterns))
    comparisons = _comparisons(study, metrics.sample_metrics)
    chosen = baseline = min((comparisons[name] for name in BASELINES), key=_error)
    if study.signals:
        rivals = [
            study.best(None),
            study.best((*study.scores, *study.signals)),
            *comparisons.values(),
        ]
        best = min(rivals, key=_error)
        # Just before the event, a signal that only rises with the capability would help too.
        sample = study.sample
        early = ~sample.emerged | (sample.rows.steps <= EARLY_SHARE * sample.times)
        if gain_of(baseline.errors[early], best.errors[early], sample.runs[early]) >= CLEAR_GAIN:
            chosen = best
    model, *others = (
        study.fitted(study.sample, each.curves, each.options)
        for each in (chosen, *comparisons.values())
    )
    sign = -1 if emergence.kind == "loss" else 1
    calibration = _calibration(study, chosen)
    rising = _rising(study, emergence, sign)
    alarm, controls = _alarm(study, chosen, calibration, sign, rising)
    configs = list(dict.fromkeys(outcome.config for outcome in study.outcomes))
    events = {c: [o.time for o in study.outcomes if o.emerged and o.config == c] for c in configs}
    level = next(
        by["threshold"].level
        for by in emergence.events.values()
        if by["threshold"].step is not None
    )
    marks = Counter(m for traces in study.runs for m in fingerprints(traces, study.curves, model))
    return RegressionForecaster(
        unit=study.unit,
        kind=emergence.kind,
        level=(level or 0) / study.unit,
        rising=rising,
        budget=study.budget,
        usual_steps={config: float(np.median(times)) for config, times in events.items() if times},
        configs=tuple(configs),
        rests_on=tuple(
            str(study.curves[p].name) for p in model.design.curves if p in study.signals
        ),
        cross_validated_error={
            name: _error(each) for name, each in ({"forecaster": chosen} | comparisons).items()
        },
        curves=tuple(study.curves),
        alarm_log_odds=alarm,
        controls=controls,
        calibration=tuple(calibration),
        model=model,
        comparisons=dict(zip(comparisons, others, strict=True)),
        runs=len(study.runs),
        # A mark that two runs share, as flat curves do, tells no run apart.
        fingerprints=tuple(sorted(mark for mark, count in marks.items() if count == 1)),
    )
