"""Activations for the benchmarks: seeded stand-ins, and a real model's."""

import pydoc_data.topics

import numpy as np
import torch
import torch.nn.functional as F

import probekit


def sparse_mixture(samples, width):
    """Sums of 16 out of 4 x width directions, some far commoner than others, plus noise."""
    generator = torch.Generator().manual_seed(0)
    directions = F.normalize(torch.randn(4 * width, width, generator=generator))
    popularity = torch.arange(1.0, 4 * width + 1) ** -0.7
    chosen = popularity.multinomial(samples * 16, True, generator=generator).view(samples, 16)
    sizes = torch.empty(samples, 16).exponential_(generator=generator)
    x = F.embedding_bag(chosen, directions, per_sample_weights=sizes, mode="sum")
    x += 0.3 * width**-0.5 * torch.randn(x.shape, generator=generator)
    return (x - x.mean(0)) / x.std(0).square().mean().sqrt()


def texts_of(lengths):
    """Pieces of Python's language reference, with these numbers of words."""
    words = " ".join(pydoc_data.topics.topics.values()).split()
    ends = np.cumsum(lengths)
    return [" ".join(words[end - length : end]) for length, end in zip(lengths, ends, strict=True)]


def real_activations(samples, ref):
    """Shuffled, and without the attention sinks."""
    x = probekit.capture(ref, texts_of([100] * (samples // 100)), "blocks.2.hook_resid_post")
    x = x[x.norm(dim=1) < 3 * x.norm(dim=1).median()]
    return x[torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:samples]]
