"""The hook interface for the grokking transformer."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from filelock import Timeout

from probekit.adapter import Batch, Checkpoint, Inputs, Pending
from probekit.errors import ProbekitError, suggestion
from probekit.hooks import Tap, read_sites
from probekit.progress import Progress
from probekit.stats.settings import CapabilityKind
from probekit.store import Store, file_digest, tensor_digest

from . import trainer
from .model import EVALUATION_BATCH, GrokkingTransformer, score
from .settings import GrokkingSettings
from .tasks import Examples, split
from .weights import files_by_step, load_weights


class GrokkingModel:
    def __init__(self, module: GrokkingTransformer, examples: dict[str, Examples]) -> None:
        self.module, self.examples = module, examples

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        taps = {site: Tap(self.module.get_submodule(site)) for site in sites}
        for tokens, mask in zip(*(part.split(EVALUATION_BATCH) for part in inputs), strict=True):
            forward = partial(self.module, tokens.to(self.module.embed.weight.device))
            yield Batch(read_sites(taps, forward), mask)

    def capabilities(self) -> dict[str, float]:
        scores = {}
        for name in ("test", "train"):
            scores[f"{name}_acc"], scores[f"{name}_loss"] = score(self.module, self.examples[name])
        return scores


class GrokkingRun:
    capabilities: Mapping[str, CapabilityKind] = {
        "test_acc": "accuracy",
        "test_loss": "loss",
        "train_acc": "accuracy",
        "train_loss": "loss",
    }
    has_sinks = False

    def __init__(self, settings: GrokkingSettings, store: Store, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.examples = split(settings.task)
        self.skeleton = GrokkingTransformer(settings.task.modulus, settings.architecture)
        trajectory = settings.task, settings.architecture, settings.training
        self.training = store.entry("training", trainer.VERSION, *trajectory)
        self.given: dict[int, Path] | None = None
        if settings.ref is None:
            task = settings.task
            self.name = f"{task.operation}-mod-{task.modulus}-seed-{settings.training.seed}"
        else:
            folder = Path(settings.ref).expanduser()
            self.name, self.given = folder.resolve().name, files_by_step(folder)
            load_weights(self.skeleton, next(iter(self.given.values())), settings.design)

    def identity(self) -> object:
        return "grokking", self.settings.architecture

    def provenance(self) -> Mapping[str, str]:
        splits = ("train", "test")
        return {
            f"{name}_sha256": tensor_digest(torch.column_stack(self.examples[name]))
            for name in splits
        }

    def sites(self) -> Mapping[str, int]:
        shape = self.settings.architecture
        names = (name for name in self.skeleton.hook_dict if not name.endswith("hook_pattern"))
        return {name: shape.mlp_width if ".mlp." in name else shape.width for name in names}

    def module_paths(self) -> Sequence[str]:
        """The modules whose output has a row for each position."""
        others = ("blocks", "pos_embed", "unembed", "hook_pattern")
        return [
            name for name, _ in self.skeleton.named_modules() if name and not name.endswith(others)
        ]

    def inputs(self, name: str | None) -> Inputs:
        if name is not None and name not in self.examples:
            raise ProbekitError(f'no "{name}"; {suggestion(name, self.examples)}')
        tokens = self.examples[name or "all"].tokens
        return Inputs(tokens, torch.ones_like(tokens, dtype=torch.bool))

    def _trained(self) -> tuple[int, int]:
        """The step reached, and the step at which training ends as far as is known."""
        step, accuracies = trainer.progress_so_far(self.training.path)
        return step, trainer.last_step(accuracies, self.settings.training, self.settings.stop)

    def pending(self) -> Pending | None:
        step, end = self._trained()
        if self.given or step >= end:
            return None
        every = self.settings.training.checkpoint_every
        size = sum(weight.nbytes for weight in self.skeleton.parameters())
        return Pending(end // every, end - step, disk_bytes=(end - step) // every * size)

    def _train(self, progress: Progress) -> None:
        lock = self.training.lock()
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            progress.say("Another run is training this model; waiting for it.")
            held = lock.acquire()
        with held:
            fit = trainer.Trainer(self.settings, self.training.path, self.device)
            label = f"Training, to step {fit.end:,} at most"
            with progress.bar(label, max(0, fit.end - fit.step)) as bar:
                fit.train(bar.advance)

    def checkpoints(self, progress: Progress) -> Sequence[Checkpoint]:
        if self.pending():
            self._train(progress)
        every = self.settings.training.checkpoint_every
        files = self.given or {
            step: trainer.checkpoint_path(self.training.path, step)
            for step in range(every, self._trained()[1] + 1, every)
        }
        return [Checkpoint(step, path, file_digest(path)) for step, path in files.items()]

    def load(self, checkpoint: Checkpoint) -> GrokkingModel:
        module = GrokkingTransformer(self.settings.task.modulus, self.settings.architecture)
        load_weights(module, checkpoint.path, self.settings.design)
        return GrokkingModel(module.to(self.device), self.examples)
