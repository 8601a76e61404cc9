"""What `watch` measured on checkpoints that have since been deleted, while it is one training."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probekit.curves.reading import read_curves
from probekit.errors import ProbekitError
from probekit.files import write_atomically
from probekit.pipeline import MeasuredRun
from probekit.stages.sketches import are_unrelated, read_sketch
from probekit.stats.schema import MODEL_PROBE, PLAIN_PROBE, rates_among
from probekit.stats.table import names_in
from probekit.store import Entry, digest

KEYS = ["step", "probe", "seed", "metric"]
TYPES: dict[str, Any] = {
    "step": "int64",
    "probe": object,
    "seed": "Int64",
    "metric": object,
    "value": "float64",
}
# Another device rounds another way.
TOLERANCE = 1e-3


def _read(file: Path) -> dict[str, Any]:
    """Empty if it is damaged: the history then starts from the checkpoints that are left."""
    with suppress(FileNotFoundError, ValueError, TypeError, ProbekitError):
        if not file.exists():
            # Release 0.3.0 kept only the table.
            return {"rows": read_curves(file.with_suffix(".csv")).table[list(TYPES)]}
        content = dict(json.loads(file.read_bytes()))
        if content.pop("sha256", None) == digest(content):
            return content
    return {}


def _agreement(earlier: pd.DataFrame, now: pd.DataFrame) -> dict[int, bool]:
    """By each step that both have: whether all that depends on that step alone is the same."""
    both = earlier.merge(now, on=KEYS)
    is_own = both["probe"].isin([MODEL_PROBE, PLAIN_PROBE])
    rates = [name.metric for name in rates_among(names_in(both))]
    both = both[is_own & ~both["metric"].isin(rates)]
    same = both.assign(same=np.isclose(both["value_x"], both["value_y"], TOLERANCE))
    return dict(same.groupby("step")["same"].all())


def _continues(last: Entry | None, following: Entry) -> bool:
    """Unless their weights show otherwise."""
    if last is None or not (last.done and following.done):
        return True
    return not are_unrelated(read_sketch(last.path), read_sketch(following.path))


def with_history(measured: MeasuredRun, file: Path, setup: str) -> tuple[pd.DataFrame, list[str]]:
    """The run's table with its earlier rows, and notes. `setup` is a hash of how it is measured."""
    kept, notes = _read(file), []
    weights = {str(step): mark for step, mark in measured.record["weights_sha256"].items()}
    before: dict[str, str] = kept.get("weights", {})
    replaced = [int(step) for step, mark in weights.items() if before.get(step, mark) != mark]
    # A new training has replaced an early checkpoint, and has yet to reach the later ones.
    behind = set(kept.get("left_behind", ()))
    behind |= {mark for step, mark in before.items() if replaced and int(step) > min(replaced)}
    behind &= set(weights.values())
    if old := [int(step) for step, mark in weights.items() if mark in behind]:
        notes.append(f"Left out, as from an earlier training: step {', '.join(map(str, old))}.")
    now = measured.metrics.table[list(TYPES)].astype(TYPES).dropna(subset="value")
    now = now[~now["step"].isin(old)]
    sketches = {step: each for step, each in measured.sketches.items() if step not in old}
    if not sketches:
        raise ProbekitError("the only checkpoints are those that an earlier training left behind")

    earlier = pd.DataFrame(kept.get("rows", []), columns=list(TYPES)).astype(TYPES)
    agrees = _agreement(earlier, now) | dict.fromkeys(replaced, False)
    fork = min((step for step in agrees if not agrees[step]), default=np.inf)
    end = max((step for step in agrees if step < fork), default=-1)
    last = max(map(int, before), default=earlier["step"].max())
    following = [step for step in sketches if step > last]
    sketch = Entry(file.parent / "sketches" / kept["sketch"]) if kept.get("sketch") else None
    if kept.get("setup", setup) != setup:
        end = -1
    elif fork == np.inf and following and _continues(sketch, sketches[min(following)]):
        end = now["step"].max()
    if lost := set(earlier["step"][earlier["step"] > end]) - set(now["step"]):
        notes.append(
            f"The run, or how it is measured, has changed, so what was seen from step "
            f"{min(lost):,} on is forgotten."
        )
    parts = [part for part in (earlier[earlier["step"] <= end], now) if len(part)]
    table = pd.concat(parts, ignore_index=True).drop_duplicates(KEYS, keep="last")
    content = {
        "setup": setup,
        "weights": {step: mark for step, mark in weights.items() if mark not in behind},
        "left_behind": sorted(behind),
        "sketch": sketches[max(sketches)].key,
        "rows": table.astype(object).where(table.notna(), None).to_numpy().tolist(),
    }
    write_atomically(file, json.dumps(content | {"sha256": digest(content)}).encode())
    return table.assign(run=measured.name), notes
