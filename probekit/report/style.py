"""What all figures share."""

import io
import math
from collections.abc import Iterator

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from probekit.errors import printable
from probekit.stats.settings import FLOOR, GAUSSIAN, SHUFFLE
from probekit.stats.table import Steps

# Okabe and Ito's colours, which stay apart with colour blindness.
BLUE, ORANGE, GREEN, VERMILION, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
SERIES = (
    ("", BLUE, "mean over seeds, 95% interval"),
    (GAUSSIAN, ORANGE, "Gaussian control"),
    (SHUFFLE, GREEN, "shuffle control"),
    (FLOOR, PURPLE, "two seeds on one checkpoint"),
)
LONGEST_LABEL = 40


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


def is_logarithmic(steps: Steps) -> bool:
    """Whether a third of the checkpoints would crowd into the first fiftieth of a linear axis."""
    return len(steps) > 5 and bool(np.quantile(steps, 1 / 3) - steps[0] < np.ptp(steps) / 50)


def panels(
    titles: list[str], steps: Steps, columns: int = 4, height: float = 2.2
) -> tuple[Figure, Iterator[Axes]]:
    """A grid of titled panels over the training step."""
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(
        figsize=(max(1.4 * height * columns, 6), height * rows + 0.9), layout="constrained"
    )
    for index, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(label(title), fontsize=10, loc="left")
        if is_logarithmic(steps):
            axes.set_xscale("symlog", linthresh=1)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(short_numbers())
        axes.set_xlim(steps[0], steps[-1])
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel("training step" if index >= len(titles) - columns else "")
        tidy(axes)
    return figure, iter(figure.axes)
