"""The last line of a log that is still being written."""

import re

from probekit.curves.log import LogFile

RECENT_LINES, RECENT_CHARACTERS = 8, 2**22
PERFECT = ("1", "1.0", "100", "100.0")
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?", re.IGNORECASE)


def _is_cut(last: str, earlier: list[str]) -> bool:
    words, others = NUMBER.sub("", last), {NUMBER.sub("", line) for line in earlier}
    if re.search(r"(\d[.e]|\de[-+]|[^\w-]-)$", last, re.IGNORECASE):
        return not any(line.endswith(last[-1]) for line in earlier)
    if words not in others and any(other.startswith(words) for other in others):
        return True
    # A number may be cut too, which shows only if those above it all have more decimals.
    *above, own = (NUMBER.findall(line)[-1:] or [""] for line in (*earlier, last))
    if len(earlier) < RECENT_LINES or not last.endswith(own[0]) or own[0] in ("", *PERFECT):
        return False
    decimals = {len(number.partition(".")[2]) for (number,) in above}
    missing = min(decimals) - len(own[0].partition(".")[2])
    is_fixed = len(decimals) == 1 and (min(decimals) > 2 or above[-1][0].startswith(own[0]))
    return missing > (0 if is_fixed else 1)


def note_cut(file: LogFile) -> None:
    file.remarks.notes.append(
        f"The last line of {file.path.name} is half written, and is left out."
    )


def whole_lines(file: LogFile) -> str:
    """Its text, without a last line that has no end and is shorter than those before it."""
    text = file.text()
    *earlier, last = text[-RECENT_CHARACTERS:].split("\n")[-RECENT_LINES - 1 :]
    if last.strip() and len(earlier) > 1 and _is_cut(last, earlier):
        note_cut(file)
        return text.removesuffix(last)
    return text
