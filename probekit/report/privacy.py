"""Keeps access tokens and absolute paths out of a page that people will pass on."""

import re
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

SECRET = re.compile(
    r"(?<![A-Za-z\d])(?:hf|ghp|gho|github_pat|api_org)_\w{20,}|\bsk-[\w-]{20,}|\bAKIA[A-Z\d]{16}"
    r"|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|(?<=[?&]token=)[^&\s]+"
)
SECRET_KEY = re.compile(r"(?i)(?:^|_)(?:token|secret|password|key)$")
ROOT = r"(?:file:///|~?/|[A-Za-z]:[\\/]|\\\\)"
# A text that is a path may have spaces in it, unlike a path inside a sentence.
WHOLE_PATH = re.compile(rf"^{ROOT}[^\n]*[\\/](?=[^\\/\n]+[\\/]?$)")
# Between quotes a path may have spaces.
QUOTED = rf"(?<=[\"']){ROOT}[^\"'\n]*[\\/](?=[^\"'\n]*[\"'])"
BARE = rf"(?<![\w.…/\\<>)\]*-]){ROOT}(?:[^\s\\/\"':*?<>|]+[\\/])+"
FOLDERS = re.compile(f"{QUOTED}|{BARE}")


def _is_secret(key: object, value: object) -> bool:
    return isinstance(value, str) and bool(SECRET_KEY.search(str(key)))


def scrubbed(content: Any) -> Any:
    """Of plain values, at any depth. A path keeps its last part."""
    if isinstance(content, str):
        return FOLDERS.sub("…/", SECRET.sub("…", WHOLE_PATH.sub("…/", content)))
    if isinstance(content, Mapping):
        return {
            scrubbed(key): "…" if _is_secret(key, value) else scrubbed(value)
            for key, value in content.items()
        }
    return [scrubbed(each) for each in content] if isinstance(content, list | tuple) else content


def scrubbed_pieces(pieces: list[str]) -> list[str]:
    """Of one text in pieces. Each hidden character becomes a dot, so that the pieces stay apart."""
    text = "".join(pieces)
    for pattern in SECRET, FOLDERS:
        text = pattern.sub(lambda found: "·" * len(found[0]), text)
    bounds = accumulate(map(len, pieces), initial=0)
    return [text[start:end] for start, end in pairwise(bounds)]
