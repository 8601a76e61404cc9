"""`probekit.analyze`: the statistics alone, on numbers that the user already has. No torch."""

from pathlib import Path
from typing import Any

from probekit.config.settings import validated
from probekit.curves.columns import run_in_name
from probekit.curves.formats.results import TABLE
from probekit.curves.log import ReadNotes
from probekit.curves.reading import Source, read_curves
from probekit.errors import ProbekitError, at, suggestion
from probekit.files import PathLike
from probekit.outputs import check_folder, check_not_read, csv_bytes
from probekit.report.record import analysis_record
from probekit.results import ALWAYS_WRITTEN, Result
from probekit.stats.findings import compute_findings
from probekit.stats.schema import match_name
from probekit.stats.settings import Analysis


def analyze(
    table: Source,
    target: str,
    *,
    step: str | None = None,
    run: str | None = None,
    level: float | None = None,
    hold: int | None = None,
    out: PathLike | None = None,
    **settings: Any,
) -> Result:
    """Finds the event in `target`, and tests whether any other curve leads it.

    `table` is a DataFrame, or the path of a log or of a folder of them. `step` names a table's step
    column, `run` keeps one run, and `level` and `hold` go to the event rules. Other keywords are
    those of a recipe's `analysis` block, such as `rule="jump"`. It writes only if `out` is given.
    """
    given: dict[str, Any] = settings | {"capability": target}
    for rule, key, value in (
        ("threshold", "level", level),
        ("threshold", "hold", hold),
        ("jump", "hold", hold),
    ):
        if value is not None:
            given[rule] = dict(given.get(rule, {})) | {key: value}
    chosen = validated(Analysis, given, "analyze")
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:
        check_folder(folder, "analysis", ALWAYS_WRITTEN, [table])
    metrics = read_curves(table, step, notes := ReadNotes())
    # A column such as `acc_seed2` is one run's `acc`.
    if run is None and (column := run_in_name(target)) and column[0] in metrics.runs:
        run, target = column
        chosen = chosen.model_copy(update={"capability": target})
    if run is not None:
        if run not in metrics.runs:
            raise ProbekitError(f'no run "{run}"; {suggestion(run, metrics.runs)}')
        metrics = metrics.only([run])
    with at("target"):
        if why := metrics.untested.get(target):
            raise ProbekitError(f'"{target}" can\'t be a capability: {why}')
        match_name(target, metrics.names)
    result = Result(compute_findings(metrics, chosen), folder)
    if folder is not None:
        # Where the logs are gone, the folder's own table is the input, and must stay as it is.
        own = folder / TABLE
        if notes.own_tables and own.exists() and own.read_bytes() != csv_bytes(result.metrics):
            check_not_read([own], notes.own_tables)
        result.write(analysis_record(chosen, metrics.table))
    return result
