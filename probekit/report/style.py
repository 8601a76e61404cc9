"""What all figures share."""

import io
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from probekit.errors import printable
from probekit.stats.schema import FLOOR, GAUSSIAN, SHUFFLE

# Okabe and Ito's colours, which stay apart with colour blindness.
BLUE, ORANGE, GREEN, VERMILION, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
SERIES = (
    ("", BLUE, "mean over seeds, 95% interval"),
    (GAUSSIAN, ORANGE, "Gaussian control"),
    (SHUFFLE, GREEN, "shuffle control"),
    (FLOOR, PURPLE, "two seeds on one checkpoint"),
)
LONGEST_LABEL = 40
LEGEND: dict[str, Any] = {"fontsize": 10, "frameon": False, "borderaxespad": 0.2}


class Figure(matplotlib.figure.Figure):
    """It shows itself in a notebook, whichever backend is active."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=90)
        return content.getvalue()


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)


def short_numbers() -> EngFormatter:
    return EngFormatter(sep="")


def label(text: object) -> str:
    """A user's name as plain text that fits: `$` would start a formula."""
    shown = printable(str(text))
    shown = shown if len(shown) <= LONGEST_LABEL else f"…{shown[1 - LONGEST_LABEL :]}"
    return shown.replace("$", r"\$")
