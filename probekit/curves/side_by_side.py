"""Tables with a column for each run: W&B's export of a chart, or names like `acc_seed0`."""

import re

from probekit.stats.kinds import ACCURACY_WORDS, is_named_loss
from probekit.stats.schema import words_of

from .columns import COUNTER_RANK, WANDB_BAND, step_rank, why_no_signal

RUN_IN_NAME = re.compile(
    r"[\W_]*(?<![a-z])((?:seed|run)[ _=-]?\d+)(?![a-z\d])[)\]]?", re.IGNORECASE
)


def run_in_name(column: str) -> tuple[str, str] | None:
    """The run and the metric, in a name such as `acc_seed0`."""
    found = RUN_IN_NAME.search(column)
    return (found[1], RUN_IN_NAME.sub("", column).strip("_-/ :.") or "value") if found else None


def run_columns(names: list[str]) -> dict[str, dict[str, str]]:
    """By run, each of its columns with its metric, where the runs stand side by side."""
    panels: dict[str, dict[str, str]] = {}
    if is_wandb_chart(names):
        for name in names:
            run, dash, metric = name.rpartition(" - ")
            if dash and not name.endswith(WANDB_BAND):
                panels.setdefault(run, {})[name] = metric
        return panels
    for name in names:
        if found := run_in_name(name):
            panels.setdefault(found[0], {})[name] = found[1]
    # Beside one run's own scores, such columns are repeats of a measurement.
    scores = (n for n in names if not RUN_IN_NAME.search(n))
    is_one_run = any(is_named_loss(n) or not ACCURACY_WORDS.isdisjoint(words_of(n)) for n in scores)
    return panels if len(panels) > 1 and not is_one_run else {}


def is_wandb_chart(names: list[str]) -> bool:
    """A chart's export has the x axis, and then a `run - metric` column for each line."""
    lines = [name for name in names if " - " in name]
    return any(name.endswith((*WANDB_BAND, " - _step")) for name in lines) or (
        len(lines) == len(names) - 1 > 0 and step_rank(names[0]) is not None
    )


def chart_axis(names: list[str]) -> str | None:
    """A chart's own x axis says more than W&B's counter does, unless it is a clock."""
    has_step = any((rank := step_rank(name)) is not None and rank < COUNTER_RANK for name in names)
    return None if has_step or why_no_signal(names[0]) == "a timing" else names[0]
