"""`forecast fit` and `forecast evaluate`, on anything that `analyze` reads."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from probekit.config.settings import validated
from probekit.curves.reading import Source, read_curves
from probekit.errors import at
from probekit.files import PathLike
from probekit.outputs import RECORD_FILE, check_folder
from probekit.report.record import evaluation_record
from probekit.results import EVALUATION_FILES, Evaluation
from probekit.stats.schema import CapabilityKind, match_name
from probekit.stats.settings import Analysis

from .fitting import fit_table
from .forecaster import Forecaster, as_forecaster, check_replaceable
from .scoring import score_table


def _recorded_level(study: Source, target: str) -> float | None:
    """An output folder's events were found with its recipe's level."""
    if isinstance(study, str | os.PathLike):
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads((Path(study).expanduser() / RECORD_FILE).read_bytes())
            analysis = record.get("recipe", record)["analysis"]
            level: float | None = analysis["threshold"]["level"]
            return level if analysis["capability"] == target else None
    return None


def fit(
    study: Source,
    target: str,
    *,
    out: PathLike | None = None,
    signals: Sequence[str] = (),
    level: float | None = None,
    kind: CapabilityKind | None = None,
    step: str | None = None,
) -> Forecaster:
    """Fits on all runs of `study`. `signals` has names or `*` patterns; by default, all."""
    level = _recorded_level(study, target) if level is None else level
    settings = validated(
        Analysis, {"capability": target, "kind": kind, "threshold": {"level": level}}, "fit"
    )
    if out is not None:
        check_replaceable(Path(out).expanduser())
    metrics = read_curves(study, step)
    with at("target"):
        match_name(target, metrics.names)
    forecaster = fit_table(
        metrics, settings, [signals] if isinstance(signals, str) else list(signals)
    )
    if out is not None:
        forecaster.save(out)
    return forecaster


def evaluate(
    forecaster: Forecaster | PathLike,
    study: Source,
    *,
    out: PathLike | None = None,
    step: str | None = None,
) -> Evaluation:
    """Scores it on the runs of `study` that it was not fitted on. Writes only if `out` is given."""
    forecaster = as_forecaster(forecaster)
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        check_folder(folder, "forecaster_sha256", EVALUATION_FILES, [study])
    evaluation = Evaluation(score_table(forecaster, read_curves(study, step)), folder)
    evaluation.write(evaluation_record(forecaster.file_bytes()))
    return evaluation
