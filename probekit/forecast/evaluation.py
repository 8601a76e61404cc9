"""What scoring a forecaster gives back: its numbers, in tables, figures and words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from probekit.report.drawing import drawn_names
from probekit.report.forecast_wording import forecast_lines
from probekit.report.page import PAGE_FILE, Sources
from probekit.report.publish import csv_bytes, json_bytes
from probekit.report.shown import Shown

from .scoring import Scores

EVALUATION_FILES = ("scored.csv", "forecasts.csv", "forecast.json", *drawn_names(["forecasts"]))


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Shown):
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

    @property
    def _sources(self) -> Sources:
        return Sources({}, scores=self.summary, scored=self.scored)

    def _tables(self) -> dict[str, bytes]:
        tables = {"scored.csv": csv_bytes(self.scored), "forecasts.csv": csv_bytes(self.forecasts)}
        return tables | {"forecast.json": json_bytes(self.summary)}

    def __repr__(self) -> str:
        lines = forecast_lines(self.summary)
        if self.folder is not None:
            lines += [f"  {self.folder / name}" for name in (PAGE_FILE, "forecast.json")]
        return "\n".join(lines)
