"""Scores a forecaster on other runs, at steps that were fixed before their outcomes were known."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from probekit.errors import ProbekitError, at
from probekit.stats.outcomes import Outcome, curves_of, events_of, outcomes_of
from probekit.stats.settings import HEADLINE_SHARE, SCORED_SHARES, Analysis, Threshold
from probekit.stats.table import MetricsTable, Traces

from .forecaster import BASELINES, Forecaster, is_control, stacked

FORMAT = 1
USUAL = "usual_step"
"""The plainest baseline: the configuration's median event, among runs that had one."""


@dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]
    """As `forecast.json`."""
    scored: pd.DataFrame
    """A row for each waiting run at each share of its configuration's usual delay."""
    forecasts: pd.DataFrame
    """A row for each run at each forecast step."""


def _share(flags: Any) -> float | None:
    return float(np.mean(flags)) if len(flags) else None


def _rate_at_most(flags: list[bool]) -> float | None:
    """Clopper and Pearson's one-sided 95% bound."""
    if all(flags):
        return None
    return float(betaincinv(sum(flags) + 1, len(flags) - sum(flags), 0.95))


def _outcomes(
    forecaster: Forecaster, runs: dict[str, Traces], configs: dict[str, str]
) -> list[Outcome]:
    """By the forecaster's own level and budget."""
    curves = curves_of(
        {run: traces[forecaster.target] for run, traces in runs.items()}, forecaster.kind
    )
    events = events_of(curves, Analysis(threshold=Threshold(level=forecaster.level, hold=1)))
    found = outcomes_of(curves, {run: by["threshold"] for run, by in events.items()}, configs)
    return [
        o._replace(time=forecaster.budget, emerged=False) if o.time > forecaster.budget else o
        for o in found
    ]


def _scored(
    forecaster: Forecaster, comparisons: list[str], traces: Traces, outcome: Outcome, usual: float
) -> pd.DataFrame:
    shares = np.array(
        [share for share in SCORED_SHARES if outcome.start <= share * usual < outcome.time]
    )
    steps = np.floor(shares * usual)
    table = forecaster.forecasts(traces, outcome.config, steps)
    table["share"] = shares[np.searchsorted(steps, table["step"])]
    waiting = table["step"].to_numpy(float)
    table = table.assign(**forecaster.compared(comparisons, traces, outcome.config, waiting))
    usual_step = forecaster.usual_steps.get(outcome.config, forecaster.usual_step)
    table[USUAL] = np.maximum(usual_step, table["step"] + forecaster.spacing / 2)
    return table.assign(
        run=outcome.run, config=outcome.config, true_step=outcome.time, emerged=outcome.emerged
    )


def _errors(rows: pd.DataFrame, column: str, budget: float) -> "pd.Series[float]":
    """As a share of the true step. For a censored run, how far short of its end it falls."""
    missed = rows[column].clip(upper=budget) / rows["true_step"] - 1
    return missed.where(rows["emerged"], missed.clip(upper=0)).abs()


def _accuracy(rows: pd.DataFrame, comparisons: list[str], budget: float) -> dict[str, Any]:
    def medians(own: pd.DataFrame) -> dict[str, float | None]:
        columns = ["expected_step", USUAL, *comparisons]
        return {c: float(_errors(own, c, budget).median()) if len(own) else None for c in columns}

    found: dict[str, Any] = {"runs": len(rows), "events": int(rows["emerged"].sum())}
    for suffix, own in ("", rows), ("_emerged", rows[rows["emerged"]]):
        errors = medians(own)
        found[f"median_error{suffix}"] = errors.pop("expected_step")
        found[f"baseline_error{suffix}"] = (
            min(errors[name] or 0 for name in (USUAL, *BASELINES)) if len(own) else None
        )
        found[f"comparisons{suffix}"] = errors
    covered = (rows["high"] >= rows["true_step"]) & (
        ~rows["emerged"] | (rows["low"] <= rows["true_step"])
    )
    return found | {
        "coverage": _share(covered),
        "coverage_emerged": _share(covered[rows["emerged"]]),
        "interval_ratio": float((rows["high"] / rows["low"]).median()) if len(rows) else None,
        "brier_score": _share((rows["chance"] - rows["emerged"]) ** 2),
        "unlike_share": _share(rows["unlike"] != ""),
    }


def _alarms(forecasts: pd.DataFrame, outcomes: list[Outcome], budget: float) -> dict[str, Any]:
    first = forecasts[forecasts["alarm"]].groupby("run")["step"].min().to_dict()
    emerging = {outcome.config for outcome in outcomes if outcome.emerged}
    controls = [o for o in outcomes if is_control(o, budget)]
    false = [first.get(o.run, np.inf) <= budget for o in controls]
    hard = [alarm for alarm, o in zip(false, controls, strict=True) if o.config in emerging]
    leads = np.array([o.time - first.get(o.run, np.inf) for o in outcomes if o.emerged])
    return {
        "false_alarm_rate": _share(false),
        "false_alarm_rate_at_most": _rate_at_most(false),
        "hard_false_alarm_rate": _share(hard),
        "controls": len(controls),
        "hard_controls": len(hard),
        "detection_rate": _share(leads > 0),
        "median_warning_steps": float(np.median(leads[leads > 0])) if (leads > 0).any() else None,
    }


def score_table(
    forecaster: Forecaster, metrics: MetricsTable, usual_steps: Mapping[str, float] | None = None
) -> Scores:
    """`usual_steps` times the forecasts in configurations that the forecaster doesn't know."""
    runs, fitted_on = {}, 0
    for run, traces in metrics.runs.items():
        with at(f'run "{run}"'):
            own = forecaster.aligned(traces)
        if forecaster.was_fitted_on(own):
            fitted_on += 1
        elif forecaster.target in own:
            runs[run] = own
    if not runs:
        raise ProbekitError("the forecaster was fitted on all of these runs; score it on others")
    comparisons = forecaster.comparisons_on({name for traces in runs.values() for name in traces})
    # The runs are aligned, so their accuracies are shares by now.
    forecaster = forecaster.model_copy(update={"unit": 1})
    accuracy = partial(_accuracy, comparisons=comparisons, budget=forecaster.budget)
    outcomes = _outcomes(forecaster, runs, dict(metrics.configs))
    # A configuration that never emerged has no usual delay, and serves only as a control.
    usual = (
        dict(usual_steps or {}) | dict.fromkeys(forecaster.configs, np.inf) | forecaster.usual_steps
    )
    # A run that was cut short with no event would agree with any later forecast.
    followed = [o for o in outcomes if o.emerged or is_control(o, forecaster.budget)]
    if not followed:
        raise ProbekitError(
            f"no run has an event, or goes on to step {forecaster.budget:,.0f} without one"
        )
    parts = [
        _scored(forecaster, comparisons, runs[o.run], o, usual.get(o.config, forecaster.usual_step))
        for o in followed
    ]
    scored = pd.concat(parts, ignore_index=True)
    forecasts = stacked({o.run: forecaster.forecasts(runs[o.run], o.config) for o in outcomes})
    headline = scored[scored["share"] == HEADLINE_SHARE]
    summary = {
        "format": FORMAT,
        "capability": str(forecaster.target),
        "budget": forecaster.budget,
        "rests_on": list(forecaster.rests_on),
        **accuracy(headline),
        **_alarms(forecasts, outcomes, forecaster.budget),
        "all_runs": len(outcomes),
        "left_out_as_fitted_on": fitted_on,
        "left_out_as_cut_short": len(outcomes) - len(followed),
        "by_share": [{"share": s} | accuracy(scored[scored["share"] == s]) for s in SCORED_SHARES],
        "by_config": {str(c): accuracy(own) for c, own in headline.groupby("config", sort=False)},
    }
    front = ["run", "config", "share", "step", "true_step", "emerged"]
    return Scores(summary, scored[front + [c for c in scored.columns if c not in front]], forecasts)
