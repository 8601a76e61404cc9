"""A choice among a run's checkpoints."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from probekit.config.settings import Settings
from probekit.errors import ProbekitError


class Selection(Settings):
    """Which steps to use: by default, `all`. A list stands for `steps`."""

    short_forms = {"const": "all"}, {"type": "array", "items": {"type": "integer"}}

    first: NonNegativeInt | None = None
    last: NonNegativeInt | None = None
    """The range of steps, ends included. It applies before the rest."""
    steps: tuple[NonNegativeInt, ...] | None = None
    every: PositiveInt | None = None
    """Every nth checkpoint, from the first."""
    count: PositiveInt | None = None
    """This many, from the first to the last, spaced by step as `spacing` says."""
    spacing: Literal["even", "log"] = "even"
    at_least: PositiveInt | None = None
    """The widest even stride, ending on the last checkpoint, that gives this many."""
    max_gap: PositiveInt | None = None
    """With `at_least`, a narrower stride if it takes one to stay within this many steps."""

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if isinstance(given, list | tuple | range):
            return {"steps": given}
        return {} if given == "all" else given

    @model_validator(mode="after")
    def _one_way_to_thin(self) -> Self:
        if sum(way is not None for way in (self.steps, self.every, self.count, self.at_least)) > 1:
            raise ValueError("give only one of steps, every, count and at_least")
        if self.spacing == "log" and self.count is None:
            raise ValueError("spacing needs a count")
        if self.max_gap is not None and self.at_least is None:
            raise ValueError("max_gap needs at_least")
        return self

    @property
    def bounds(self) -> tuple[int, float]:
        """From `first` to `last`."""
        return self.first or 0, math.inf if self.last is None else self.last

    def of(self, steps: Iterable[int]) -> list[int]:
        """The chosen ones, in order. It is an error to choose none, or a step that isn't there."""
        given = sorted(steps)
        low, high = self.bounds
        chosen = [step for step in given if low <= step <= high]
        absent = set(self.steps or ()) - set(chosen)
        if given and (absent or not chosen or self.steps == ()):
            what = f"step {min(absent):,}" if absent else "step in that range"
            raise ProbekitError(
                f"there is no {what}; the steps run from {given[0]:,} to {given[-1]:,}"
            )
        if self.steps is not None:
            return sorted(set(self.steps))
        if self.count is not None:
            return self._spaced(chosen, self.count)
        if self.at_least is not None:
            return self._strided(chosen, self.at_least)
        return chosen[:: self.every]

    def _strided(self, steps: list[int], at_least: int) -> list[int]:
        for stride in range(len(steps) // at_least, 1, -1):
            chosen = steps[(len(steps) - 1) % stride :: stride]
            if all(b - a <= (self.max_gap or math.inf) for a, b in pairwise(chosen)):
                return chosen
        return steps

    def _spaced(self, steps: list[int], count: int) -> list[int]:
        """Each pick is nearest to an equal share of the way left, so that none is wasted."""
        if count >= len(steps) or count == 1:
            return steps[-count:]
        places = [math.log(max(step, 0.5)) if self.spacing == "log" else step for step in steps]
        picks = [0]
        for left in range(count - 1, 0, -1):
            aim = places[picks[-1]] + (places[-1] - places[picks[-1]]) / left
            above = min(bisect_left(places, aim), len(places) - 1)
            nearest = above - (aim - places[above - 1] < places[above] - aim)
            picks.append(min(max(nearest, picks[-1] + 1), len(steps) - left))
        return [steps[pick] for pick in picks]
