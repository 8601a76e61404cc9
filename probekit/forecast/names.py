"""Finds a forecaster's curves in a run that spells their names another way."""

import re
from collections.abc import Collection

from probekit.stats.schema import Name, words_of

SEPARATOR = re.compile(r"(?<=[^\W_])(?:[\s_/.:]+|-)(?=[^\W_])")


def _spelling(name: Name) -> tuple[list[str], str]:
    """`eval/acc` and `evalAcc` have the same. `λ_max` and `Λ_max`, or `gap+` and `gap-`, don't."""
    text = str(name).strip()
    return words_of(text), re.sub("[A-Za-z0-9]", "", SEPARATOR.sub("", text))


def matches(wanted: Name, known: Collection[Name], offered: Collection[Name]) -> list[Name]:
    """Those of `offered` that could be `wanted`, which is one of the forecaster's `known`."""
    if wanted in offered:
        return [wanted]
    if same := [name for name in offered if str(name) == str(wanted) and name not in known]:
        return same
    spelling, taken = _spelling(wanted), set(map(str, known))
    # A respelt name could as well be any other missing curve with this spelling.
    missing = taken - {str(wanted), *map(str, offered)}
    if any(str(name) in missing and _spelling(name) == spelling for name in known):
        return []
    return [name for name in offered if str(name) not in taken and _spelling(name) == spelling]
