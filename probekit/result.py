"""What an analysis gives back: tables, figures, and the files that hold them. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from probekit.report.page import PAGE_FILE, Sources
from probekit.report.publish import csv_bytes, json_bytes
from probekit.report.shown import Shown
from probekit.report.summary import runs_table, signals_table, summary_of
from probekit.report.wording import plain_summary
from probekit.stats.findings import Findings
from probekit.stats.verdict import Verdict

TABLES = ("metrics", "leadlag", "signals", "runs")
ALWAYS_WRITTEN = (*(f"{name}.csv" for name in TABLES), "summary.json", PAGE_FILE)


@dataclass(frozen=True, repr=False, eq=False)
class Result(Shown):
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

    @property
    def _sources(self) -> Sources:
        return Sources({}, self.findings)

    def _tables(self) -> dict[str, bytes]:
        names = list(TABLES)
        names += ["aggregate"] if self.metrics["seed"].notna().any() else []
        names += ["landmarks"] if len(self.landmarks) else []
        files = {f"{name}.csv": csv_bytes(getattr(self, name)) for name in names}
        return files | {"summary.json": json_bytes(self.summary)}

    def __repr__(self) -> str:
        return plain_summary(self.findings, self.folder)
