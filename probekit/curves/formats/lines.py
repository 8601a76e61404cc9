"""The last line of a log that is still being written."""

import re

from probekit.curves.log import LogFile

RECENT_LINES, RECENT_CHARACTERS = 8, 2**22
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?", re.IGNORECASE)


def _shape(line: str) -> str:
    """Keeps how many decimals each number has."""
    return re.sub(r"\d", "0", re.sub(r"(?<![.\d])\d+", "#", line))


def _is_cut(last: str, earlier: list[str]) -> bool:
    words, others = NUMBER.sub("", last), {NUMBER.sub("", line) for line in earlier}
    if re.search(r"(\d[.e]|\de[-+]|[^\w-]-)$", last, re.IGNORECASE):
        return not any(line.endswith(last[-1]) for line in earlier)
    if words not in others and any(other.startswith(words) for other in others):
        return True
    # A number may be cut too, which shows only if all before it have as many decimals.
    (shape, *more) = {_shape(line) for line in earlier}
    is_shorter = not more and shape != _shape(last) and shape.startswith(_shape(last))
    numbers = NUMBER.findall(earlier[-1])[-1:] + NUMBER.findall(last)[-1:]
    is_likely = shape.endswith("000") or (len(numbers) == 2 and numbers[0].startswith(numbers[1]))
    return is_shorter and is_likely and len(earlier) == RECENT_LINES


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
