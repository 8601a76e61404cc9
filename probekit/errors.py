"""The one exception that means "the input is wrong", as opposed to a bug in probekit."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ProbekitError(Exception):
    """Says what was wrong, where, and what to do. The CLI prints it without a traceback."""


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of an error message about an unknown name: the nearest names, or else all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(name.lower(), known)
    if nearest:
        return f"did you mean {' or '.join(nearest)}?"
    return otherwise or f"choose from {', '.join(known)}"


@contextmanager
def at(place: str) -> Iterator[None]:
    """Puts `place` in front of any ProbekitError raised inside."""
    try:
        yield
    except ProbekitError as error:
        raise ProbekitError(f"{place}: {error}") from error.__cause__
