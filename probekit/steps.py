"""Training steps, as names give them, and the checkpoints that a folder holds."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from probekit.errors import ProbekitError

MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}
_DIGITS = r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,15}(?:\.\d{1,6}(?=[km]))?)"
_NUMBER = rf"[-_= ]?{_DIGITS}([km]?)(?![a-z\d]|\.\d)"
# In order of trust: Lightning's `epoch=2-step=500` has its step, not its epoch, read.
NAMINGS = tuple(
    re.compile(naming, re.IGNORECASE)
    for naming in (
        rf"steps?{_NUMBER}",
        rf"(?:checkpoint|ckpt|iter(?:ation)?|update)s?{_NUMBER}",
        rf"^(?:model|weights|epoch)?{_NUMBER}$",
    )
)
MULTIPLE = re.compile(r"[km](?![a-z])|", re.IGNORECASE)
_COUNTERS = r"(?:consumed_|seen_)?(?:tokens?|toks?|samples|examples|epochs?|ep|batch)"
_SPLITS = r"(?:val|valid|validation|train|test|eval|dev)[-_.]?"
_SCORES = r"(?:loss|acc|accuracy|ppl|perplexity|bpb|f1|auc|bleu|wer|score|reward)"
# What changes from one checkpoint of a stage to the next, or says nothing of the stage.
PROGRESS = re.compile(
    r"(?<![a-z\d])(?:"
    r"\d+(?:\.\d+)?[kmbt][-_]?tokens(?![-_=]?\d)"
    rf"|(?:{_COUNTERS}|(?:{_SPLITS})?{_SCORES})[-_= ]?-?"
    r"(?:\d+(?:\.\d+)?(?:e-?\d+|[kmbt])?|nan|inf)"
    rf"|{_SPLITS}[a-z][a-z\d_]*[-_=]-?\d+\.\d+"
    r"|global|checkpoint|ckpt|(?:best|last|latest|final)(?:[-_]model)?"
    r")(?![a-z\d])",
    re.IGNORECASE,
)
# A score or a hash, which may be each checkpoint's own.
INCIDENTAL = re.compile(r"-?\d+\.\d+|(?<![a-z\d])(?=[a-f]*\d)[a-f\d]{6,}(?![a-z\d])", re.IGNORECASE)
# Not a seed, nor a size such as `70m`: another of those is another run, whatever its steps.
COUNT = re.compile(r"(?<!seed)(?<!seed[-_=])(?<![.\d])\d+(?![.\dkmb])", re.IGNORECASE)
# Trainer writes a checkpoint under this prefix, and renames it when it is whole.
UNFINISHED = (".", "tmp-", "tmp_")
MOST_LISTED = 4
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
NOT_WEIGHTS = ("optim", "sched", "rng", "training_args", "scaler")


def _step_at(name: str, pattern: str | None) -> tuple[int, str] | None:
    """The step, and the name as it would be at step 0."""
    match = None
    if pattern is not None:
        exact = re.escape(pattern).replace(r"\*", ".*?").replace(r"\{step\}", f"{_DIGITS}[km]?")
        if not (match := re.fullmatch(exact, name, re.IGNORECASE)):
            return None
    if not (match and match.groups()):
        match = next(filter(None, (naming.search(name) for naming in NAMINGS)), None)
    if match is None:
        return None
    # Read from the name, so that a pattern which spells out the `k`, or skips it, loses nothing.
    multiple = next(MULTIPLE.finditer(name, match.end(1)))
    step = Decimal(match[1].replace(",", "")) * MULTIPLES[multiple[0].lower()]
    return int(step), f"{name[: match.start(1)]}0{name[multiple.end() :]}"


def step_in(name: str, pattern: str | None = None) -> int | None:
    """The step in a name such as `checkpoint-500` or `step1000-tokens4B`, if it has one.

    A `pattern` must match the whole name, with `*` for anything and maybe `{step}` for the step.
    """
    found = _step_at(name, pattern)
    return None if found is None else found[0]


def series_of(name: str) -> str:
    """What the names of one stage's checkpoints have in common.

    That is `longctx` for `longctx-step125`, and nothing for `step1000-tokens4B`.
    """
    for naming in NAMINGS:
        name = naming.sub("-", name)
    return re.sub(r"[-_ ]{2,}", "-", PROGRESS.sub("-", name)).strip("/-_., ")


def are_one_series(series: Mapping[int, str]) -> bool:
    """Whether checkpoints follow each other, given each step's `series_of`.

    They do if their names differ only by a count that rises with the step, as a date does, or the
    number of a stage that keeps counting; or by a score or a hash that most have to themselves.
    """
    names = [series[step] for step in sorted(series)]
    distinct = set(names)
    are_their_own = len(distinct) > max(2, len(names) / 2)
    if are_their_own and len({INCIDENTAL.sub("#", name) for name in distinct}) == 1:
        return True
    counts = [[int(each) for each in COUNT.findall(name)] for name in names]
    is_alike = len({COUNT.sub("#", name) for name in distinct}) <= 1
    return is_alike and all(before <= after for before, after in pairwise(counts))


def _check_one_series(names: Mapping[int, str], series: Mapping[int, str]) -> None:
    if are_one_series(series):
        return
    firsts = sorted({series[step]: names[step] for step in sorted(names, reverse=True)}.values())
    listed = ", ".join(f'"{name}"' for name in firsts[:MOST_LISTED])
    raise ProbekitError(
        f"the checkpoints are of {len(firsts):,} stages or runs whose steps may start again, such "
        f"as {listed}; set model.pattern to the names of one, with * for anything and {{step}} "
        f'for the step, as in "{_pattern_for(names[max(names)])}"'
    )


def _pattern_for(name: str) -> str:
    match = next(filter(None, (naming.search(name) for naming in NAMINGS)), None)
    if match is None:
        return name
    before, after = name[: match.start(1)], name[match.end(2) :]
    return PROGRESS.sub(lambda field: re.sub(r"[\d.]+", "*", field[0]), f"{before}{{step}}{after}")


def names_by_step(
    names: Iterable[str], pattern: str | None, suffixes: tuple[str, ...] = ()
) -> dict[int, str]:
    """Those of `names` that have a step, in its order. Given `suffixes`, they must have one.

    It is an error if they are of several stages or runs.
    """
    found: dict[int, str] = {}
    series: dict[int, str] = {}
    for name in sorted(names):
        stem = name.rpartition(".")[0] if suffixes else name
        if name.startswith(UNFINISHED) or (suffixes and not name.lower().endswith(suffixes)):
            continue
        read = _step_at(name if pattern and pattern.lower().endswith(suffixes) else stem, pattern)
        if read is None:
            continue
        step, rest = read
        series[step] = series_of(rest)
        if (twin := found.setdefault(step, name)) != name:
            raise ProbekitError(
                f'"{twin}" and "{name}" are both step {step:,}; set model.pattern to the names '
                "of one series, with * for anything and {step} for the step"
            )
    _check_one_series(found, series)
    return dict(sorted(found.items()))


def weight_files(folder: Path) -> list[str]:
    names = (path.name for path in folder.iterdir() if path.is_file())
    fitting = (name for name in names if name.lower().endswith(WEIGHT_SUFFIXES))
    return sorted(name for name in fitting if not name.lower().startswith(NOT_WEIGHTS))


def checkpoint_homes(folder: Path) -> list[Path]:
    """Where a run's folder may keep its checkpoints, the likelier first."""
    return [home for home in (folder, folder / "checkpoints") if home.is_dir()]


def find_checkpoints(
    folder: Path,
    pattern: str | None,
    with_files: bool = True,
    left_out: Callable[[Path], Collection[str]] = lambda home: (),
) -> Iterator[dict[int, Path]]:
    """The checkpoints by step, of each home that has any: files of weights, or else folders."""
    for home in checkpoint_homes(folder):
        files = weight_files(home) if with_files else ()
        folders = {path.name for path in home.iterdir() if path.is_dir()} - set(left_out(home))
        names = names_by_step(files, pattern, WEIGHT_SUFFIXES) or names_by_step(folders, pattern)
        if names:
            yield {step: home / name for step, name in names.items()}


def has_checkpoints(folder: Path) -> bool:
    """Of any adapter, under any pattern. TensorBoard's files are logs, whatever their names."""
    paths = (path for home in checkpoint_homes(folder) for path in home.iterdir())
    return any(step_in(path.stem) is not None and "tfevents" not in path.name for path in paths)
