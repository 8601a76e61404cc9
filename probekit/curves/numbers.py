"""Numbers as people type them: decimal commas, grouped thousands, percentages and `10k`."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError
from probekit.stats.table import Values

Mark = Literal[".", ","]
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\u2013", "\u2014", "?")
INFINITE = ("inf", "+inf", "-inf", "infinity", "-infinity", "-nan", "#div/0!", "#num!")
PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
SPACERS = "[ \t\u00a0\u202f\u2009'\u2019_]"
EXPONENTS = {"%": "e-2", "k": "e3", "m": "e6"}
SAMPLED_ROWS = 5000
# One type under two names: text in Arrow, with NaN where a cell is empty.
TEXT = pd.api.types.pandas_dtype("string[pyarrow_numpy]" if pd.__version__ < "3" else "str")


def _either_way(mark: str) -> str:
    """`1,234` could be a fraction or a thousand."""
    return rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}[%km]?"


def _grouped(group: str, mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{mark}]\d*)?[%km]?"


def as_floats(text: "pd.Series[str]") -> Values:
    """Of cells that are plain numbers or missing."""
    return np.array(text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan), np.float64)


def as_text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    """A missing cell stays missing, and tests of the text give plain booleans."""
    return cells.astype(TEXT)


def is_failure(cells: "pd.Series[str]") -> np.ndarray:
    """Where a cell says NaN or infinity, as opposed to saying nothing."""
    return as_text(cells).str.strip().str.lower().isin(["nan", *INFINITE]).to_numpy()


def cleaned(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Lower case, without spacers, and missing where the cell says so."""
    text = as_text(cells).str.lower().str.replace(SPACERS, "", regex=True)
    text = text.str.replace("\u2212", "-")
    # A script that logs a tensor instead of its number writes `tensor(0.5, device='cuda:0')`.
    if text.iloc[:SAMPLED_ROWS].str.startswith(("tensor(", "np."), na=False).any():
        text = text.str.replace(r"^(?:tensor|np\.\w+)\(([^,()\[\]]+).*$", r"\1", regex=True)
    return text.mask(text.isin(MISSING + INFINITE))


def marks_shown(text: "pd.Series[str]") -> set[Mark]:
    """The decimal marks that some cell can only be read with."""
    text, shown = text.dropna(), set[Mark]()
    text = text.iloc[:: max(1, len(text) // SAMPLED_ROWS)]
    pairs: tuple[tuple[Mark, Mark], ...] = (".", ","), (",", ".")
    for mark, group in pairs:
        decimal = text.str.fullmatch(rf"[-+]?\d*[{mark}]\d+(?:e[-+]?\d+)?[%km]?", na=False)
        grouped = text.str.fullmatch(_grouped(group, mark), na=False)
        telling = decimal & ~text.str.fullmatch(_either_way(mark), na=False)
        telling |= grouped & ~text.str.fullmatch(_either_way(group), na=False)
        if telling.any():
            shown.add(mark)
    return shown


def parse(text: "pd.Series[str]", elsewhere: set[Mark], whole: bool = False) -> Values:
    """NaN where a cell is missing or no number. `elsewhere` has the marks that the file shows.

    In a column of `whole` numbers, a mark before three digits groups thousands.
    """
    marks = marks_shown(text)
    if len(marks) == 2:
        raise ProbekitError("some cells have a decimal point and some a decimal comma; use one")
    if not marks and whole:
        marks = {"."} if text.str.contains(",", na=False).any() else {","}
        if (
            marks == {","}
            and elsewhere == {"."}
            and not text.str.contains(r"\.\d*[1-9]", na=False).any()
        ):
            marks = elsewhere
    marks = marks or elsewhere
    if len(marks) != 1 and (doubtful := text[text.str.fullmatch(_either_way(","), na=False)]).size:
        raise ProbekitError(
            f'"{doubtful.iloc[0]}" could have a decimal comma or a thousands separator; '
            "save it with a decimal point and no separator"
        )
    mark, group = (",", ".") if marks == {","} else (".", ",")
    text = text.mask(
        text.str.fullmatch(_grouped(group, mark), na=False), text.str.replace(group, "")
    )
    text = text.str.replace(mark, ".")
    percent = text.str.endswith("%", na=False)
    for suffix, exponent in EXPONENTS.items() if whole else [("%", EXPONENTS["%"])]:
        text = text.str.replace(f"{suffix}$", exponent, regex=True)
    values = as_floats(text.where(text.str.fullmatch(PLAIN, na=False)))
    if percent.any() and (values[~percent.to_numpy()] > 1).any():
        raise ProbekitError("some cells have a % sign and others, above 1, have none; use one form")
    return values
