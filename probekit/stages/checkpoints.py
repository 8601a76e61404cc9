"""Lists a run's checkpoints. A model that we train is trained first."""

import json
from collections.abc import Sequence

from probekit.adapter import Checkpoint
from probekit.errors import ProbekitError, blaming
from probekit.execution.executor import Executor, PerProcess
from probekit.outputs import RECORD_FILE

from .resolve import ResolvedRun


def _train(runs: Sequence[PerProcess[ResolvedRun]], executor: Executor) -> None:
    for each in runs:
        each.on(executor).run.checkpoints(executor.progress)


def _check_loses_nothing(resolved: ResolvedRun, checkpoints: Sequence[Checkpoint]) -> None:
    """A run that could be listed only in part must not replace the results of the whole."""
    out = resolved.store.root.parent
    if resolved.run.is_whole or not (out / RECORD_FILE).is_file():
        return
    with blaming(f"can't read {out / RECORD_FILE}"):
        record = json.loads((out / RECORD_FILE).read_bytes())
        measured = record.get("runs", {}).get(resolved.name, record).get("weights_sha256", {})
    if lost := set(map(int, measured)) - {checkpoint.step for checkpoint in checkpoints}:
        raise ProbekitError(
            f"{out} holds results for steps of {resolved.name} that can't be listed now, such as "
            f"{min(lost):,}, and is left as it is; check the network, or choose another --out"
        )


def list_checkpoints(resolved: ResolvedRun, executor: Executor) -> Sequence[Checkpoint]:
    resolved.store.root.mkdir(parents=True, exist_ok=True)
    if resolved.run.pending():
        executor.run(_train, [resolved.per_process], "Training")
        # Training lists them too, and has said what there is to say.
        executor = executor.quietly()
    checkpoints = resolved.run.checkpoints(executor.progress)
    _check_loses_nothing(resolved, checkpoints)
    return checkpoints
