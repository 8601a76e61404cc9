from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import probekit
from benchmarks.simulated import as_table, simulate_study

TARGET = "eval/a_very_long_name_of_a_capability/exact_match_acc"


def drawn_texts(figure, monkeypatch):
    """Each one's words and box. A figure also holds ticks that are never drawn."""
    found, draw = [], Text.draw

    def noting(text, renderer):
        if text.get_visible() and text.get_text():
            found.append((text.get_text(), text.get_window_extent(renderer)))
        draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", noting)
        figure.set_dpi(150)
        FigureCanvasAgg(figure).draw()
    return found


@pytest.mark.parametrize("runs", [1, 20])
def test_long_names_and_large_numbers_neither_overlap_nor_leave_the_figure(runs, monkeypatch):
    table = as_table(simulate_study(np.random.default_rng(0), runs, 60, count=5))
    table["step"] *= 100_000
    table["white_0"] *= 1e9
    table["walk_1"] *= 1e-7
    table["trend_2"] = table["trend_2"] / 1000 - 1234.5
    table["clock_3"] *= -9876
    names = {"test_acc": TARGET, "white_0": "gradients/transformer.h.11.mlp.c_proj.weight_norm"}
    figures = probekit.analyze(table.rename(columns=names | {"trend_2": "W" * 50}), TARGET).figures
    assert figures.keys() == {"plain_timelines", "plain_leadlag", "effects"}
    for figure in figures.values():
        texts = drawn_texts(figure, monkeypatch)
        for words, box in texts:
            assert figure.bbox.contains(*box.min), words
            assert figure.bbox.contains(*box.max), words
        for (words, box), (other_words, other) in combinations(texts, 2):
            assert not box.overlaps(other), (words, other_words)
