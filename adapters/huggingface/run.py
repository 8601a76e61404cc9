"""A Hugging Face model as a run of one checkpoint."""

import hashlib
from collections.abc import Mapping, Sequence

import torch

from probekit.adapter import Checkpoint, Inputs, Pending
from probekit.errors import ProbekitError, at
from probekit.progress import Progress
from probekit.stats.settings import CapabilityKind
from probekit.store import tensor_digest

from .model import HuggingFaceModel, check_fits, module_paths, named_taps, predicts_next_token
from .settings import HuggingFaceSettings
from .source import Source
from .text import read_text

PIECE_CHARACTERS = 100_000


class HuggingFaceRun:
    has_sinks = True

    def __init__(self, settings: HuggingFaceSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.source = Source(settings.ref)
        self.name, self.skeleton = self.source.name, self.source.skeleton
        scores: dict[str, CapabilityKind] = {"next_token_acc": "accuracy", "loss": "loss"}
        self.capabilities: Mapping[str, CapabilityKind] = (
            scores if predicts_next_token(self.skeleton) else {}
        )
        self.taps = named_taps(self.skeleton)
        self.text = read_text(settings.text)
        self.sequences = self._sequences()

    def _sequences(self) -> Inputs:
        """The text, cut to length and shuffled, so that any first few are a fair sample of it."""
        tokenizer, context, stream = self.source.tokenizer, self.settings.context, []
        for start in range(0, len(self.text), PIECE_CHARACTERS):
            piece = self.text[start : start + PIECE_CHARACTERS]
            stream.append(
                torch.tensor(tokenizer.encode(piece, add_special_tokens=False, verbose=False))
            )
        # Each sequence gets what the tokenizer puts around any text, such as a start token.
        sample = tokenizer("a", return_special_tokens_mask=True)
        wrapper, marks = torch.tensor(sample["input_ids"]), sample["special_tokens_mask"]
        before, after = wrapper[: marks.index(0)], wrapper[len(marks) - marks[::-1].index(0) :]
        body, tokens = max(1, context - len(before) - len(after)), torch.cat(stream).long()
        count = len(tokens) // body
        if count == 0:
            raise ProbekitError(f"the text has {len(tokens)} tokens, fewer than one sequence needs")
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        rows = tokens[: count * body].view(count, body)[order]
        rows = torch.hstack([before.expand(count, -1), rows, after.expand(count, -1)])
        inputs = Inputs(rows, torch.ones_like(rows, dtype=torch.bool))
        with at("model.context"):
            check_fits(self.skeleton, inputs)
        return inputs

    @property
    def scored(self) -> Inputs:
        return Inputs(*(part[: self.settings.scored_sequences] for part in self.sequences))

    def identity(self) -> object:
        config = self.source.config.to_diff_dict()
        return "huggingface", {k: v for k, v in config.items() if k != "transformers_version"}

    def provenance(self) -> Mapping[str, str]:
        return {
            "text_sha256": hashlib.sha256(self.text.encode()).hexdigest(),
            "scored_tokens_sha256": tensor_digest(self.scored.tokens),
        }

    def sites(self) -> Mapping[str, int]:
        return dict.fromkeys(self.taps, self.source.config.get_text_config().hidden_size)

    def module_paths(self) -> Sequence[str]:
        return module_paths(self.skeleton)

    def inputs(self, name: str | None) -> Inputs:
        if name not in (None, "text"):
            raise ProbekitError(f'no "{name}"; this adapter has only "text"')
        return self.sequences

    def pending(self) -> Pending | None:
        size = self.source.download_bytes
        return Pending(checkpoints=1, download_bytes=size) if size else None

    def checkpoints(self, progress: Progress) -> Sequence[Checkpoint]:
        """A lone checkpoint has no known step, so it is step 0."""
        return [Checkpoint(0, self.source.folder, self.source.weights_hash())]

    def load(self, checkpoint: Checkpoint) -> HuggingFaceModel:
        return HuggingFaceModel(
            self.source.load(self.device), self.scored if self.capabilities else None
        )
