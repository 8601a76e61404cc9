"""The hook interface for the grokking transformers."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from probekit.adapter import Batch, Checkpoint, Inputs, Model, Pending, Run
from probekit.errors import ProbekitError, at, suggestion
from probekit.execution.progress import Progress
from probekit.hooks import Tap, log_odds, read_gradients, read_sites
from probekit.stats.schema import CapabilityKind
from probekit.store import Store, tensor_digest

from ..resume import training_lock
from ..state_dicts import checkpoints_of, files_by_step
from . import trainer
from .model import EVALUATION_BATCH, Transformer, build, examples_of, load_weights, score
from .settings import GrokkingSettings, Task
from .signals import signals_for
from .tasks import Examples


class GrokkingModel(Model):
    module: Transformer

    def __init__(self, module: Transformer, task: Task, examples: dict[str, Examples]) -> None:
        self.module, self.task, self.examples = module, task, examples

    def _taps(self, sites: Sequence[str]) -> dict[str, Tap]:
        return {site: Tap(self.module.get_submodule(site)) for site in sites}

    def _batches(self, inputs: Inputs) -> Iterator[Inputs]:
        for tokens, mask in zip(*(part.split(EVALUATION_BATCH) for part in inputs), strict=True):
            yield Inputs(tokens.to(self.module.embedding.device), mask)

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        for tokens, mask in self._batches(inputs):
            yield Batch(read_sites(self._taps(sites), partial(self.module, tokens)), mask)

    def gradients(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        answers = next(
            each.answers for each in self.examples.values() if each.tokens.equal(inputs.tokens)
        )

        def objective(tokens: Tensor, right: Tensor) -> Tensor:
            return log_odds(self.module(tokens), right.to(tokens.device))

        batches = zip(self._batches(inputs), answers.split(EVALUATION_BATCH), strict=True)
        for (tokens, mask), right in batches:
            yield Batch(read_gradients(self._taps(sites), partial(objective, tokens, right)), mask)

    def attention(self, inputs: Inputs) -> Iterator[Tensor]:
        taps = self._taps([name for name in self.module.hook_dict if name.endswith("hook_pattern")])
        for tokens, _ in self._batches(inputs):
            yield torch.cat(list(read_sites(taps, partial(self.module, tokens)).values()), dim=1)

    def capabilities(self) -> dict[str, float]:
        scores = {}
        for name in ("test", "train"):
            scores[f"{name}_acc"], scores[f"{name}_loss"] = score(self.module, self.examples[name])
        return scores


class GrokkingRun(Run):
    offers = ("attention", "gradients")

    def __init__(self, settings: GrokkingSettings, store: Store, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.examples, self.skeleton = examples_of(settings), build(settings)
        self.signals = signals_for(settings)
        trajectory = settings.task, settings.architecture, settings.training
        self.training = store.entry("training", trainer.VERSION, *trajectory)
        self.files: dict[int, Path] = {}
        """The user's own checkpoints, if any."""
        if settings.ref is None:
            task = settings.task
            size = {"parity": f"of-{task.bits}", "permutation": f"of-{task.size}"}.get(
                task.operation, f"mod-{task.modulus}"
            )
            self.name = f"{task.operation}-{size}-seed-{settings.training.seed}"
        else:
            self.name = Path(settings.ref).expanduser().resolve().name
            self.files = files_by_step(settings)

    @property
    def capabilities(self) -> Mapping[str, CapabilityKind]:
        return {
            "test_acc": "accuracy",
            "test_loss": "loss",
            "train_acc": "accuracy",
            "train_loss": "loss",
        }

    def identity(self) -> object:
        return "grokking", self.settings.architecture

    def provenance(self) -> Mapping[str, str]:
        splits = ("train", "test")
        return {
            f"{name}_sha256": tensor_digest(torch.column_stack(self.examples[name]))
            for name in splits
        }

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        """(positions, width) of each module whose output has rows, in the order of the pass."""
        others = ("pos_embed", "unembed", "hook_pattern")
        containers = torch.nn.ModuleList | torch.nn.ParameterDict
        taps = {
            name: Tap(module)
            for name, module in self.skeleton.named_modules()
            if name and not name.endswith(others) and not isinstance(module, containers)
        }
        read = read_sites(taps, partial(self.skeleton, self.examples["all"].tokens[:1]))
        return {name: x.shape[1:] for name, x in read.items()}

    def sites(self) -> Mapping[str, int]:
        hooked = self.skeleton.hook_dict
        return {name: shape[1] for name, shape in self._shapes.items() if name in hooked}

    def module_paths(self) -> Sequence[str]:
        return list(self._shapes)

    def positions(self, site: str) -> int:
        return self._shapes[site][0]

    def inputs(self, name: str | None) -> Inputs:
        if name is not None and name not in self.examples:
            raise ProbekitError(f'no "{name}"; {suggestion(name, self.examples)}')
        tokens = self.examples[name or "all"].tokens
        return Inputs(tokens, torch.ones(len(tokens), 1, dtype=torch.bool))

    def cells(self, inputs: Inputs) -> Tensor | None:
        return None if self.settings.task.operation == "parity" else inputs.tokens[:, :2]

    def _trained(self) -> tuple[int, range]:
        """The step reached, and those of all checkpoints, as far as the end is known."""
        training = self.settings.training
        step, accuracies = trainer.progress_in(self.training.path, training)
        end = trainer.last_step(accuracies, training, self.settings.stop)
        return step, range(training.checkpoint_every, end + 1, training.checkpoint_every)

    def _chosen(self, steps: range) -> list[int]:
        with at("model.checkpoints"):
            return self.settings.checkpoints.of(steps)

    def pending(self) -> Pending | None:
        if self.settings.ref is not None:
            return None
        step, steps = self._trained()
        size, left = sum(weight.nbytes for weight in self.skeleton.parameters()), steps[-1] - step
        return Pending(self._chosen(steps), left, left // steps.step * size) if left > 0 else None

    def checkpoints(self, progress: Progress) -> Sequence[Checkpoint]:
        if self.pending():
            with training_lock(self.training, progress):
                fit = trainer.Trainer(self.settings, self.training.path, self.device)
                title = f"Training, to step {fit.end:,} at most"
                with progress.bar(title, max(0, fit.end - fit.step)) as bar:
                    fit.train(bar.advance)
        steps = self.files or self._chosen(self._trained()[1])
        return checkpoints_of({step: self._file(step) for step in steps})

    def _file(self, step: int) -> Path:
        return self.files.get(step) or trainer.checkpoint_path(self.training.path, step)

    def load(self, checkpoint: Checkpoint) -> GrokkingModel:
        module = build(self.settings)
        load_weights(module, self._file(checkpoint.step), self.settings)
        return GrokkingModel(module.to(self.device), self.settings.task, self.examples)
