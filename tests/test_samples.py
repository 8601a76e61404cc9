import numpy as np
import pytest
import torch

from probekit import ProbekitError
from probekit.adapter import Batch
from probekit.config.probe import Capture, Sampling
from probekit.stages.probes import write_gaussian_twin
from probekit.stages.samples import Samples, capture_samples, pool, read_samples
from probekit.store import Entry


class Counter:
    """A model whose activation is the number of the token."""

    passes = 0

    def activations(self, sites, inputs):
        self.passes += 1
        for numbers in torch.arange(3000.0).view(-1, 7 + 3, 3, 1):
            yield Batch(dict.fromkeys(sites, numbers), torch.ones(10, 3, dtype=torch.bool))


def test_one_pass_fills_every_probe_with_the_rows_it_asked_for(tmp_path):
    options = {"drop_sinks": False, "held_out": 4}
    requests = {
        Entry(tmp_path / "spread"): Capture(
            "a", Sampling(samples=1000, spread_over=1881, **options)
        ),
        Entry(tmp_path / "last"): Capture("b", Sampling(samples=25, pooling="last", **options)),
    }
    model = Counter()
    capture_samples(model, None, requests, lambda rows: None)
    spread, last = map(read_samples, requests)
    assert spread.train[:, 0].tolist() == np.linspace(0, 1880, 1000).astype(int).tolist()
    assert spread.held_out[:, 0].tolist() == [1881, 1882, 1883, 1884]
    assert torch.cat(last)[:, 0].tolist() == list(range(2, 87, 3))
    assert model.passes == 1


def test_too_few_inputs_store_nothing(tmp_path):
    entry = Entry(tmp_path / "key")
    with pytest.raises(ProbekitError, match="ran out"):
        capture_samples(
            Counter(), None, {entry: Capture("a", Sampling(samples=2900))}, lambda rows: None
        )
    assert not entry.done


@pytest.mark.parametrize(
    ("pooling", "drop_sinks", "expected"),
    [
        ("token", False, [1, 2, 100, 3, 4, 5, 6]),
        ("token", True, [2, 3, 5, 6]),
        ("mean", False, [26.5, 5]),
        ("mean", True, [2.5, 5.5]),
        ("max", True, [3, 6]),
        ("last", False, [3, 6]),
    ],
)
def test_pooling_leaves_out_padding_and_sinks(pooling, drop_sinks, expected):
    x = torch.tensor([[1, 2, 100, 3], [4, 5, 6, torch.nan]])
    rows, sinks = pool(Batch({"a": x[..., None]}, ~x.isnan()), "a", pooling, drop_sinks)
    assert rows[~sinks, 0].tolist() == expected


def test_the_gaussian_twin_has_the_mean_and_covariance_but_not_the_shape(tmp_path):
    torch.manual_seed(0)
    x = torch.randint(2, (20_000, 2)).float() @ torch.tensor([[1.0, 2, 3], [0, 1, 1]]) + 50
    write_gaussian_twin(Samples(x, x[:10]), tmp_path)
    twin = read_samples(Entry(tmp_path))
    assert (twin.train.shape, twin.held_out.shape) == (x.shape, (10, 3))
    torch.testing.assert_close(twin.train.mean(0), x.mean(0), atol=0.04, rtol=0)
    torch.testing.assert_close(twin.train.T.cov(), x.T.cov(), atol=0, rtol=0.04)
    standard = (twin.train[:, 0] - 50.5) / 0.5
    assert standard.pow(4).mean() == pytest.approx(3, abs=0.2)
