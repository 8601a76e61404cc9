"""The exceptions that mean "the input is wrong", as opposed to a bug in probekit."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

MOST_LISTED = 12


class ProbekitError(Exception):
    """Says what was wrong, where, and what to do. The CLI prints it without a traceback."""


class Fault(ProbekitError):
    """One checkpoint is unusable. A run names it, leaves it out and goes on."""


def no_usable_checkpoint(run: str, faults: Mapping[int, str]) -> Fault:
    lines = [f"  step {step:,}: {faults[step]}" for step in sorted(faults)[:MOST_LISTED]]
    return Fault("\n".join([f"{run} has no usable checkpoint:", *lines]))


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of an error message about an unknown name: the nearest names, or else some."""
    spellings = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), spellings)
    nearest = nearest or [each for each in spellings if name and name.lower() in each][:MOST_LISTED]
    if nearest:
        return f"did you mean {' or '.join(spellings[each] for each in nearest)}?"
    closest = difflib.get_close_matches(name.lower(), spellings, MOST_LISTED, cutoff=0)
    more = f", and {len(spellings) - MOST_LISTED:,} more" if len(spellings) > MOST_LISTED else ""
    return (
        otherwise
        or f"choose from {', '.join(v for k, v in spellings.items() if k in closest)}{more}"
    )


def listed(names: Iterable[str], most: int = MOST_LISTED) -> str:
    """Some of `names`, and how many more there are."""
    every = list(names)
    more = f", and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


@contextmanager
def at(place: str, joint: str = ": ") -> Iterator[None]:
    """Puts `place` in front of any ProbekitError raised inside."""
    try:
        yield
    except ProbekitError as error:
        raise type(error)(f"{place}{joint}{error}") from error.__cause__


@contextmanager
def blaming(place: str, kind: type[ProbekitError] = ProbekitError) -> Iterator[None]:
    """Reports whatever someone else's code raises inside, as a `kind` that starts with `place`.

    For parsers, loaders and the user's own functions, which raise what they like. Running out of
    memory or disk is the machine's doing, so it passes through.
    """
    try:
        yield
    except ProbekitError:
        raise
    except Exception as error:
        if is_out_of_memory(error) or is_disk_full(error):
            raise
        raise kind(f"{place}: {cause_of(error)}") from error


def cause_of(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    # Torch's allocators raise RuntimeError, and only the message tells.
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | OSError)
        and re.search("(out of|allocate) memory", str(error)) is not None
    )


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def printable(text: str) -> str:
    """A name from a user's file can't move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
