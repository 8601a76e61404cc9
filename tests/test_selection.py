import numpy as np
import pytest

from probekit import ProbekitError
from probekit.config.recipe import load_recipe
from probekit.config.selection import Selection

PYTHIA = [0, *(2**n for n in range(10)), *range(1000, 143_001, 1000)]


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        ("all", PYTHIA),
        ([512, 8], [8, 512]),
        ({"first": 256, "last": 2000}, [256, 512, 1000, 2000]),
        ({"first": 1000, "every": 50}, [1000, 51_000, 101_000]),
        ({"first": 1000, "count": 3}, [1000, 72_000, 143_000]),
        ({"first": 1, "last": 512, "count": 4, "spacing": "log"}, [1, 8, 64, 512]),
        ({"count": 1}, [143_000]),
        ({"count": 999}, PYTHIA),
    ],
)
def test_choosing_among_pythias_steps(given, steps):
    assert Selection.model_validate(given).of(PYTHIA[::-1]) == steps


@pytest.mark.parametrize("spacing", ["even", "log"])
def test_a_count_is_exact_and_spans_the_run(spacing):
    random = np.random.default_rng(0)
    for _ in range(200):
        steps = np.unique(random.integers(0, 60, 40) ** random.integers(1, 4)).tolist()
        count = int(random.integers(2, len(steps)))
        chosen = Selection(count=count, spacing=spacing).of(steps)
        assert (len(set(chosen)), chosen[0], chosen[-1]) == (count, steps[0], steps[-1])


@pytest.mark.parametrize("count", [1, 29, 30, 120, 149, 210])
def test_at_least_is_evenly_spaced_to_the_last(count):
    chosen = Selection(at_least=30).of(range(count))
    assert (chosen[-1], len(set(np.diff(chosen))) <= 1) == (count - 1, True)
    assert len(chosen) == 30 if count % 30 == 0 else min(count, 30) <= len(chosen) < 60


@pytest.mark.parametrize(
    ("every", "last", "gap"), [(250, 42_000, 1000), (1000, 30_000, 1000), (25, 3000, 100)]
)
def test_the_papers_probe_has_the_papers_spacing_unless_the_run_is_short(every, last, gap):
    selection = load_recipe("grokking").settings.probes["paper"].checkpoints
    assert selection.of(range(every, last + 1, every)) == list(range(gap, last + 1, gap))


@pytest.mark.parametrize("given", [[7], {"first": 200_000}])
def test_choosing_what_is_not_there_says_what_is(given):
    with pytest.raises(ProbekitError, match="run from 0 to 143,000"):
        Selection.model_validate(given).of(PYTHIA)
