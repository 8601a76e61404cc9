"""How much of a signal the scores explain, so that the tests can judge only its residual.

A signal is fitted from the scores' past over whole runs, where the rise makes a copy of a score
plain even if, on the plateau, noise hides it. A signal with no residual is an echo, however well it
orders the runs. The fit tries other scales too, such as the logarithm: the foot of a rise is larger
on some, so a rescaled score can seem to move first.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from .correlation import unit_residuals
from .schema import Name
from .table import Steps, Trace, Traces, Values, logged_together

WILD = 5
# A signal that correlates this well with the capability on another scale is fitted from that too.
NEAR = 0.8
POINTS, FITTED_RUNS = 200, 300
LAGS = (0, 1, 2, 3, 4, 6, 8, 12, 16)
MEMORIES = (0.5, 0.8, 0.9, 0.97)
"""What each running average keeps from one checkpoint to the next."""
FEWEST_MOVES, AGREEING_SHARE = 5, 0.97
POWERS = (0.25, 0.5, 2, 4)


def _sampled(traces: Traces, names: list[Name], steps: Steps) -> Values:
    """(steps, names): the latest value, or NaN before the first and after the last."""
    found = np.full((len(steps), len(names)), np.nan)
    for columns in logged_together(traces, names):
        own = [traces[names[column]] for column in columns]
        rows = np.flatnonzero((own[0].steps[0] <= steps) & (steps <= own[0].steps[-1]))
        latest = np.searchsorted(own[0].steps, steps[rows], side="right") - 1
        found[np.ix_(rows, columns)] = np.transpose([trace.mean[latest] for trace in own])
    return found


def _past(scores: Values) -> Values:
    """(steps, columns): each score at each lag, and its running averages."""
    # It brings in scipy.stats, which takes most of a second, and only a study gets here.
    from scipy.signal import lfilter

    first = np.isfinite(scores).argmax(0)
    is_early = np.arange(len(scores))[:, None] < first
    scores = np.where(is_early, scores[first, np.arange(len(first))], scores)
    lagged = [scores[(np.arange(len(scores)) - lag).clip(0)] for lag in LAGS]
    averages = [scores[0] + lfilter([1 - m], [1, -m], scores - scores[0], axis=0) for m in MEMORIES]
    return np.hstack([*lagged, *averages])


def _centred(values: Values, configs: list[str]) -> Values:
    """Of (runs, steps, columns): less the mean of the same configuration at the same step."""
    low, high = pd.DataFrame(values.reshape(-1, values.shape[2])).quantile([0.05, 0.95]).to_numpy()
    # One diverged run mustn't decide the fit.
    reach = np.where(high > low, WILD * (high - low), np.inf)
    flat = pd.DataFrame(values.clip(low - reach, high + reach).reshape(len(values), -1))
    centred: Values = np.zeros(flat.shape)
    for rows in flat.groupby(np.array(configs)).indices.values():
        own = flat.to_numpy()[rows]
        centred[rows] = own - np.nansum(own, axis=0) / np.isfinite(own).sum(0).clip(1)
    return centred.reshape(-1, values.shape[2])


def _best_scales(capability: Values, signals: Values, configs: list[str]) -> np.ndarray:
    """For each signal, the column of (runs, steps, scales) `capability` that it is nearest."""
    scales, x = (unit_residuals(np.nan_to_num(v)) for v in (_centred(capability, configs), signals))
    fits = abs(scales.T @ x)
    return np.where(fits.max(0) > NEAR, fits.argmax(0), 0)


def _weights(past: Values, signals: Values) -> Values:
    """Least squares for each signal, over the rows that it has."""
    sizes = np.linalg.norm(past, axis=0)
    past = past / np.where(sizes > 0, sizes, 1)
    weights = np.zeros((past.shape[1], signals.shape[1]))
    solvers = {}
    for column, signal in enumerate(signals.T):
        known = np.isfinite(signal)
        if (key := known.tobytes()) not in solvers:
            solvers[key] = np.linalg.pinv(past[known].T @ past[known], rcond=1e-10, hermitian=True)
        weights[:, column] = solvers[key] @ (np.where(known, signal, 0) @ past)
    return weights / np.where(sizes > 0, sizes, np.inf)[:, None]


def _fitted(
    traces: Traces, scores: list[Name], at: Steps, names: list[Name], weights: Values
) -> Iterator[tuple[Name, Trace]]:
    """At each signal's own steps, so that what is left of it is no matter of timing."""
    past = _past(_sampled(traces, scores, at))
    for columns in logged_together(traces, names):
        steps = traces[names[columns[0]]].steps
        own = past[(np.searchsorted(at, steps, side="right") - 1).clip(0)]
        own[:, : len(scores)] = _sampled(traces, scores, steps)
        for column, values in zip(
            columns, (np.nan_to_num(own) @ weights[:, columns]).T, strict=True
        ):
            yield names[column], Trace(steps, values[:, None], values)


def fitted_from_scores(
    runs: list[Traces], configs: list[str], scores: list[Name], names: list[Name]
) -> list[Traces]:
    """For each run, each signal's fitted values, up to what all runs of its configuration share."""
    capabilities = [traces[scores[0]] for traces in runs]
    logged = np.unique(np.concatenate([trace.steps for trace in capabilities]))
    at = logged[:: -(-len(logged) // POINTS)]
    chosen = np.argsort(configs, kind="stable")[:: -(-len(runs) // FITTED_RUNS)]
    own = [configs[run] for run in chosen]
    signals = _centred(np.array([_sampled(runs[r], names, at) for r in chosen]), own)

    every = np.concatenate([trace.mean for trace in capabilities])
    ends = np.cumsum([len(trace.steps) for trace in capabilities])[:-1]
    by_scale = np.split(np.column_stack([every, rescaled(every)]), ends)
    scales = [Name("scale", str(number)) for number in range(by_scale[0].shape[1])]
    runs = [
        traces | {name: trace._replace(mean=v) for name, v in zip(scales, values.T, strict=True)}
        for traces, trace, values in zip(runs, capabilities, by_scale, strict=True)
    ]
    best = _best_scales(np.array([_sampled(runs[r], scales, at) for r in chosen]), signals, own)
    found: list[Traces] = [{} for _ in runs]
    for scale in np.unique(best):
        columns = np.flatnonzero(best == scale)
        sources = [*scores, scales[scale]] if scale else scores
        past = _centred(np.array([_past(_sampled(runs[r], sources, at)) for r in chosen]), own)
        weights = _weights(np.nan_to_num(past), signals[:, columns])
        for traces, fitted in zip(runs, found, strict=True):
            fitted.update(
                _fitted(traces, sources, at, [names[column] for column in columns], weights)
            )
    return found


def rescaled(score: Values) -> Values:
    """(steps, scales): the score on the usual other scales, from its bottom and from its top."""
    top = 1 if score.max() <= 1 else 100 if score.max() <= 100 else score.max()
    columns = []
    for distance in score - min(score.min(), 0), top - score:
        # An exact 0 has no logarithm, so it counts as half the least that was measured.
        distance = distance.clip(distance[distance > 0].min(initial=1) / 2)
        columns += [np.log(distance), 1 / distance, *(distance**power for power in POWERS)]
    logit = columns[0] - columns[len(columns) // 2]
    return np.column_stack([*columns, logit])


def is_rescaling(pairs: Iterable[tuple[Trace, Trace]]) -> bool:
    """Whether a signal turns whenever a score does, and only then, given both in each run.

    A signal that leads a noisy score may rise with it, but can't also dip with each of its dips.
    """
    agreeing = opposing = dips = rises = 0
    for signal, score in pairs:
        rows = np.searchsorted(signal.steps, score.steps).clip(max=len(signal.steps) - 1)
        is_shared = signal.steps[rows] == score.steps
        own, theirs = np.diff(signal.mean[rows[is_shared]]), np.diff(score.mean[is_shared])
        agreement = np.sign(own) * np.sign(theirs)
        agreeing, opposing = agreeing + (agreement > 0).sum(), opposing + (agreement < 0).sum()
        dips, rises = dips + (theirs[own != 0] < 0).sum(), rises + (theirs[own != 0] > 0).sum()
        if min(agreeing, opposing) > FEWEST_MOVES + (1 - AGREEING_SHARE) * (dips + rises):
            return False
    is_steady = max(agreeing, opposing) >= AGREEING_SHARE * (dips + rises)
    return bool(is_steady and min(dips, rises) >= max(FEWEST_MOVES, 0.1 * (dips + rises)))
