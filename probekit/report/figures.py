"""What all figures share: colours, labels, a grid over the training step, and their files.

Matplotlib takes half a second to import, which a result that isn't drawn never needs. So here and
in the panels, it is imported only by the functions that draw.
"""

import io
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from probekit.errors import printable
from probekit.stats.schema import FLOOR, GAUSSIAN, SHUFFLE
from probekit.stats.table import Steps

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure
    from matplotlib.text import Text
    from matplotlib.ticker import Formatter

Axes: TypeAlias = "matplotlib.axes.Axes"
Figure: TypeAlias = "matplotlib.figure.Figure"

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
FORMATS: dict[str, dict[str, Any]] = {"png": {"pil_kwargs": {"compress_level": 3}}, "pdf": {}}
FILE_DPI = 150
FILE_STYLE: dict[Any, Any] = {
    # Publishers ask for TrueType fonts. A true minus sign would make a PDF embed its font twice.
    "pdf.fonttype": 42,
    "axes.unicode_minus": False,
    # Whatever the user's own style, a figure that has been laid out is not laid out again.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


def label(text: object) -> str:
    """A user's name as plain text that fits: `$` would start a formula."""
    shown = printable(str(text))
    shown = shown if len(shown) <= LONGEST_LABEL else f"…{shown[1 - LONGEST_LABEL :]}"
    return shown.replace("$", r"\$")


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)


def short_numbers() -> "Formatter":
    from matplotlib.ticker import EngFormatter

    return EngFormatter(sep="")


def png_bytes(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90)
    return content.getvalue()


def _inches(text: "Text", figure: Figure) -> float:
    return text.get_window_extent().width / figure.dpi


def _shrink_to_fit(text: "Text", figure: Figure, inches: float) -> None:
    """Constrained layout makes room for a title's height, but not for its width."""
    if (width := _inches(text, figure)) > inches:
        text.set_fontsize(float(text.get_fontsize()) * inches / width)


def new_figure(width: float, height: float, title: str = "") -> Figure:
    """In inches. It lays itself out, and shows itself in a notebook whichever backend is active."""
    import matplotlib.figure
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = matplotlib.figure.Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)
    figure._repr_png_ = partial(png_bytes, figure)  # type: ignore[attr-defined]
    if title:
        _shrink_to_fit(figure.suptitle(title, fontsize=11), figure, 0.95 * width)
    return figure


def name_rows(figure: Figure, axes: Axes, names: Iterable[object]) -> None:
    """Labels rows 0, 1 and so on, and widens the figure by as much as the labels take."""
    labels = [label(name) for name in names]
    axes.set_yticks(range(len(labels)))
    widest = max(_inches(text, figure) for text in axes.set_yticklabels(labels))
    figure.set_figwidth(figure.get_figwidth() + widest)


def _is_logarithmic(steps: Steps) -> bool:
    """Whether a third of the checkpoints would crowd into the first fiftieth of a linear axis."""
    return len(steps) > 5 and bool(np.quantile(steps, 1 / 3) - steps[0] < np.ptp(steps) / 50)


def step_grid(
    heading: str, titles: list[str], steps: Steps, columns: int = 4, height: float = 2.2
) -> tuple[Figure, list[Axes]]:
    """A grid with axes over the training step for each title. A row is `height` inches high."""
    columns = min(columns, len(titles))
    rows, width = math.ceil(len(titles) / columns), max(1.5 * height, 6.6 / columns)
    figure = new_figure(columns * width, rows * height + 0.8, heading)
    grid = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        _shrink_to_fit(axes.set_title(label(title), fontsize=10, loc="left"), figure, width - 1)
        axes.locator_params(nbins=5)
        if _is_logarithmic(steps):
            axes.set_xscale("symlog", linthresh=1)
            axes.locator_params("x", numticks=5)
        axes.xaxis.set_major_formatter(short_numbers())
        axes.set_xlim(steps[0], steps[-1])
        tidy(axes)
    for axes in grid[-columns:]:
        axes.set_xlabel("training step", fontsize=10)
    return figure, grid


def _drop_ligatures(figure: Figure) -> None:
    """From Matplotlib 3.11, the "ff" of one name would make a PDF embed its font twice."""
    for text in figure.findobj(lambda artist: hasattr(artist, "set_fontfeatures")):
        text.set_fontfeatures(["-liga"])  # type: ignore[attr-defined]


def figure_paths(names: Iterable[str]) -> list[str]:
    return [f"figures/{name}.{form}" for name in names for form in FORMATS]


@contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """Laying out takes longer than drawing, so it is done once for both formats."""
    engine, dpi = figure.get_layout_engine(), figure.dpi
    figure.set_dpi(FILE_DPI)
    if engine:
        engine.execute(figure)
    figure.set_layout_engine(None)
    yield
    figure.set_dpi(dpi)
    figure.set_layout_engine(engine)


def figure_files(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    import matplotlib

    files = {}
    for name, figure in figures.items():
        _drop_ligatures(figure)
        with matplotlib.rc_context(FILE_STYLE), _laid_out(figure):
            for path, (form, options) in zip(figure_paths([name]), FORMATS.items(), strict=True):
                content = io.BytesIO()
                figure.savefig(content, format=form, dpi=FILE_DPI, **options)
                files[path] = content.getvalue()
    return files
