"""A table's columns, read as numbers, steps or labels. Errors name the row and the column."""

from functools import cached_property

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError, at
from probekit.stats.table import Values
from probekit.steps import step_in

from .columns import labelled
from .numbers import Mark, as_floats, as_text, cleaned, is_failure, marks_shown, parse

MAX_STEP = 2**53
FORMULA_GUARD = r"^'([=+\-@\t\r])"


class Cells:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._cleaned: dict[str, pd.Series[str]] = {}

    def place(self, row: int, column: str) -> str:
        return f'{self.frame.index.name or "row"} {self.frame.index[row]}, column "{column}"'

    def is_plain(self, column: str) -> bool:
        return self.frame[column].dtype.kind in "biuf"

    def text(self, column: str) -> "pd.Series[str]":
        if column not in self._cleaned:
            self._cleaned[column] = cleaned(self.frame[column])
        return self._cleaned[column]

    @cached_property
    def marks(self) -> set[Mark]:
        shown: set[Mark] = set()
        for column in self.frame:
            if self.frame[column].dtype.kind == "f":
                shown |= {"."} if (self.frame[column] % 1 > 0).any() else set()
            elif not self.is_plain(str(column)) and not labelled([str(column)], "config"):
                shown |= marks_shown(self.text(str(column)))
        return shown

    def numbers(self, column: str, whole: bool = False) -> Values | None:
        """None for a column that is mostly words."""
        if self.is_plain(column):
            return self.frame[column].to_numpy(np.float64, na_value=np.nan)
        text = self.text(column)
        if text.dropna().str.fullmatch(r"\d+").all():
            return as_floats(text)
        with at(f'column "{column}"'):
            values = parse(text, self.marks, whole)
        unread = np.flatnonzero(np.isnan(values) & text.notna().to_numpy())
        if whole:
            steps = [step_in(cell) for cell in self.frame[column].iloc[unread].map(str)]
            values[unread] = np.array(steps, float)
            unread = unread[np.isnan(values[unread])]
        elif len(unread) > text.count() / 2:
            return None
        if len(unread):
            cell = str(self.frame[column].iloc[unread[0]])[:60]
            raise ProbekitError(f'{self.place(unread[0], column)}: "{cell}" is not a number')
        return values

    def values(self, column: str) -> Values | None:
        """As `numbers`, but infinite where a cell says NaN or infinity."""
        values = self.numbers(column)
        if values is None or self.is_plain(column):
            return values
        return np.where(is_failure(self.frame[column]), np.inf, values)

    def steps(self, column: str, may_be_fractions: bool = False) -> Values:
        """NaN where the cell is empty."""
        # Among epochs, 1.250 is one and a quarter, and not a grouped thousand.
        fractions = (
            self.numbers(column) if may_be_fractions and self._has_fractions(column) else None
        )
        steps = self.numbers(column, whole=True) if fractions is None else fractions
        assert steps is not None
        is_fraction = (steps % 1 > 0) & (not may_be_fractions)
        for row in np.flatnonzero(is_fraction | (steps < 0) | (steps > MAX_STEP))[:1]:
            raise ProbekitError(
                f"{self.place(row, column)}: a step is a whole number from 0, not {steps[row]:g}; "
                "name the step column with --step"
            )
        return steps

    def _has_fractions(self, column: str) -> bool:
        return self.is_plain(column) or bool(marks_shown(self.text(column)))

    def labels(self, column: str) -> "pd.Series[str]":
        text = as_text(self.frame[column]).str.strip()
        return text.str.replace(FORMULA_GUARD, r"\1", regex=True).fillna("")
