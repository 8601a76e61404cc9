"""What an analysis gives back: tables, figures, and the files that hold them. Imports no torch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from probekit.report.publish import csv_bytes, json_bytes, publish
from probekit.report.summary import runs_table, signals_table, summary_of
from probekit.report.wording import plain_summary
from probekit.stats.findings import Findings
from probekit.stats.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    findings: Findings
    folder: Path | None

    @property
    def metrics(self) -> pd.DataFrame:
        return self.findings.evidence.table

    @property
    def aggregate(self) -> pd.DataFrame:
        return self.findings.evidence.aggregate

    @property
    def leadlag(self) -> pd.DataFrame:
        return self.findings.leadlag

    @property
    def landmarks(self) -> pd.DataFrame:
        return self.findings.landmarks

    @property
    def signals(self) -> pd.DataFrame:
        return signals_table(self.findings)

    @property
    def runs(self) -> pd.DataFrame:
        return runs_table(self.findings)

    @property
    def verdict(self) -> Verdict:
        return self.findings.verdict

    @property
    def summary(self) -> dict[str, Any]:
        return summary_of(self.findings)

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        return self._draw()

    def _draw(self) -> dict[str, "Figure"]:
        from probekit.report.figures import draw_figures

        return draw_figures(self.findings)

    def _files(self) -> dict[str, bytes]:
        from probekit.report.figures import figure_files

        names = ["metrics", "leadlag", "signals", "runs"]
        names += ["aggregate"] if self.metrics["seed"].notna().any() else []
        names += ["landmarks"] if len(self.landmarks) else []
        files = {f"{name}.csv": csv_bytes(getattr(self, name)) for name in names}
        return files | figure_files(self.figures) | {"summary.json": json_bytes(self.summary)}

    def write(self, record: dict[str, Any]) -> None:
        if self.folder is not None:
            publish(self.folder, self._files(), record)

    def __repr__(self) -> str:
        return plain_summary(self.findings, self.folder)
