"""The hook interface on any model that reads tokens."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor

from probekit.adapter import Batch, Inputs, Model
from probekit.hooks import Tap, evaluating, log_odds, read_gradients, read_sites

from .batches import BATCH_TOKENS, GPU_BATCH_TOKENS, read_in_order
from .evaluation import Evaluator


class LanguageModel(Model):
    """A subclass says where its sites are, and how to run it."""

    evaluator: Evaluator | None = None
    masks_padding = True

    @abstractmethod
    def tap(self, site: str) -> Tap: ...

    @abstractmethod
    def logits(self, inputs: Inputs, targets: Inputs | None = None) -> Tensor: ...

    def forward(self, inputs: Inputs) -> object:
        return self.logits(inputs)

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        taps = {site: self.tap(site) for site in sites}

        def read(batch: Inputs) -> dict[str, Tensor]:
            with evaluating(self.module):
                return read_sites(taps, partial(self.forward, batch))

        on_gpu = next(self.module.parameters()).is_cuda
        most = GPU_BATCH_TOKENS if on_gpu else BATCH_TOKENS
        return read_in_order(inputs, read, self.masks_padding, most)

    def gradients(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        taps = {site: self.tap(site) for site in sites}

        def next_tokens(batch: Inputs) -> Tensor:
            logits, known = self.logits(batch)[:, :-1], batch.mask[:, 1:]
            return log_odds(logits[known], batch.tokens[:, 1:][known].to(logits.device))

        return read_in_order(
            inputs, lambda batch: read_gradients(taps, partial(next_tokens, batch))
        )

    def capabilities(self) -> dict[str, float]:
        return self.evaluator.scores(self.logits) if self.evaluator else {}
