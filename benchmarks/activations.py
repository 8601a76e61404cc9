"""Seeded stand-ins for activations, so that the benchmarks need no download."""

import torch
import torch.nn.functional as F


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
