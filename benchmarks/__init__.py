"""Each feature beside its peer: `python -m benchmarks`, on an idle machine."""
