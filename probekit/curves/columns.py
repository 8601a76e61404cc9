"""What a table's columns are, from their names."""

import re
from collections.abc import Iterable

from probekit.stats.kinds import SPLIT_WORDS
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


def spoken(name: str) -> str:
    return " ".join(words_of(name))


def step_rank(name: str, chosen: str | None = None) -> int | None:
    """Lower for a likelier training step; None for a column that is no step."""
    name = name.rpartition(" - ")[2]
    if chosen is not None:
        return 0 if name.casefold() == chosen.casefold() else None
    spellings = {name} if name == "_step" else {spoken(name), spoken(name.rpartition("/")[2])}
    return next((rank for rank, known in enumerate(STEP_NAMES) if spellings & {*known}), None)


def is_label(name: str) -> bool:
    return any(spoken(name) in names for names in LABELS.values())


def labelled(names: Iterable[str], role: str) -> str | None:
    by_words = {spoken(name): name for name in names}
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
