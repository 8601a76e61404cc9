"""Training steps, as the names of folders, files and revisions give them."""

import re
from collections.abc import Iterable

from probekit.errors import ProbekitError

MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}
_NUMBER = r"[-_= ]?(\d{1,15})([km]?)(?![a-z\d]|\.\d)"
# In order of trust: Lightning's `epoch=2-step=500` has its step, not its epoch, read.
NAMINGS = tuple(
    re.compile(naming, re.IGNORECASE)
    for naming in (
        rf"steps?{_NUMBER}",
        rf"(?:checkpoint|ckpt|iter(?:ation)?|update)s?{_NUMBER}",
        rf"^(?:model|weights|epoch)?{_NUMBER}$",
    )
)
# Trainer writes a checkpoint under this prefix, and renames it when it is whole.
UNFINISHED = (".", "tmp-", "tmp_")


def step_in(name: str, pattern: str | None = None) -> int | None:
    """The step in a name such as `checkpoint-500` or `step1000-tokens4B`, if it has one.

    A `pattern` must match the whole name, with `*` for anything and maybe `{step}` for the step.
    """
    if pattern is not None:
        exact = re.escape(pattern).replace(r"\*", ".*?").replace(r"\{step\}", r"(\d+)")
        if not (match := re.fullmatch(exact, name, re.IGNORECASE)):
            return None
        if match.groups():
            return int(match[1])
    for naming in NAMINGS:
        if match := naming.search(name):
            return int(match[1]) * MULTIPLES[match[2].lower()]
    return None


def without_step(name: str) -> str:
    """What the names of one run's checkpoints have in common."""
    for naming in NAMINGS:
        name = naming.sub("", name)
    return name.strip("/-_ ")


def names_by_step(
    names: Iterable[str], pattern: str | None, suffixes: tuple[str, ...] = ()
) -> dict[int, str]:
    """Those of `names` that have a step, in its order. Given `suffixes`, they must have one."""
    found: dict[int, str] = {}
    for name in sorted(names):
        stem = name.rpartition(".")[0] if suffixes else name
        if name.startswith(UNFINISHED) or (suffixes and not name.lower().endswith(suffixes)):
            continue
        step = step_in(name if pattern and pattern.lower().endswith(suffixes) else stem, pattern)
        if step is not None and (twin := found.setdefault(step, name)) != name:
            raise ProbekitError(
                f'"{twin}" and "{name}" are both step {step:,}; set model.pattern to the names '
                "of one series, with * for anything and {step} for the step"
            )
    return dict(sorted(found.items()))
