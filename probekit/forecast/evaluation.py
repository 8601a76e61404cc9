"""What scoring a forecaster gives back: its numbers, in tables, figures and words."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from probekit.record import evaluation_record
from probekit.report.forecast_wording import forecast_lines
from probekit.report.publish import csv_bytes, json_bytes, publish

from .scoring import Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    scores: Scores
    folder: Path | None

    @property
    def summary(self) -> dict[str, Any]:
        return self.scores.summary

    @property
    def scored(self) -> pd.DataFrame:
        return self.scores.scored

    @property
    def forecasts(self) -> pd.DataFrame:
        return self.scores.forecasts

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        from probekit.report.forecast_figure import forecast_figures

        return forecast_figures(self.summary, self.scored)

    def files(self) -> dict[str, bytes]:
        from probekit.report.figures import figure_files

        tables = {"scored.csv": csv_bytes(self.scored), "forecasts.csv": csv_bytes(self.forecasts)}
        return tables | {"forecast.json": json_bytes(self.summary)} | figure_files(self.figures)

    def write(self) -> None:
        if self.folder is not None:
            publish(self.folder, self.files(), evaluation_record())

    def __repr__(self) -> str:
        where = [] if self.folder is None else ["", f"Results: {self.folder / 'forecast.json'}"]
        return "\n".join([*forecast_lines(self.summary), *where])
