"""How a benchmark times its two sides, and reports them."""

import statistics
import time
from typing import NamedTuple

import torch

from probekit.execution.device import choose_device

# Both sides use a GPU if there is one.
DEVICE = choose_device("auto")


class Comparison(NamedTuple):
    work: str
    peer: str
    our_seconds: float
    peer_seconds: float
    quality: str
    """The same measure of each side's result, ours first."""

    def __str__(self):
        times = f"{self.our_seconds:.3g} s", f"{self.peer_seconds:.3g} s"
        ratio = f"{self.peer_seconds / self.our_seconds:.1f}x"
        return f"| {' | '.join([self.work, self.peer, *times, ratio, self.quality])} |"


def timed(work, repeats=1):
    """The median seconds that `work` takes, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result
