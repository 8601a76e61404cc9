"""What the commands give back: tables, figures, and the files that hold them. Imports no torch.

`analyze` gives a `Result`, `run` a `RunResult`, and `forecast evaluate` an `Evaluation`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from probekit.errors import ProbekitError
from probekit.execution.freshness import receipt_in
from probekit.outputs import check_folder, csv_bytes, hashes_of, json_bytes, write_results
from probekit.report.figures import Figure, figure_files, figure_paths, png_bytes
from probekit.report.page import PAGE_FILE, notebook_html, page_bytes
from probekit.report.panels import ReportData, all_panels, figures_of
from probekit.report.panels.forecasts import forecast_lines
from probekit.report.summary import runs_table, signals_table, summary_of
from probekit.report.wording import plain_summary
from probekit.stats.findings import Findings
from probekit.stats.verdict import Verdict
from probekit.store import digest

if TYPE_CHECKING:
    from probekit.config.recipe import Recipe
    from probekit.forecast import Forecaster
    from probekit.forecast.scoring import Scores
    from probekit.graph.model import Graph
    from probekit.sae.model import Autoencoder
    from probekit.stages.graphs import SaeIndex

TABLES = ("metrics", "leadlag", "signals", "runs")
ALWAYS_WRITTEN = (*(f"{name}.csv" for name in TABLES), "summary.json", PAGE_FILE)
EVALUATION_FILES = (
    "scored.csv",
    "forecasts.csv",
    "forecast.json",
    PAGE_FILE,
    *figure_paths(["forecasts"]),
)
TIMELINE_SUFFIX = ".story.json"


def drawn_files(
    report: ReportData, figures: Mapping[str, Figure], record: Mapping[str, Any]
) -> dict[str, bytes]:
    return figure_files(figures) | {PAGE_FILE: page_bytes(report, record)}


class BaseResult(ABC):
    """What every result can do: draw itself, write itself, and show itself in a notebook."""

    folder: Path | None

    @property
    @abstractmethod
    def _report(self) -> ReportData: ...

    @abstractmethod
    def _tables(self) -> dict[str, bytes]:
        """All its files that aren't drawn."""

    @cached_property
    def figures(self) -> dict[str, Figure]:
        return figures_of(self._report)

    def write(self, record: Mapping[str, Any], stamp: str | None = None) -> None:
        """`stamp` is that of all its inputs. What is already there isn't drawn again."""
        if self.folder is None:
            return
        tables = self._tables()
        content, receipt = digest(json.dumps(record), hashes_of(tables)), receipt_in(self.folder)
        if receipt is None or receipt.content != content:
            drawn = drawn_files(self._report, self.figures, record)
            receipt = write_results(self.folder, tables | drawn, dict(record))
        receipt._replace(content=content, stamp=stamp, summary=repr(self)).leave(self.folder)

    def _repr_html_(self) -> str:
        first = next(iter(self.figures.values()), None)
        return notebook_html(self._report, png_bytes(first) if first else None)


@dataclass(frozen=True, repr=False, eq=False)
class Result(BaseResult):
    findings: Findings
    folder: Path | None

    @property
    def metrics(self) -> pd.DataFrame:
        return self.findings.metrics.table

    @property
    def aggregate(self) -> pd.DataFrame:
        return self.findings.metrics.aggregate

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
    def _report(self) -> ReportData:
        return ReportData(self.findings)

    def _tables(self) -> dict[str, bytes]:
        names = list(TABLES)
        names += ["aggregate"] if self.metrics["seed"].notna().any() else []
        names += ["landmarks"] if len(self.landmarks) else []
        files = {f"{name}.csv": csv_bytes(getattr(self, name)) for name in names}
        return files | {"summary.json": json_bytes(self.summary)}

    def __repr__(self) -> str:
        return plain_summary(self.findings, self.folder)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(BaseResult):
    scores: "Scores"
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
    def _report(self) -> ReportData:
        return ReportData(scores=self.summary, scored=self.scored)

    def _tables(self) -> dict[str, bytes]:
        tables = {"scored.csv": csv_bytes(self.scored), "forecasts.csv": csv_bytes(self.forecasts)}
        return tables | {"forecast.json": json_bytes(self.summary)}

    def __repr__(self) -> str:
        lines = forecast_lines(self.summary)
        if self.folder is not None:
            lines += [f"  {self.folder / name}" for name in (PAGE_FILE, "forecast.json")]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False, eq=False)
class RunResult(Result):
    folder: Path
    _saes: "SaeIndex"
    _graph_timelines: dict[str, dict[str, Any]]
    _with_examples: bool
    forecaster: "Forecaster | None" = None
    forecast: Evaluation | None = None
    """Both, if the recipe has a `forecast` block."""

    def sae(
        self, probe: str, step: int | None = None, seed: int | None = None, run: str | None = None
    ) -> "Autoencoder":
        """By default, at the last checkpoint, for the first seed, in the first run."""
        return self._saes.sae(probe, step, seed, run)

    def graph(
        self, probe: str, step: int | None = None, seed: int | None = None, run: str | None = None
    ) -> "Graph":
        """By default, at the last checkpoint, for the first seed, in the first run."""
        return self._saes.graph(probe, step, seed, run)

    @property
    def _report(self) -> ReportData:
        report = self.forecast._report if self.forecast else ReportData()
        report = report._replace(findings=self.findings, graph_timelines=self._graph_timelines)
        return report if self._with_examples else report.without_examples()

    def _tables(self) -> dict[str, bytes]:
        files = super()._tables()
        for probe, timeline in self._report.graph_timelines.items():
            compact = json.dumps(timeline, separators=(",", ":"))
            files[f"graphs/{probe}{TIMELINE_SUFFIX}"] = compact.encode()
        files["saes.csv"] = csv_bytes(self._saes.table(self.folder))
        for probe in self._saes.exported:
            files[f"graphs/{probe}.graphml"] = self.graph(probe).graphml()
        if self.forecaster and self.forecast:
            files |= self.forecast._tables() | {"forecaster.json": self.forecaster.file_bytes()}
        return files

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.forecast is None else f"\n\n{self.forecast}")


def check_folder_for(recipe: "Recipe", out: Path) -> None:
    """By the files that the recipe may write, with * for what only its run can tell."""
    all_panels()  # One that is broken should say so before the long work.
    settings = recipe.settings
    names, figures = [*ALWAYS_WRITTEN, "saes.csv"], ["effects", "plain_timelines", "plain_leadlag"]
    for name, probe in settings.probes.items():
        figures += [f"{name}*_{kind}" for kind in ("timelines", "leadlag")]
        names += ["aggregate.csv", f"graphs/{name}*{TIMELINE_SUFFIX}"]
        names += [f"graphs/{name}*.graphml"] * probe.graphml
    names += ["landmarks.csv"] * (settings.study is not None)
    names += [*EVALUATION_FILES, "forecaster.json"] * (settings.forecast is not None)
    curves = [spec.model.curve for spec in recipe.runs if spec.model.curve]
    if any(Path(curve).expanduser().resolve() == out.resolve() for curve in curves):
        raise ProbekitError(
            f"{recipe.source}: model.curve is the output folder, whose results would then be read "
            "as the log; name the log's file, or choose another --out"
        )
    check_folder(out, "recipe", names + figure_paths(figures), curves)
