"""A recipe's own forecast: fitted on each configuration's first runs, scored on the rest."""

from collections.abc import Collection
from dataclasses import replace

from probekit.errors import at
from probekit.stats.settings import Analysis, Forecast
from probekit.stats.table import MetricsTable

from .fitting import fit_table
from .forecaster import Forecaster
from .scoring import Scores, score_table

LEFT_OUT_OF_SUMMARY = ("format", "capability", "budget", "by_share", "by_config")


def fit_and_score(
    metrics: MetricsTable, analysis: Analysis, settings: Forecast
) -> tuple[Forecaster, Scores]:
    """The split follows the recipe's order alone, so it is fixed before any run exists."""
    by_config: dict[str, list[str]] = {}
    for run, config in metrics.configs.items():
        by_config.setdefault(config, []).append(run)
    test = {
        run
        for runs in by_config.values()
        for run in runs[len(runs) - round(len(runs) * settings.test_share) :]
    }

    def fitted_and_scored(
        held_out: Collection[str], usual: dict[str, float]
    ) -> tuple[Forecaster, Scores]:
        fit_on = [
            run
            for run, config in metrics.configs.items()
            if run not in test and config not in held_out
        ]
        score_on = [run for run in test if not held_out or metrics.configs[run] in held_out]
        signals = list(settings.signals) or None
        forecaster = fit_table(metrics.only(fit_on), analysis, signals)
        return forecaster, score_table(forecaster, metrics.only(score_on), usual)

    with at("forecast"):
        forecaster, scores = fitted_and_scored((), {})
    transfers = {}
    for name, configs in settings.hold_out.items():
        with at(f"forecast.hold_out.{name}"):
            summary = fitted_and_scored(configs, forecaster.usual_steps)[1].summary
        transfers[name] = {
            key: value for key, value in summary.items() if key not in LEFT_OUT_OF_SUMMARY
        }
    return forecaster, replace(scores, summary=scores.summary | {"held_out": transfers})
