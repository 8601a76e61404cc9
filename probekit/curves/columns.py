"""What a table's columns are, from their names: steps, labels, counters, or runs side by side."""

import re
from collections.abc import Iterable

from probekit.stats.kinds import ACCURACY_WORDS, SPLIT_WORDS, is_named_loss
from probekit.stats.schema import words_of

# In order of trust. W&B's `Step` and `_step` count its own calls, so a trainer's step comes first.
STEP_NAMES = (
    ("global step", "training step", "train step", "trainer step", "optimizer step"),
    ("step", "steps", "training steps", "train steps", "num steps", "step number"),
    ("iteration", "iterations", "iter", "iter num", "update", "updates", "num updates"),
    ("checkpoint", "ckpt", "revision"),
    ("_step",),
    ("epoch", "epochs"),
)
COUNTER_RANK = STEP_NAMES.index(("_step",))
LABELS = {
    "run": ("run", "run id", "run name"),
    "config": ("config", "configuration"),
    "split": ("split", "phase", "mode", "subset"),
    "probe": ("probe",),
    "seed": ("seed",),
    "metric": ("metric", "tag", "key", "variable", "signal"),
}
WANDB_BAND = ("__MIN", "__MAX")
SPLIT = re.compile(rf"(?<![a-z\d])({'|'.join(SPLIT_WORDS)})(?![a-z\d])", re.IGNORECASE)
EPOCH_RANK = len(STEP_NAMES) - 1
COUNTERS = {
    *("epoch", "epochs", "step", "steps", "global step", "index", "unnamed 0", "hp metric"),
    *("total flos", "num input tokens seen", "progress", "percent done", "fraction done"),
}
SIZES = ("sample len", "sample count", "num samples", "n samples")
TIMING = re.compile(
    r"\b(runtime|timestamp|wall ?time|wall clock|throughput|elapsed|mfu|tflops|preparation time"
    r"|(per|tokens|tok|samples|it|steps) (second|sec|s)|(step|iter|epoch|eval|data|batch) time$)\b"
)
TIME = re.compile(r"(relative )?(time|dt|duration)( (s|sec|seconds|ms|process|wall))?")
PERCENT_UNIT = re.compile(r"\s*[(\[]?\s*%\s*[)\]]?$")
RUN_IN_NAME = re.compile(
    r"[\W_]*(?<![a-z])((?:seed|run)[ _=-]?\d+)(?![a-z\d])[)\]]?", re.IGNORECASE
)


def normalized(name: str) -> str:
    return " ".join(words_of(name))


def step_rank(name: str, chosen: str | None = None) -> int | None:
    """Lower for a likelier training step; None for a column that is no step."""
    name = name.rpartition(" - ")[2]
    if chosen is not None:
        return 0 if name.casefold() == chosen.casefold() else None
    spellings = (
        {name} if name == "_step" else {normalized(name), normalized(name.rpartition("/")[2])}
    )
    return next((rank for rank, known in enumerate(STEP_NAMES) if spellings & {*known}), None)


def is_label(name: str) -> bool:
    return any(normalized(name) in names for names in LABELS.values())


def labelled(names: Iterable[str], role: str) -> str | None:
    by_words = {normalized(name): name for name in names}
    return next((by_words[each] for each in LABELS[role] if each in by_words), None)


def why_no_signal(metric: str) -> str | None:
    """For a column that says how far or how fast training went, and nothing of the model."""
    words = words_of(metric.rpartition("/")[2])
    name, bare = " ".join(words), " ".join(word for word in words if word not in SPLIT_WORDS)
    if step_rank(metric) is not None or {name, bare} & COUNTERS:
        return "it only counts progress"
    if metric.startswith("system/"):
        return "it measures the machine"
    if name.endswith(SIZES):
        return "the size of an evaluation"
    if TIMING.search(" ".join(words_of(metric))) or TIME.fullmatch(bare):
        return "a timing"
    return None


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
