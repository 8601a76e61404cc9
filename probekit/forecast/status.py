"""A run's current forecast, in a line."""

import numpy as np
import pandas as pd

from probekit.stats.changes import first_held, reached
from probekit.stats.table import Traces

from .forecaster import HOLD, Forecaster


def latest_forecast(
    forecaster: Forecaster, traces: Traces, config: str
) -> "pd.Series[float] | None":
    """At the last step that all its curves have reached, but for any that are no longer logged.

    None too early, or once the capability has passed the level.
    """
    own = forecaster.aligned(traces)
    if reached(forecaster.is_past(own[forecaster.target]), HOLD)[-1]:
        return None
    ends = {name: own[name].steps[-1] for name in forecaster.needs if name in own}
    stopped = forecaster.stopped(own, max(ends.values()))
    step = min(end for name, end in ends.items() if name not in stopped)
    if step < forecaster.first_step:
        return None
    table = forecaster.forecasts(traces, config, np.array([step], float))
    return table.iloc[0] if len(table) else None


def status_line(forecaster: Forecaster, traces: Traces, config: str) -> str:
    capability = forecaster.aligned(traces)[forecaster.target]
    steps, past = capability.steps, forecaster.is_past(capability)
    start, level = f"Step {steps[-1]:,}:", f"{forecaster.level:.3g}"
    if (event := first_held(past, HOLD)) is not None:
        when = f"between steps {steps[event - 1]:,} and" if event else "by step"
        line = (
            f"{start} {forecaster.target} has passed {level}. It emerged {when} {steps[event]:,}."
        )
        return line + " It has since fallen back." * (not past[-HOLD:].any())
    if past[-1]:
        return (
            f"{start} {forecaster.target} is at {capability.mean[-1]:.3g}, beyond {level}. "
            f"That is an event if it stays there for {HOLD} evaluations in a row."
        )
    if (now := latest_forecast(forecaster, traces, config)) is None:
        first = forecaster.first_step
        if steps[-1] >= first:
            return f"{start} waiting for the forecaster's other curves to reach this step."
        return f"{start} forecasts start at step {first:,.0f}."
    line = (
        f"Step {now['step']:,}: {now['chance']:.0%} chance that {forecaster.target} passes "
        f"{forecaster.level:.3g} by step {forecaster.budget:,.0f}. "
        f"Expected at {now['expected_step']:,.0f} "
        f"(90% interval {now['low']:,.0f} to {now['high']:,.0f})."
    )
    if now["alarm"]:
        line += " ALARM: it is coming."
    if now["unlike"]:
        line += f" Unlike the runs that it was fitted on: {now['unlike']}."
    return line
