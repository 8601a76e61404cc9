"""Trains a small language model until it copies from its context, and saves ordinary checkpoints.

In plain text, a model this small forms induction heads only after hours. So some sequences repeat
one passage over and over, with a period drawn at random, which position alone can't predict.
"""

import functools
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import tokenizers
import torch
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from probekit.adapter import Checkpoint, Pending
from probekit.errors import ProbekitError, at
from probekit.execution.progress import Progress
from probekit.store import Store, digest

from ..language.corpus import tokens_of
from ..language.text import read_text
from ..resume import read_progress, restore_moments, save_progress, start_afresh, training_lock
from .checkpoints import Snapshots
from .loading import quietly
from .series import CheckpointSeries
from .settings import HuggingFaceSettings, NeoXTraining
from .snapshot import Folder

VERSION = 1
CONTEXT = 64
WARM_UP = 50
# Every tenth passage is held out, so that both parts have all kinds of text.
PASSAGES, HELD_OUT_EVERY = 200, 10


def _split(text: str) -> tuple[str, str]:
    size = -(-len(text) // PASSAGES)
    passages = [text[start : start + size] for start in range(0, len(text), size)]
    held_out = passages[::HELD_OUT_EVERY]
    del passages[::HELD_OUT_EVERY]
    return "".join(passages), "".join(held_out)


@functools.lru_cache(maxsize=1)
def _tokenizer(text: str, vocabulary: int) -> Any:
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([text], vocab_size=vocabulary, show_progress=False)
    trained = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    return PreTrainedTokenizerFast(tokenizer_object=trained)


def batch_at(step: int, tokens: torch.Tensor, context: int, training: NeoXTraining) -> torch.Tensor:
    """A function of the seed and the step alone, so that a resumed run sees the same data."""
    generator = torch.Generator().manual_seed(int(digest(training.seed, step)[:8], 16))
    shape = training.batch_size, 1
    starts = torch.randint(len(tokens) - context + 1, shape, generator=generator)
    periods = torch.randint(max(1, context // 8), context // 2 + 1, shape, generator=generator)
    repeats = torch.rand(shape, generator=generator) < training.repeat_share
    return tokens[starts + torch.arange(context) % periods.where(repeats, context)]


class TrainedSeries:
    notes: tuple[str, ...] = ()
    is_lora = False

    def __init__(self, settings: HuggingFaceSettings, store: Store, device: torch.device) -> None:
        assert settings.training is not None
        self.settings, self.training, self.device = settings, settings.training, device
        training, self.context = self.training, settings.context or CONTEXT
        self.name = f"neox-seed-{training.seed}"
        self.text, self.held_out = _split(read_text(settings.text))
        self.tokenizer = _tokenizer(self.text, training.vocabulary)
        sizes: dict[str, Any] = {
            "vocab_size": training.vocabulary,
            "hidden_size": training.width,
            "num_hidden_layers": training.layers,
            "num_attention_heads": training.heads,
            "intermediate_size": training.mlp_width,
            "max_position_embeddings": self.context,
            "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 1.0},
        }
        self.config = GPTNeoXConfig(**sizes)
        with torch.device("meta"):
            self.skeleton: PreTrainedModel = GPTNeoXForCausalLM(self.config)
        trajectory = training.model_dump(exclude={"steps"}), self.context, self.text
        self.entry = store.entry("training", VERSION, "huggingface", *trajectory)
        saved = range(0, training.steps + 1, training.checkpoint_every)
        with at("model.checkpoints"):
            self.steps = settings.checkpoints.of(saved)

    def _folder(self, step: int) -> Path:
        return self.entry.path / f"checkpoint-{step}"

    def _reached(self) -> int:
        return read_progress(self.entry.path, 0, self.training.checkpoint_every)[0]

    def pending(self) -> Pending | None:
        every, left = self.training.checkpoint_every, self.training.steps - self._reached()
        size = sum(weight.nbytes for weight in self.skeleton.parameters())
        return Pending(self.steps, left, left // every * size) if left > 0 else None

    def _save(self, model: PreTrainedModel, step: int) -> None:
        unfinished = self.entry.path / f"tmp-checkpoint-{step}"
        with quietly():
            model.save_pretrained(unfinished)
        self.tokenizer.save_pretrained(unfinished)
        shutil.rmtree(self._folder(step), ignore_errors=True)
        unfinished.rename(self._folder(step))

    @torch.enable_grad()
    def _train(self, on_step: Callable[[], None]) -> None:
        training, tokens = self.training, tokens_of(self.text, self.tokenizer)
        if len(tokens) < self.context:
            raise ProbekitError("the text is too short to train on")
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(training.seed)
            model: Any = GPTNeoXForCausalLM(self.config)
        model.to(self.device).train()
        optimizer = torch.optim.AdamW(
            model.parameters(), training.rate, (0.9, 0.98), weight_decay=training.decay, fused=True
        )
        if done := self._reached():
            with quietly():
                saved = GPTNeoXForCausalLM.from_pretrained(self._folder(done))
            model.load_state_dict(saved.state_dict())
            restore_moments(self.entry.path, optimizer)
        else:
            start_afresh(self.entry.path)
            self._save(model, 0)
        for step in range(done + 1, training.steps + 1):
            batch = batch_at(step, tokens, self.context, training).to(self.device)
            optimizer.param_groups[0]["lr"] = training.rate * min(1, step / WARM_UP)
            optimizer.zero_grad()
            model(batch, labels=batch, use_cache=False).loss.backward()
            if not torch.nn.utils.clip_grad_norm_(model.parameters(), 1).isfinite():
                raise ProbekitError(f"training diverged at step {step}; lower model.training.rate")
            optimizer.step()
            if step % training.checkpoint_every == 0:
                self._save(model, step)
                save_progress(self.entry.path, optimizer, step)
            on_step()

    @functools.cached_property
    def _series(self) -> CheckpointSeries:
        snapshots = {step: Folder(self._folder(step)) for step in self.steps}
        return CheckpointSeries(Snapshots(self.name, snapshots), self.settings, None)

    def checkpoints(self, progress: Progress) -> list[Checkpoint]:
        if self.pending():
            with training_lock(self.entry, progress):
                if pending := self.pending():
                    with progress.bar("Training", pending.training_steps) as bar:
                        self._train(bar.advance)
        progress.say(f"The checkpoints are in {self.entry.path}")
        return self._series.checkpoints(progress)

    def fetching(self, checkpoints: Sequence[Checkpoint]) -> AbstractContextManager[object]:
        return nullcontext()

    def load(self, step: int) -> PreTrainedModel:
        return self._series.load(step)
