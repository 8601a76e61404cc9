"""Picks each sample's top k scores, several times faster than `torch.topk`."""

import numpy as np
import torch
from torch import Tensor

from probekit.kernels import Floats, Ints, kernel

LANES_PER_CODE = 4
LANE_FEATURES = 16
# Under this many scores, a GPU takes longer to launch a second pass than the first saves.
FEW_SCORES = 2**22


@kernel
def _bound(peaks: Ints, k: int) -> np.int32:
    """A positive value that `k` or more of `peaks` reach, as high as a short bisection finds."""
    low = np.int32(0)
    for bit in range(30, 15, -1):
        trial, count = np.int32(low | (1 << bit)), np.int32(0)
        for lane in range(len(peaks)):
            count = np.int32(count + np.int32(peaks[lane] >= trial))
        low = trial if count >= k else low
    return max(low, np.int32(1))


@kernel
def select(scores: Floats, features: Ints, values: Floats) -> None:
    """Each row's k largest positive `scores`, and their columns. Spare slots get 0.

    Columns are dealt into lanes. The k-th highest lane peak bounds the k-th highest score from
    below, so few lanes need a second look. Positive floats order as their bits do, and integer
    maxima vectorise.
    """
    width, k = scores.shape[1], features.shape[1]
    lanes = min(width, max(64, LANES_PER_CODE * k))
    bits = scores.view(np.int32)
    peaks = np.empty(lanes, np.int32)
    high_lanes, found = np.empty(lanes + 1, np.uint32), np.empty(width + 1, np.uint32)
    for n in range(len(scores)):
        peaks[:] = 0
        for start in range(0, width, lanes):
            for lane in range(min(lanes, width - start)):
                peaks[lane] = max(peaks[lane], bits[n, np.uint64(start + lane)])
        bound, high, count = _bound(peaks, k), 0, 0
        for lane in range(lanes):
            high_lanes[high] = lane
            high += peaks[lane] >= bound
        for index in range(high):
            for i in range(high_lanes[index], width, lanes):
                found[np.uint64(count)] = i
                count += bits[n, np.uint64(i)] >= bound
        for slot in range(k):
            features[n, slot] = found[slot] if slot < count else 0
            values[n, slot] = scores[n, found[slot]] if slot < count else 0
        for extra in range(k, count):
            weakest, lowest = 0, values[n, 0]
            for slot in range(1, k):
                if values[n, slot] < lowest:
                    weakest, lowest = slot, values[n, slot]
            if scores[n, found[extra]] > lowest:
                features[n, weakest], values[n, weakest] = found[extra], scores[n, found[extra]]


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k largest `scores`, less any below 0, and their columns. Spare slots get 0."""
    rows, width = scores.shape
    if scores.device.type == "cpu":
        features, values = np.empty((rows, k), np.uint32), np.empty((rows, k), np.float32)
        select(scores.numpy(), features, values)
        return torch.from_numpy(values), torch.from_numpy(features).long()
    if scores.numel() < FEW_SCORES or width % LANE_FEATURES or width < 4 * k * LANE_FEATURES:
        largest, columns = scores.topk(k, sorted=False)
        return largest.relu_(), columns
    return top_k_by_lanes(scores, k)


def top_k_by_lanes(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k largest scores are all in the k lanes with the highest peaks."""
    dealt = scores.unflatten(1, (LANE_FEATURES, -1))
    lanes = dealt.amax(1).topk(k, sorted=False).indices
    candidates = dealt.gather(2, lanes[:, None].expand(-1, LANE_FEATURES, -1))
    largest, places = candidates.flatten(1).topk(k, sorted=False)
    return largest.relu_(), places // k * dealt.shape[2] + lanes.gather(1, places % k)
