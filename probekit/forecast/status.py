"""A run's current forecast, in a line."""

import numpy as np
import pandas as pd

from probekit.stats.table import Traces

from .forecaster import Forecaster


def latest_forecast(
    forecaster: Forecaster, traces: Traces, config: str
) -> "pd.Series[float] | None":
    """At the last step that all its curves have reached. None too early, or once it has emerged."""
    own = forecaster.own_names(traces)
    names = [forecaster.curves[place].name for place in (0, *forecaster.model.design.curves)]
    step = min((own[name].steps[-1] for name in names if name in own), default=0)
    if step < forecaster.calibration[0].step:
        return None
    table = forecaster.forecasts(traces, config, np.array([step], float))
    return table.iloc[0] if len(table) else None


def status_line(forecaster: Forecaster, traces: Traces, config: str) -> str:
    now = latest_forecast(forecaster, traces, config)
    steps, _, values = forecaster.own_names(traces)[forecaster.target]
    if now is None:
        if (forecaster.sign * values).max() >= forecaster.sign * forecaster.level:
            return f"Step {steps[-1]:,}: {forecaster.target} has passed {forecaster.level:.3g}."
        return f"Step {steps[-1]:,}: forecasts start at step {forecaster.calibration[0].step:,.0f}."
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
