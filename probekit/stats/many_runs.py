"""The many-run test: among runs still waiting, does a signal tell which will emerge first?

The run is the unit. A signal's level and slope become normal scores within each risk set, and are
correlated with the order of the events. Two things must hold, each against the largest statistic
over all signals and landmarks when runs are permuted within their risk sets:

- it adds: the correlation survives regressing both sides on the capability and the losses so far
  (Freedman and Lane's permutation of residuals);
- it is no echo: the correlation holds for the signal's residual (`residuals.py`), with that
  regression and without. A clean, late or smoothed copy of a noisy score passes only the first.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chndtr, chndtrinc, ndtri

from .correlation import NOTHING_LEFT, basis_of, fisher_z, interval, share_at_least, unit_residuals
from .covariates import clocks, covariates_of
from .landmarks import GONE_BY_HORIZON, RiskPool, risk_pools, stratified, surely_later
from .outcomes import Outcome
from .readings import READINGS, readings_of
from .residuals import fitted_from_scores
from .schema import Name
from .table import Z_95, MetricsTable, Steps, Traces, Values, logged_together
from .verdict import ALPHA, USEFUL_EFFECT, SignalTest, with_verdict

PERMUTATIONS = 1999
CHUNK_VALUES = 2**22
FEWEST_FREE = 5
"""The degrees of freedom that a test must have left."""
# Taken off each reading's z. A slope that lasts shows in the level too, so levels come first.
HANDICAPS = (0.0, 0.4)
POWER = 0.8
COPY_CORRELATION = 0.9
ECHO_SHARE = 2 / 3
# Each costs two degrees of freedom. Any more count only towards the signals' residuals.
MOST_LOSSES = 4
MOST_PAIRED = 2000
# An effect in one configuration stands out at this z, however many others have none.
STANDS_OUT = 3.5
# To be ruled out, a signal must be measured in this last share of the wait, in half the runs.
FRESH_SHARE = 0.25
LABELS = ["probe", "metric", "reading"]
EFFECTS = ["raw_effect", "effect", "ci_low", "ci_high"]
NUMBERS = ["lead_steps", *EFFECTS, "p_corrected", "is_echo"]
COLUMNS = [*LABELS, "landmark", "runs", *NUMBERS]


class ManyRuns(NamedTuple):
    signal_tests: list[SignalTest]
    landmarks: pd.DataFrame
    """Every test, a row each."""


class Ranked(NamedTuple):
    """A pool's columns: two readings for each name, as centred ranks within risk sets."""

    pool: RiskPool
    signals: Values
    without_echo: Values
    known: Values
    """An orthonormal basis of the capability's and the losses' columns."""
    coverage: Values
    """The share of rows in which each column has a value."""
    is_mostly_echo: np.ndarray
    """For each column, whether its fit from the scores gives most of its effect."""

    @property
    def free(self) -> int:
        return int(len(self.pool.sets) - (self.pool.sets[-1] + 1) - self.known.shape[1] - 2)


def _as_of_evaluations(pool: RiskPool, evaluated: list[Steps]) -> RiskPool:
    """A run is read as of its latest evaluation: after that, it may have emerged unseen."""
    latest = [
        evaluated[run][np.searchsorted(evaluated[run], step, side="right") - 1]
        for run, step in zip(pool.runs, pool.steps, strict=True)
    ]
    return pool._replace(steps=np.array(latest, np.float64))


def _readings(runs: list[Traces], names: list[Name], every: list[RiskPool]) -> list[Values]:
    """For each pool, (rows, names, 2)."""
    who, when = np.concatenate([e.runs for e in every]), np.concatenate([e.steps for e in every])
    found = np.full((len(who), len(names), 2), np.nan)
    order = np.argsort(who, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(who[order])) + 1):
        traces = runs[who[rows[0]]]
        for columns in logged_together(traces, names):
            own = [traces[names[column]] for column in columns]
            values = np.array([trace.mean for trace in own])
            found[np.ix_(rows, columns)] = readings_of(own[0].steps, values, when[rows])
    return np.split(found, np.cumsum([len(pool.runs) for pool in every])[:-1])


def _ranks(values: Values, sets: Steps) -> Values:
    """Normal scores within each risk set, centred; 0 where missing.

    Single precision makes ties of values that differ only by rounding.
    """
    flat = values.reshape(len(sets), -1)
    mantissas, exponents = np.frexp(flat)
    rounded = np.ldexp(mantissas.astype(np.float32), exponents, dtype=float)
    groups = pd.DataFrame(rounded).groupby(sets)
    scores = pd.DataFrame(ndtri(groups.rank() / (groups.transform("count") + 1)))
    centred = (scores - scores.groupby(sets).transform("mean")).to_numpy(float)
    return np.where(abs(centred) > NOTHING_LEFT, centred, 0)


def _ranked(pool: RiskPool, x: Values, fitted: Values, scores: Values, times: Values) -> Ranked:
    columns = np.hstack([x, fitted, x - fitted, scores, times])
    signals, fit, left, known = np.hsplit(_ranks(columns, pool.sets), x[0].size * np.arange(1, 4))
    # What is left of a near copy is the fit's own error, whose ranks would still tell the outcome.
    left *= (unit_residuals(signals) * unit_residuals(fit)).sum(0) < COPY_CORRELATION
    # A value counts only beside another in its risk set.
    present = pd.DataFrame(np.isfinite(x).reshape(len(x), -1))
    compared = present & (present.groupby(pool.sets).transform("sum") > 1)
    coverage = compared.mean().where(compared.sum() > FEWEST_FREE + 2, 0).to_numpy()
    # A fit on noisy scores leaves a little of even a pure echo, which enough runs would detect.
    raw = pd.DataFrame(np.hstack([x, fitted]).reshape(len(x), -1))
    centred = (raw - raw.groupby(pool.sets).transform("mean")).fillna(0).to_numpy()
    whole, explained = np.split(pool.score @ centred, 2)
    is_mostly_echo = explained * np.sign(whole) > ECHO_SHARE * abs(whole)
    return Ranked(pool, signals, left, basis_of(known), coverage, is_mostly_echo)


def _statistics(each: Ranked, scores: Values, residuals: Values) -> tuple[Values, Values]:
    """(draws, columns) z values without the echo, and beyond what is known."""
    alone = unit_residuals(scores).T @ unit_residuals(each.without_echo)
    beyond = unit_residuals(residuals, each.known).T @ unit_residuals(each.signals, each.known)
    free_alone = each.free + each.known.shape[1]
    return fisher_z(alone) * math.sqrt(free_alone), fisher_z(beyond) * math.sqrt(each.free)


def _sizes(z: Values) -> Values:
    """Of (..., columns) z values, whose readings alternate."""
    sizes: Values = abs(z) - np.resize(HANDICAPS, z.shape[-1])
    return sizes


def _null(ranked: list[Ranked], run_count: int) -> Values:
    """(2, draws): the largest of each statistic, with runs permuted within their risk sets."""
    generator, largest = np.random.default_rng(0), []
    chunk = max(1, CHUNK_VALUES // max(len(each.signals) for each in ranked))
    for start in range(0, PERMUTATIONS, chunk):
        draws = min(chunk, PERMUTATIONS - start)
        # Landmarks share a draw, since they see the same runs. The windows each need their own.
        by_run, sizes = generator.random((draws, run_count)), []
        for each in ranked:
            pool = each.pool
            keys = (
                by_run[:, pool.runs] if pool.landmark else generator.random((draws, len(pool.runs)))
            )
            order = np.argsort(keys + pool.sets, axis=1).T
            residual = pool.score - each.known @ (each.known.T @ pool.score)
            z = np.array(_statistics(each, pool.score[order], residual[order]))
            sizes.append(_sizes(z).max(2))
        largest.append(np.max(sizes, axis=0))
    return np.hstack(largest)


def _p(null: Values, z: Values) -> Values:
    return (1 + len(null) * share_at_least(null, _sizes(z))) / (1 + len(null))


def _on_common_scale(each: Ranked) -> float:
    """The largest correlation that the pool's scores allow, given their ties.

    Effects are divided by it, so that censoring can't make a useful signal look useless.
    """
    pool = each.pool
    untied = _ranks(np.lexsort((pool.score, pool.sets)).argsort().astype(float), pool.sets)[:, 0]
    return float(untied @ pool.score / np.linalg.norm(pool.score) / np.linalg.norm(untied))


def _largest_unseen(each: Ranked, configs: list[str]) -> Values:
    """For each column, the most that an effect could be if a pooled correlation misses it.

    It may be in both extremes of the signal, or differ between configurations, even in its sign.
    """
    pool, score = each.pool, unit_residuals(each.pool.score[:, None], each.known)
    x = unit_residuals(each.signals, each.known)
    extremes = unit_residuals(_ranks(abs(each.signals) * x.any(0), pool.sets), each.known)
    largest = np.tanh(abs(fisher_z((score.T @ extremes)[0])) + Z_95 * x.any(0) * each.free**-0.5)
    groups = pd.Series(pool.runs).groupby(np.array(configs)[pool.runs]).indices.values()
    free = [len(rows) - len(np.unique(pool.sets[rows])) - 2 for rows in groups]
    own = [(rows, count) for rows, count in zip(groups, free, strict=True) if count > 0]
    if len(own) > 1:
        r = np.array([(unit_residuals(score[i]).T @ unit_residuals(x[i]))[0] for i, _ in own])
        counts = np.array([count for _, count in own])
        z = fisher_z(r) * np.sqrt(counts)[:, None]
        # The sum of their squares is a noncentral chi-square, which bounds their typical size.
        total = (z**2).sum(0).clip(max=1e6)
        most = np.where(chndtr(total, len(own), 0) > ALPHA, chndtrinc(total, len(own), ALPHA), 0)
        standing_out = (abs(r) * (abs(z) > STANDS_OUT)).max(0)
        largest = np.max([largest, np.tanh(np.sqrt(most / counts.sum())), standing_out], axis=0)
    bound: Values = largest / _on_common_scale(each)
    return bound


def _is_fresh(name: Name, runs: list[Traces], outcomes: list[Outcome]) -> bool:
    """Whether it was measured late enough in the wait for a lead to show."""
    fresh = []
    for traces, outcome in zip(runs, outcomes, strict=True):
        if outcome.emerged and name in traces:
            end = min(outcome.rises, outcome.time)
            since = end - FRESH_SHARE * (end - outcome.start)
            fresh.append(np.ptp(np.searchsorted(traces[name].steps, [since, end])) > 0)
    return bool(fresh) and np.mean(fresh).item() >= 0.5


def _tests(each: Ranked, null: Values, names: list[Name], outcomes: list[Outcome]) -> pd.DataFrame:
    pool, score = each.pool, each.pool.score[:, None]
    alone, beyond = (z[0] for z in _statistics(each, score, score))
    # The fit leans on a telling loss, so the residual may order the runs through that alone.
    both = _statistics(each._replace(signals=each.without_echo), score, score)[1][0]
    ps = [_p(null[0], alone), _p(null[1], beyond), _p(null[1], both)]
    is_its_own = (alone * beyond > 0) & (both * beyond > 0) & ~each.is_mostly_echo
    p = np.where(is_its_own, np.max(ps, axis=0), 1)
    r = np.tanh(beyond / math.sqrt(each.free))
    # A column with nothing left to add has no effect, and no doubt about that.
    has_more = unit_residuals(each.signals, each.known).any(0) | (each.coverage < 1)
    low, high = interval(r, np.where(has_more, each.free**-0.5, 0))
    raw = (unit_residuals(score).T @ unit_residuals(each.signals))[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = np.where(each.coverage > 0, _on_common_scale(each) * np.sqrt(each.coverage), np.nan)
    ahead = [
        outcomes[run].time - step
        for run, step, own in zip(pool.runs, pool.steps, pool.score, strict=True)
        if outcomes[run].emerged and (pool.landmark or own < 0)
    ]
    effects = np.clip(np.array([raw, r, low, high]) / scale, -1, 1)
    labels = [(*name, reading) for name in names for reading in READINGS]
    return pd.DataFrame(labels, columns=LABELS).assign(
        landmark="next" if pool.landmark is None else f"{pool.landmark:.0%}",
        runs=len(np.unique(pool.runs)),
        lead_steps=np.median(ahead).round(),
        **dict(zip(EFFECTS, effects, strict=True)),
        p_corrected=np.where(each.coverage > 0, p, np.nan),
        is_echo=(_p(null[1], beyond) <= ALPHA) & (p > ALPHA),
    )


def _concordance(pool: RiskPool, ranks: Values, outcomes: list[Outcome]) -> float:
    """Harrell's C, within risk sets."""
    agreeing = pairs = 0.0
    for rows in np.split(np.arange(len(ranks)), np.flatnonzero(np.diff(pool.sets)) + 1):
        rows = rows[:: -(-len(rows) // MOST_PAIRED)]
        own = [outcomes[run] for run in pool.runs[rows]]
        later = (
            surely_later(np.array([o.time for o in own]), np.array([o.emerged for o in own]))
            if pool.landmark
            else pool.score[rows, None] > pool.score[rows]
        )
        agreeing += (np.sign(ranks[rows, None] - ranks[rows])[later] + 1).sum() / 2
        pairs += later.sum()
    return agreeing / pairs if pairs else math.nan


def runs_needed(signals: int, scores: int, outcomes: list[Outcome]) -> int:
    """For a useful effect to be found with the usual power at the last landmark."""
    tests = max(signals, 1) * len(READINGS) * 5
    z = ndtri(1 - ALPHA / 2 / tests) + ndtri(POWER)
    free = (max(z, 2 * Z_95) / math.atanh(USEFUL_EFFECT)) ** 2
    used = len(READINGS) * scores + len({outcome.config for outcome in outcomes}) + 2
    events = max(1, sum(outcome.emerged for outcome in outcomes)) / len(outcomes)
    needed = (free / (1 - (1 - events) ** 3) + used) / (1 - GONE_BY_HORIZON * events)
    return 10 * math.ceil(max(needed, 1.5 * len(outcomes)) / 10)


def many_runs(
    metrics: MetricsTable,
    runs: list[Traces],
    outcomes: list[Outcome],
    scores: list[Name],
    names: list[Name],
) -> ManyRuns:
    """`scores` is the capability, and then the losses. `runs` and `outcomes` are in step."""
    enough = runs_needed(len(names), len(scores[: 1 + MOST_LOSSES]), outcomes)
    judged = {name: SignalTest(name, "cannot_tell", enough_runs=enough) for name in names}
    # A run that was never seen waiting has nothing to add.
    seen = [place for place, outcome in enumerate(outcomes) if outcome.time > outcome.start]
    runs, outcomes = [runs[place] for place in seen], [outcomes[place] for place in seen]
    if not names or not runs:
        return ManyRuns(list(judged.values()), pd.DataFrame(columns=COLUMNS))
    configs = [outcome.config for outcome in outcomes]
    outcomes = stratified(runs, outcomes, scores[0])
    evaluated = [traces[scores[0]].steps for traces in runs]
    every = [_as_of_evaluations(pool, evaluated) for pool in risk_pools(outcomes)]
    every = [e._replace(score=_ranks(e.score, e.sets)[:, 0]) if e.landmark else e for e in every]
    ranked = []
    if every:
        fitted = fitted_from_scores(runs, [outcome.config for outcome in outcomes], scores, names)
        known = (runs, scores[: 1 + MOST_LOSSES]), clocks(runs, [scores[0], *names])
        sources = (runs, names), (fitted, names), *known
        ranked = list(map(_ranked, every, *(_readings(*source, every) for source in sources)))
    ranked = [each for each in ranked if each.free >= FEWEST_FREE]
    # The windows count a run many times, so they can't make up for too few runs.
    if not any(each.pool.landmark for each in ranked):
        return ManyRuns(list(judged.values()), pd.DataFrame(columns=COLUMNS))
    null = _null(ranked, len(runs))
    table = pd.concat([_tests(each, null, names, outcomes) for each in ranked], ignore_index=True)
    shape = len(ranked), len(names), len(READINGS)
    numbers = {key: table[key].to_numpy(float).reshape(shape) for key in NUMBERS}
    unseen = np.reshape([_largest_unseen(each, configs) for each in ranked], shape)
    largest = np.max([numbers["ci_high"], -numbers["ci_low"], unseen], axis=0)
    present = {name for traces in runs for name in traces}

    def survives(column: int, beside: Name) -> bool:
        extras = _readings(runs, [beside], [each.pool for each in ranked])
        for each, extra, p in zip(ranked, extras, numbers["p_corrected"][:, column], strict=True):
            known = basis_of(np.hstack([each.known, _ranks(extra, each.pool.sets)]))
            own = each.signals[:, 2 * column : 2 * column + 2]
            score = each.pool.score[:, None]
            beyond = _statistics(
                each._replace(signals=own, without_echo=own, known=known), score, score
            )[1]
            if (np.maximum(p, _p(null[1], beyond[0])) <= ALPHA).any():
                return True
        return False

    for column, name in enumerate(names):
        own = {key: values[:, column] for key, values in numbers.items()}
        p, measured = own["p_corrected"], np.isfinite(own["effect"])
        if not measured.any():
            continue
        best = np.lexsort((-abs(own["effect"]).ravel(), p.ravel()))[0]
        index, reading = divmod(int(best), len(READINGS))
        found = replace(
            judged[name],
            **{key: own[key].flat[best] for key in ("lead_steps", *EFFECTS)},
            p=p.flat[best],
            is_echo=bool(own["is_echo"].flat[best]),
            reading=READINGS[reading],
            concordance=_concordance(
                ranked[index].pool, ranked[index].signals[:, 2 * column + reading], outcomes
            ),
        )
        is_small = largest[:, column][measured].max() < USEFUL_EFFECT
        judged[name] = with_verdict(
            found,
            covariates_of(name, metrics, present),
            partial(survives, column),
            is_small and _is_fresh(name, runs, outcomes),
        )
    return ManyRuns(list(judged.values()), table)
