"""The schema of the one table: its columns, its reserved names, and how a curve is named.

A row is one value of one curve, and a curve is a `Name`: a probe and a metric. Recipes are checked
against this file, so it imports no pandas. `table.py` holds the table itself.
"""

import re
from typing import Literal, NamedTuple

from probekit.errors import ProbekitError, suggestion

COLUMNS = ("run", "step", "probe", "seed", "metric", "value")
"""The `seed` is an SAE's, and is empty for a curve that needs no SAE."""
MODEL_PROBE = "model"
"""The `probe` of the capabilities and losses: what can be seen without looking inside."""
PLAIN_PROBE = "plain"
"""The `probe` of signals that need no SAE and no site, and of the columns of a user's table."""
HINDSIGHT_PROBE, SPECTRUM_PROBE = UNTESTED_PROBES = "hindsight", "spectrum"
"""Never tested: measures that use the final checkpoint, and spectra, which are for figures."""
RESERVED_PROBES = (MODEL_PROBE, PLAIN_PROBE, *UNTESTED_PROBES)
GAUSSIAN, SHUFFLE, FLOOR = CONTROLS = "gaussian_", "shuffle_", "floor_"
"""What the metrics of the controls start with."""
CapabilityKind = Literal["accuracy", "loss", "score"]
"""An accuracy is a share or a percentage, a loss falls, and a score rises on any scale."""
# Any other script or symbol is a word too, or λ_max and σ_max would be one name.
WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\x00-\x7f\s\u2010-\u2015]+")


class Name(NamedTuple):
    probe: str
    metric: str

    def __str__(self) -> str:
        return self.metric if self.probe in (MODEL_PROBE, PLAIN_PROBE) else "/".join(self)

    @property
    def is_signal(self) -> bool:
        """Whether it may be tested: no score of the model, no control, and no hindsight."""
        is_control = self.probe != PLAIN_PROBE and self.metric.startswith(CONTROLS)
        return self.probe not in (MODEL_PROBE, *UNTESTED_PROBES) and not is_control

    @property
    def rate(self) -> "Name | None":
        """The name of its rate of change. Only a signal, or its Gaussian control, has one."""
        signal = self.metric.removeprefix(GAUSSIAN)
        if not Name(self.probe, signal).is_signal:
            return None
        return Name(self.probe, f"{self.metric.removesuffix(signal)}rate_{signal}")


def rates_among(names: list[Name]) -> dict[Name, Name]:
    """Each that is the rate of another, with that other. A lone `rate_limit` is of nothing."""
    present = set(names)
    return {rate: name for name in names if (rate := name.rate) and rate in present}


def words_of(name: str) -> list[str]:
    """`evalAcc`, `Eval acc` and `eval/acc` all give the same."""
    return [word.lower() for word in WORDS.findall(name)]


def match_name(wanted: str, names: list[Name]) -> Name:
    """The name that the user means, whatever its letter case and punctuation."""
    for spelling in str, str.casefold, words_of:
        found = [
            name
            for name in names
            if spelling(wanted) and spelling(wanted) in map(spelling, (str(name), "/".join(name)))
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise ProbekitError(f'"{wanted}" could be {" or ".join("/".join(n) for n in found)}')
    known = [str(name) for name in names]
    raise ProbekitError(f'no "{wanted}"; {suggestion(wanted, known)}')
