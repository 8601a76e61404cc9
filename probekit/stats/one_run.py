"""The one-run test: do a signal's changes come before the capability's, in this run?

The effect is the correlation of ΔM at t with ΔA at t + k, once both are regressed on the changes
of the capability and the losses up to t. All signals are shifted in a circle together, and the
largest effect over signals and lags at each shift is the null.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.fft import irfft, rfft
from scipy.ndimage import uniform_filter1d

from .changes import drifts, noise_of
from .correlation import basis_of, interval, share_at_least, unit_residuals
from .covariates import covariates_of
from .leadlag import ROUNDING
from .outcomes import Outcome
from .readings import Grid, grids, latest_values
from .residuals import rescaled
from .schema import Name
from .table import Z_95, MetricsTable, Trace, Traces, Values
from .verdict import ALPHA, USEFUL_EFFECT, SignalTest, with_verdict

PAST_CHANGES, RISE_CHECKPOINTS = 3, 3
# However few the lags, the regression needs this many changes.
FEWEST_CHANGES = 40
# A drift of under this share of a signal's range is only the foot of a later rise.
VISIBLE_SHARE = 0.02
CLEAR_DEVIATIONS, FIRST_SHARE = 6, 0.75


class Tested(NamedTuple):
    """The signals of one grid. Arrays are (lags, signals)."""

    grid: Grid
    known: Values
    """(changes, columns): the past of the capability and the losses."""
    effect: Values
    error: Values
    raw: Values
    comes_first: np.ndarray
    null: Values
    """The largest effect at each shift."""
    ceiling: Values
    """(lags,): the effect of a perfect lead, which the capability's own noise keeps under 1."""
    further: Values
    """(signals,): the largest plain correlation at any lag past those tested."""


class OneRun(NamedTuple):
    signal_tests: list[SignalTest]
    p_by_lag: dict[Name, Values]


def checkpoints_needed(max_lag: int) -> int:
    """A perfect lead is matched by one shift for each lag, so its p is lags / changes."""
    return max(math.ceil(max_lag / ALPHA), FEWEST_CHANGES) + 1


def thinned_to_its_rise(capability: Trace, width: float, max_lag: int) -> Trace:
    """Where a rise takes many checkpoints, a lag of a few is nothing, and each change is noise."""
    count = len(capability.steps)
    span = width / np.median(np.diff(capability.steps))
    stride = min(int(span / RISE_CHECKPOINTS), count // (2 * checkpoints_needed(max_lag)))
    return capability.thinned(-(-count // max(1, stride)))


def _changes(traces: list[Trace], grid: Grid) -> Values:
    """(changes, traces), centred. A missing one, or a constant's, is 0."""
    levels = (
        np.array([latest_values(trace, grid.steps) for trace in traces]).reshape(len(traces), -1).T
    )
    changes = np.diff(levels, axis=0)
    known = np.isfinite(changes)
    centred = np.where(known, changes - np.nansum(changes, 0) / np.maximum(known.sum(0), 1), 0)
    varies = abs(centred).max(0) > ROUNDING * np.fmax.reduce(abs(levels), initial=0)
    return np.where(varies, centred, 0)


def _with_past(changes: Values) -> Values:
    past = [np.pad(changes, ((k, 0), (0, 0)))[: len(changes)] for k in range(PAST_CHANGES)]
    return np.hstack([np.ones((len(changes), 1)), *past])


def _shifted_effects(x: Values, y: Values, known: Values, max_lag: int) -> Iterator[Values]:
    """For each lag, the (shifts, signals) partial correlations. Shift 0 is what was observed."""
    basis = basis_of(known)
    spectrum = rfft(unit_residuals(x, basis), axis=0).conj()
    for lag in range(1, max_lag + 1):
        later = unit_residuals(np.roll(y, -lag, axis=0), basis)
        yield irfft(spectrum * rfft(later, axis=0), len(y), axis=0)


def _ceiling(y: Values, known: Values, span: float, max_lag: int) -> Values:
    """A perfect lead is the capability itself, early, and smoothed over half its rise's `span`."""
    smooth = uniform_filter1d(y, 2 * int(span / 4) + 1, axis=0, mode="wrap")
    leads = np.hstack([np.roll(smooth, -lag, axis=0) for lag in range(1, max_lag + 1)])
    return np.array(
        [each[0, k] for k, each in enumerate(_shifted_effects(leads, y, known, max_lag))]
    )


def _test(traces: Traces, grid: Grid, scores: list[Name], max_lag: int, width: float) -> Tested:
    x, seen = (_changes([traces[name] for name in names], grid) for names in (grid.names, scores))
    y, known = seen[:, :1], _with_past(seen)
    count = len(x)
    effect, spread = [], []
    null = np.zeros(count)
    for shifted in _shifted_effects(x, y, known, max_lag):
        effect.append(shifted[0])
        spread.append(shifted.std(0))
        null = np.maximum(null, abs(shifted).max(1))
    error = np.maximum(spread, 1 / math.sqrt(max(1, count - known.shape[1] - 2)))
    # Row k pairs the signal with the capability k checkpoints later; the last rows, earlier.
    unit_x, unit_y = unit_residuals(x), unit_residuals(y)
    spectra = rfft(unit_x, axis=0).conj() * rfft(unit_y, axis=0)
    raw = irfft(spectra, count, axis=0)
    ahead = raw[1 : max_lag + 1]
    scales = np.diff(rescaled(grid.capability), axis=0)
    copies = np.hstack([unit_y, unit_residuals(scales - scales.mean(0))])
    behind = np.max([abs(np.roll(copies, k, 0).T @ unit_x) for k in range(max_lag + 1)], (0, 1))
    # A clean or rescaled copy of the capability adds to its past too, but fits it best at lag 0
    # or later.
    margin = Z_95 * np.sqrt(2 * np.maximum(1 - ahead**2, 0) / count)
    comes_first = ahead * np.sign(effect) > behind + margin
    spectra = rfft(unit_x, 2 * count, 0).conj() * rfft(unit_y, 2 * count, 0)
    further = abs(irfft(spectra, 2 * count, axis=0)[max_lag + 1 : count]).max(0)
    ceiling = _ceiling(y, known, width / np.median(np.diff(grid.steps)), max_lag)
    return Tested(grid, known, np.array(effect), error, ahead, comes_first, null, ceiling, further)


def _was_still(signal: Trace, grid: Grid, foot: float, max_lag: int) -> bool:
    """Whether it was watched up to the foot of the rise, and kept both its level and its spread.

    Changes over a few checkpoints can't show a slow lead, so only such a signal can be ruled out.
    """
    values = latest_values(signal, grid.steps)
    is_before = np.isfinite(values) & (grid.steps < foot)
    steps, before = grid.steps[is_before], values[is_before]
    if len(steps) <= 2 * max_lag or not np.isfinite(values[grid.steps > foot]).any():
        return False
    resumed = grid.steps[np.isfinite(values) & (grid.steps >= foot)][0]
    gaps = np.diff([*steps[-2 * max_lag - 1 :], resumed])
    visible = VISIBLE_SHARE * np.ptp(values[np.isfinite(values)])
    # Every second change, since two in a row share a value.
    spread = abs(np.diff(before))[::2]
    has_moved = drifts(before, visible) or (len(spread) > 2 and drifts(spread, visible))
    return bool(gaps.max() <= max_lag * np.median(gaps)) and not has_moved


def _moved_first(signal: Trace, grid: Grid, crossing: float, reach: int) -> bool:
    """Whether it had made most of a clear move when the capability had made under half of its.

    Larger changes elsewhere in the run, such as one spike, would hide that from a correlation.
    """
    values = latest_values(signal, grid.steps)
    steps, values = grid.steps[np.isfinite(values)], values[np.isfinite(values)]
    last = int(np.searchsorted(steps, crossing)) - 1
    if last < 2 * reach or last + 1 >= len(steps):
        return False
    before = values[max(0, last - 4 * reach) : last - reach]
    move = np.median(values[last + 1 : last + 1 + reach]) - np.median(before)
    made = (values[last] - np.median(before)) * np.sign(move)
    return bool(
        abs(move) > CLEAR_DEVIATIONS * noise_of(values[:last]) and made > FIRST_SHARE * abs(move)
    )


def one_run(
    metrics: MetricsTable,
    traces: Traces,
    scores: list[Name],
    names: list[Name],
    max_lag: int,
    outcome: Outcome,
    width: float,
    runs: int,
) -> OneRun:
    """`scores` is the capability, and then the losses. `width` is its rise's, in steps.

    `runs` is how many a study would need.
    """
    needed, foot = checkpoints_needed(max_lag), min(outcome.time - width, outcome.rises)
    every = grids(traces, traces[scores[0]], names)
    tested = [
        _test(traces, grid, scores, max_lag, width)
        for grid in every
        if len(grid.steps) > 2 * max_lag + PAST_CHANGES * len(scores) + 4
    ]
    # A grid that is too short can give no finding, so it costs the others nothing.
    long_enough = [each for each in tested if len(each.grid.steps) >= needed]

    def corrected(effect: Values, own: Tested) -> Values:
        rivals = [own, *(each for each in long_enough if each is not own)]
        p: Values = np.sum([share_at_least(each.null, abs(effect)) for each in rivals], axis=0)
        # One spike fits every lag at some shift, and only noise would break those ties.
        return p.clip(max_lag / len(own.null), 1)

    def survives(name: Name, own: Tested, beside: Name) -> bool:
        changes = _changes([traces[n] for n in (name, scores[0], beside)], own.grid)
        x, y, extra = np.hsplit(changes, 3)
        known = np.hstack([own.known, _with_past(extra)])
        effects = np.array([each[0] for each in _shifted_effects(x, y, known, max_lag)])
        return bool(corrected(effects, own).min() <= ALPHA + ROUNDING)

    judged = {
        name: SignalTest(name, "cannot_tell", enough_checkpoints=needed, enough_runs=runs)
        for name in names
    }
    p_by_lag = {}
    for each in tested:
        steps = each.grid.steps
        unguarded = corrected(each.effect, each)
        p = np.where(each.comes_first, unguarded, 1)
        low, high = interval(each.effect, each.error)
        for column, name in enumerate(each.grid.names):
            lag = int(np.lexsort((-abs(each.effect[:, column]), p[:, column]))[0])
            at = lag, column
            p_by_lag[name] = p[:, column]
            found = replace(
                judged[name],
                effect=each.effect[at],
                ci_low=low[at],
                ci_high=high[at],
                p=p[at],
                lead_steps=float(np.median(steps[lag + 1 :] - steps[: -lag - 1])),
                reading="change",
                raw_effect=each.raw[at],
                is_echo=bool(not each.comes_first[at] and unguarded[at] <= ALPHA),
            )
            if len(steps) >= needed:
                at_most = np.maximum(high, -low)[:, column].clip(each.further[column])
                is_ruled_out = (
                    (at_most < USEFUL_EFFECT * each.ceiling).all()
                    and _was_still(traces[name], each.grid, foot, max_lag)
                    and not _moved_first(traces[name], each.grid, outcome.time, max_lag)
                )
                found = with_verdict(
                    replace(found, enough_checkpoints=None),
                    covariates_of(name, metrics, traces),
                    partial(survives, name, each),
                    bool(is_ruled_out),
                    ALPHA + ROUNDING,
                )
            judged[name] = found
    return OneRun(list(judged.values()), p_by_lag)
