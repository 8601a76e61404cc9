"""What a run gives back: tables, figures, SAEs and graphs, and the files that hold them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from probekit.errors import ProbekitError, suggestion
from probekit.graph.model import Graph
from probekit.plan import Job
from probekit.report.figures import draw_figures, figure_files
from probekit.report.graph_figure import draw_graph
from probekit.report.publish import csv_bytes, json_bytes, publish
from probekit.report.summary import plain_summary, summary_of
from probekit.sae.model import SAE
from probekit.stages import graph_of
from probekit.stats.findings import Findings, Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    folder: Path
    metrics: pd.DataFrame
    """As `metrics.csv`."""
    findings: Findings
    _jobs: dict[str, list[Job]]
    _device: torch.device

    @property
    def aggregate(self) -> pd.DataFrame:
        return self.findings.aggregate

    @property
    def leadlag(self) -> pd.DataFrame:
        return self.findings.leadlag

    @property
    def verdict(self) -> Verdict:
        return self.findings.verdict

    @property
    def summary(self) -> dict[str, Any]:
        return summary_of(self.findings)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """A probe with one checkpoint has no timeline, so its graph is drawn instead."""
        figures = draw_figures(self.findings)
        for name, jobs in self._jobs.items():
            if jobs[0].step == jobs[-1].step:
                figures[f"{name}_graph"] = draw_graph(self.graph(name), name, self.aggregate)
        return figures

    def _job(self, probe: str, step: int | None, seed: int | None) -> Job:
        if probe not in self._jobs:
            raise ProbekitError(f'no probe "{probe}"; {suggestion(probe, self._jobs)}')
        jobs = self._jobs[probe]
        wanted = jobs[-1].step if step is None else step, jobs[0].seed if seed is None else seed
        for job in jobs:
            if (job.step, job.seed) == wanted and not job.is_gaussian:
                return job
        raise ProbekitError(f"probe {probe} has no step {wanted[0]} with seed {wanted[1]}")

    def sae(self, probe: str, step: int | None = None, seed: int | None = None) -> SAE:
        """By default, at the last checkpoint and for the first seed."""
        return SAE.load(self._job(probe, step, seed).sae.path)

    def graph(self, probe: str, step: int | None = None, seed: int | None = None) -> Graph:
        """By default, at the last checkpoint and for the first seed."""
        return graph_of(self._job(probe, step, seed), self._device)

    def _sae_folders(self) -> pd.DataFrame:
        rows = [
            (name, job.step, job.seed, job.sae.path.relative_to(self.folder).as_posix())
            for name, jobs in self._jobs.items()
            for job in jobs
            if not job.is_gaussian
        ]
        return pd.DataFrame(rows, columns=["probe", "step", "seed", "folder"])

    def write(self, record: dict[str, Any]) -> None:
        tables = {
            "metrics.csv": self.metrics,
            "aggregate.csv": self.aggregate,
            "leadlag.csv": self.leadlag,
            "saes.csv": self._sae_folders(),
        }
        files = {name: csv_bytes(table) for name, table in tables.items()}
        files |= figure_files(self.figures)
        for name, jobs in self._jobs.items():
            if jobs[0].probe.graphml:
                files[f"graphs/{name}.graphml"] = self.graph(name).graphml()
        files["summary.json"] = json_bytes(self.summary)
        publish(self.folder, files, record)

    def __repr__(self) -> str:
        return plain_summary(self.findings, self.folder)
