"""Full-batch training that can be killed at any moment and resumes to the same weights."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from probekit.errors import ProbekitError
from probekit.execution.cores import cores, spans
from probekit.execution.device import Replay
from probekit.files import write_atomically

from ..resume import read_progress, restore_moments, save_progress, start_afresh
from .architectures import GrokkingTransformer, OneLayerTransformer
from .kernels.encoder_gradient import MAX_LAYERS, FastGradient
from .kernels.one_layer_steps import FastSteps
from .model import DESIGN_KEY, Transformer, build, examples_of, score
from .settings import GrokkingSettings, Stop, Training
from .tasks import Examples

VERSION = 1
STEPS_AT_ONCE = 50


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step_{step:06d}.safetensors"


def progress_in(folder: Path, training: Training) -> tuple[int, list[float]]:
    return read_progress(folder, training.checkpoint_every, training.checkpoint_every)


def last_step(accuracies: list[float], training: Training, stop: Stop) -> int:
    """Where training ends, given the test accuracy at each evaluation so far."""
    if stop.settled_above is None:
        return stop.max_steps
    above_since = None
    for evaluation, accuracy in enumerate(accuracies, start=1):
        step = evaluation * training.evaluate_every
        if accuracy > stop.settled_above:
            above_since = above_since or step
        # Accuracy sags after the rate drops, as in the authors' run; only a collapse starts again.
        elif above_since is None or accuracy < stop.settled_above / 2:
            above_since = None
            continue
        settled = step - above_since >= stop.settled_share * step
        if settled and step % (stop.checkpoints_multiple_of * training.checkpoint_every) == 0:
            return min(step, stop.max_steps)
    return stop.max_steps


@contextmanager
def gradient_of(model: Transformer, examples: Examples) -> Iterator[Callable[[], None]]:
    """A function that puts the full-batch gradient on `model`, by the fastest path that fits."""
    device = model.embedding.device
    is_encoder = isinstance(model, GrokkingTransformer)
    if device.type == "cpu" and is_encoder and model.shape.layers <= MAX_LAYERS:
        assert isinstance(model, GrokkingTransformer)
        with cores() as pool:
            yield FastGradient(model, examples, pool)
        return
    tokens, answers = examples.tokens.to(device), examples.answers.to(device)
    # Nanda et al. take the log-softmax in float64, against loss spikes. MPS has no float64.
    precision = torch.float32 if is_encoder or device.type == "mps" else torch.float64
    yield lambda: torch.autograd.backward(F.cross_entropy(model(tokens).to(precision), answers))


class Trainer:
    """A model, its optimizer, and the folder that they resume from."""

    def __init__(self, settings: GrokkingSettings, folder: Path, device: torch.device) -> None:
        self.settings, self.folder = settings, folder
        training = settings.training
        self.examples, self.model = examples_of(settings), build(settings).to(device)
        self.parameters = list(self.model.parameters())
        self.optimizer = torch.optim.AdamW(
            self.parameters,
            training.rate,
            training.betas,
            weight_decay=training.decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        self.step, self.accuracies = progress_in(folder, training)
        if self.step:
            self._restore()

    @property
    def end(self) -> int:
        return last_step(self.accuracies, self.settings.training, self.settings.stop)

    @contextmanager
    def stepping(self) -> Iterator[Callable[[int], None]]:
        """A function that takes some steps."""
        model, examples = self.model, self.examples["train"]
        compiled = model.embedding.device.type == "cpu" and self.settings.training.clip is None
        if isinstance(model, OneLayerTransformer) and compiled:
            steps = FastSteps(model, self.optimizer, examples)

            def at_once(count: int) -> None:
                steps(self.step, self._schedule(count))
                self.step += count

            with cores():
                yield at_once
            return
        with gradient_of(model, examples) as backward:
            # A recording can't change its decay, so each decay has its own.
            replays = defaultdict[float, Replay[None]](lambda: Replay(model.embedding.device))

            def one_by_one(count: int) -> None:
                for rate, decay in self._schedule(count).tolist():
                    replays[decay](partial(self._update, backward, decay), rate)
                self.step += count

            yield one_by_one

    def train(self, on_steps: Callable[[int], None]) -> None:
        """Trains to the end, saving as it goes."""
        training = self.settings.training
        if not self.step:
            start_afresh(self.folder)
        with self.stepping() as advance:
            while self.step < self.end:
                for span in spans(training.checkpoint_every, STEPS_AT_ONCE):
                    advance(span.stop - span.start)
                    on_steps(span.stop - span.start)
                if not all(weight.isfinite().all() for weight in self.parameters):
                    raise ProbekitError(
                        f"training diverged by step {self.step}; lower model.training.rate"
                    )
                if self.step % training.evaluate_every == 0:
                    self.accuracies.append(score(self.model, self.examples["test"]).accuracy)
                self._save()

    @torch.enable_grad()
    def _update(self, backward: Callable[[], None], decay: float, rate: Tensor | float) -> None:
        self.optimizer.param_groups[0].update(lr=rate, weight_decay=decay)
        self.optimizer.zero_grad()
        backward()
        if self.settings.training.clip is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.training.clip)
        self.optimizer.step()

    def _schedule(self, count: int) -> NDArray[np.float64]:
        """The rate and the decay of each of the next steps."""
        training, steps = self.settings.training, self.step + np.arange(count)
        schedule = np.tile([training.rate, training.decay], (count, 1))
        if (change := training.change) is not None:
            decay = training.decay if change.decay is None else change.decay
            schedule[steps >= change.at] = change.rate or training.rate, decay
        level = training.drop_rate_above
        if level is not None and max(self.accuracies, default=0) > level:
            schedule[:, 0] /= 10
        if training.warm_up:
            schedule[:, 0] *= np.minimum(steps / training.warm_up, 1)
        return schedule

    def _save(self) -> None:
        weights = safetensors.torch.save(
            self.model.state_dict(), {DESIGN_KEY: self.settings.design}
        )
        write_atomically(checkpoint_path(self.folder, self.step), weights)
        save_progress(self.folder, self.optimizer, self.step, self.accuracies)

    def _restore(self) -> None:
        weights = safetensors.torch.load_file(checkpoint_path(self.folder, self.step))
        self.model.load_state_dict(weights)
        restore_moments(self.folder, self.optimizer)
