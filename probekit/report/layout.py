"""Where the parts of a figure go, in inches.

Matplotlib's own layout, and its placing of titles and labels, measure every tick at every draw,
which takes longer than the drawing. Here only the texts that can vary are measured, and only once.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter, MaxNLocator
from matplotlib.transforms import offset_copy

from probekit.stats.table import Steps

from .style import Figure, label, short_numbers, tidy

# The room that each takes.
EDGE, LINE, TICK, X_TICKS, COLOUR_BAR = 0.06, 0.21, 0.11, 0.27, 1.15
PANEL_SHAPE, NARROWEST_ROW = 1.5, 5.6
# Text that is fitted to pixels may be this much wider than its outline.
HINTING = 1.03


class Frame(NamedTuple):
    """A grid of axes, with the room that it leaves around itself."""

    width: float
    height: float
    left: float
    right: float
    bottom: float
    top: float


class _FewTicks(MaxNLocator):
    """Only those in view: a tick costs as much to make whether or not it is drawn."""

    def __init__(self) -> None:
        super().__init__(4)

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        slack = 1e-9 * (vmax - vmin)
        ticks = super().tick_values(vmin, vmax)
        return [tick for tick in ticks if vmin - slack <= tick <= vmax + slack]


def blank_figure() -> Figure:
    """With no layout engine, whatever the user's own style asks for."""
    return Figure(layout="none")  # type: ignore[arg-type]


def widest(texts: Iterable[Text]) -> float:
    measure = text_to_path.get_text_width_height_descent
    widths = (
        measure(line, text.get_fontproperties(), ismath=False)[0]
        for text in texts
        for line in text.get_text().splitlines()
    )
    return HINTING * max(widths, default=0) / 72


def _shrink_to_fit(text: Text, room: float) -> None:
    if (width := widest([text])) > room:
        text.set_fontsize(float(text.get_fontsize()) * room / width)


def _pin_labels(axes: Axes, beside: float = 0) -> None:
    """The x label under its ticks, and the y label `beside` so far to the right of the axes."""
    figure = axes.get_figure(root=True)
    axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, figure, y=-X_TICKS))
    axes.yaxis.set_label_coords(1, 0.5, offset_copy(axes.transAxes, figure, x=beside))


def place(figure: Figure, frame: Frame, heading: str) -> None:
    """Sizes the figure to hold `frame`, under a heading."""
    width = frame.left + frame.width + frame.right
    height = frame.bottom + frame.height + frame.top + LINE * len(heading.splitlines()) + EDGE
    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        left=frame.left / width,
        right=1 - frame.right / width,
        bottom=frame.bottom / height,
        top=(frame.bottom + frame.height) / height,
    )
    for axes in figure.axes:
        _pin_labels(axes)
    _shrink_to_fit(figure.suptitle(heading, y=1 - EDGE / height, fontsize=11), width - 2 * EDGE)


def colour_bar(
    figure: Figure, scale: ScalarMappable, name: str, numbers: Formatter | None = None
) -> None:
    """In the `COLOUR_BAR` inches that were left to the right of a placed figure's axes."""
    grid, width = figure.subplotpars, figure.get_figwidth()
    axes = figure.add_axes(
        (grid.right + 0.25 / width, grid.bottom, 0.15 / width, grid.top - grid.bottom)
    )
    figure.colorbar(scale, axes, format=numbers)
    axes.tick_params(labelsize=9)
    axes.set_ylabel(name, fontsize=10)
    _pin_labels(axes, beside=0.55)


def _is_logarithmic(steps: Steps) -> bool:
    """Whether a third of the checkpoints would crowd into the first fiftieth of a linear axis."""
    return len(steps) > 5 and bool(np.quantile(steps, 1 / 3) - steps[0] < np.ptp(steps) / 50)


class Panels:
    """A grid of titled panels over the training step. Draw on its `axes`, and then `arrange` it."""

    def __init__(self, titles: list[str], steps: Steps, columns: int = 4, height: float = 1.65):
        self.figure = blank_figure()
        self.columns = min(columns, len(titles))
        self.rows = math.ceil(len(titles) / self.columns)
        self.titles = titles
        self.height = height
        self.axes = [
            self.figure.add_subplot(self.rows, self.columns, index + 1)
            for index in range(len(titles))
        ]
        for axes in self.axes:
            if _is_logarithmic(steps):
                axes.set_xscale("symlog", linthresh=1)
                axes.locator_params("x", numticks=5)
            else:
                axes.xaxis.set_major_locator(_FewTicks())
            axes.xaxis.set_major_formatter(short_numbers())
            axes.set_xlim(steps[0], steps[-1])
            axes.yaxis.set_major_locator(_FewTicks())
            tidy(axes)
        for axes in self.axes[-self.columns :]:
            axes.set_xlabel("training step", fontsize=10)

    def arrange(self, heading: str, lines_below: int = 0, right: float = 0.25) -> Figure:
        """Leaves room for so many lines of text below the panels, and for `right` inches."""
        gutter = EDGE + TICK + max(map(_widest_y_tick, self.axes))
        width = max(PANEL_SHAPE * self.height, NARROWEST_ROW / self.columns - gutter)
        # Those ticks may have a factor or an offset, such as 1e-6, which goes under the title.
        lifts = [0.15 * bool(axes.yaxis.get_major_formatter().get_offset()) for axes in self.axes]
        for axes, title, lift in zip(self.axes, self.titles, lifts, strict=True):
            text = axes.set_title(label(title), fontsize=10, loc="left", y=1 + lift / self.height)
            _shrink_to_fit(text, width)
        above = LINE + EDGE + max(lifts)
        between = X_TICKS + above
        self.figure.subplots_adjust(wspace=(gutter + EDGE) / width, hspace=between / self.height)
        frame = Frame(
            width=self.columns * width + (self.columns - 1) * (gutter + EDGE),
            height=self.rows * self.height + (self.rows - 1) * between,
            left=gutter,
            right=right,
            bottom=X_TICKS + LINE * (1 + lines_below) + 2 * EDGE * bool(lines_below),
            top=above,
        )
        place(self.figure, frame, heading)
        return self.figure


def _widest_y_tick(axes: Axes) -> float:
    # A log scale's labels are formulas, whose source is far wider than what is drawn.
    return 0.55 if axes.get_yscale() == "log" else widest(axes.get_yticklabels())
