"""What a recipe gives back: a `Result`, with the SAEs and graphs behind it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from probekit.errors import ProbekitError, suggestion
from probekit.forecast import Forecaster
from probekit.forecast.evaluation import EVALUATION_FILES, Evaluation
from probekit.graph.model import Graph
from probekit.measure.jobs import Job
from probekit.measure.probing import features_of, load_sae
from probekit.recipe import Recipe
from probekit.report.drawing import drawn_names
from probekit.report.page import Sources
from probekit.report.publish import check_folder, csv_bytes
from probekit.result import ALWAYS_WRITTEN, Result
from probekit.sae.model import Autoencoder


def check_folder_for(recipe: Recipe, out: Path) -> None:
    """By the files that the recipe may write, with * for what only its run can tell."""
    blocks = recipe.blocks
    names, figures = [*ALWAYS_WRITTEN, "saes.csv"], ["effects", "plain_timelines", "plain_leadlag"]
    for name, probe in blocks.probes.items():
        figures += [f"{name}*_{kind}" for kind in ("timelines", "leadlag")]
        names += ["aggregate.csv", f"graphs/{name}*.story.json"]
        names += [f"graphs/{name}*.graphml"] * probe.graphml
    names += ["landmarks.csv"] * (blocks.study is not None)
    names += [*EVALUATION_FILES, "forecaster.json"] * (blocks.forecast is not None)
    curves = [member.model.curve for member in recipe.members if member.model.curve]
    if any(Path(curve).expanduser().resolve() == out.resolve() for curve in curves):
        raise ProbekitError(
            f"{recipe.source}: model.curve is the output folder, whose results would then be read "
            "as the log; name the log's file, or choose another --out"
        )
    check_folder(out, "recipe", names + drawn_names(figures), curves)


@dataclass(frozen=True, repr=False, eq=False)
class RunResult(Result):
    folder: Path
    _jobs: dict[str, dict[str, list[Job]]]
    """By run and probe."""
    _device: torch.device
    _stories: dict[str, dict[str, Any]]
    _with_examples: bool
    forecaster: Forecaster | None = None
    forecast: Evaluation | None = None
    """Both, if the recipe has a `forecast` block."""

    def _job(self, probe: str, step: int | None, seed: int | None, run: str | None) -> Job:
        if run is not None and run not in self._jobs:
            raise ProbekitError(f'no run "{run}"; {suggestion(run, self._jobs)}')
        probes = self._jobs[run] if run else next(iter(self._jobs.values()))
        if probe not in probes:
            raise ProbekitError(f'no probe "{probe}"; {suggestion(probe, probes)}')
        jobs = probes[probe]
        wanted = jobs[-1].step if step is None else step, jobs[0].seed if seed is None else seed
        for job in jobs:
            if (job.step, job.seed) == wanted and not job.is_gaussian:
                return job
        raise ProbekitError(f"probe {probe} has no step {wanted[0]} with seed {wanted[1]}")

    def sae(
        self, probe: str, step: int | None = None, seed: int | None = None, run: str | None = None
    ) -> Autoencoder:
        """By default, at the last checkpoint, for the first seed, in the first run."""
        return load_sae(self._job(probe, step, seed, run), torch.device("cpu"))

    def graph(
        self, probe: str, step: int | None = None, seed: int | None = None, run: str | None = None
    ) -> Graph:
        """By default, at the last checkpoint, for the first seed, in the first run."""
        return features_of(self._job(probe, step, seed, run), self._device).graph

    @property
    def _sources(self) -> Sources:
        own = Sources({}, self.findings, self._stories, with_examples=self._with_examples)
        if self.forecast is None:
            return own
        return own._replace(scores=self.forecast.summary, scored=self.forecast.scored)

    def _tables(self) -> dict[str, bytes]:
        files = super()._tables()
        for probe, story in self._stories.items():
            told = story if self._with_examples else story | {"texts": {}}
            files[f"graphs/{probe}.story.json"] = json.dumps(told, separators=(",", ":")).encode()
        rows = [
            (run, name, job.step, job.seed, job.sae.path.relative_to(self.folder).as_posix())
            for run, probes in self._jobs.items()
            for name, jobs in probes.items()
            for job in jobs
            if not job.is_gaussian
        ]
        files["saes.csv"] = csv_bytes(
            pd.DataFrame(rows, columns=["run", "probe", "step", "seed", "folder"])
        )
        for name, jobs in next(iter(self._jobs.values())).items():
            if jobs[0].probe.graphml:
                files[f"graphs/{name}.graphml"] = self.graph(name).graphml()
        if self.forecaster and self.forecast:
            files |= self.forecast._tables() | {"forecaster.json": self.forecaster.file_bytes()}
        return files

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.forecast is None else f"\n\n{self.forecast}")
