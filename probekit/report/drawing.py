"""All that is drawn from a result's files: the figures and the page."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .page import PAGE_FILE, Sources, page_bytes

if TYPE_CHECKING:
    from .style import Figure


def figures_of(sources: Sources) -> dict[str, "Figure"]:
    # Matplotlib takes half a second to import, which a result that isn't drawn never needs.
    from .figures import draw_figures
    from .forecast_figure import forecast_figures
    from .graph_figure import draw_graph

    figures: dict[str, Figure] = {}
    if sources.scores is not None and sources.scored is not None:
        figures |= forecast_figures(sources.scores, sources.scored)
    if sources.findings is not None:
        figures |= draw_figures(sources.findings)
        run, traces = next(iter(sources.findings.metrics.runs.items()))
        # A probe with one checkpoint has no timeline, so its graph is drawn instead.
        for probe, story in sources.stories.items():
            if story["outline"]:
                figures[f"{probe}_graph"] = draw_graph(story["outline"], probe, run, traces)
    return figures


def drawn_files(sources: Sources, figures: dict[str, "Figure"]) -> dict[str, bytes]:
    from .figures import figure_files

    return figure_files(figures) | {PAGE_FILE: page_bytes(sources)}


def drawn_names(figures: Iterable[str]) -> list[str]:
    """The files that these figures and the page would take."""
    return [PAGE_FILE, *(f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf"))]
