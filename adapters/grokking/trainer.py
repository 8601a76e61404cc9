"""Full-batch training that can be killed at any moment and resumes to the same weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F

from probekit.errors import ProbekitError
from probekit.files import write_atomically
from probekit.kernels import cores

from .fast_gradient import MAX_LAYERS, FastGradient
from .model import GrokkingTransformer, score
from .settings import GrokkingSettings, Stop, Training
from .tasks import Examples, split
from .weights import DESIGN_KEY

VERSION = 1
RESUME_FILE = "resume.safetensors"
ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step_{step:06d}.safetensors"


def last_step(accuracies: list[float], training: Training, stop: Stop) -> int:
    """Where training ends, given the test accuracy at each evaluation so far."""
    above_since = None
    for evaluation, accuracy in enumerate(accuracies, start=1):
        step = evaluation * training.evaluate_every
        if stop.settled_above is not None and accuracy > stop.settled_above:
            above_since = above_since or step
        # Accuracy sags after the rate drops, as in the authors' run; only a collapse starts again.
        elif stop.settled_above is None or above_since is None or accuracy < stop.settled_above / 2:
            above_since = None
            continue
        settled = step - above_since >= stop.settled_share * step
        if settled and step % (stop.checkpoints_multiple_of * training.checkpoint_every) == 0:
            return min(step, stop.max_steps)
    return stop.max_steps


def progress_so_far(folder: Path) -> tuple[int, list[float]]:
    """The last step saved in `folder`, and the test accuracy at each evaluation up to it."""
    if not (folder / RESUME_FILE).exists():
        return 0, []
    saved = safetensors.torch.load((folder / RESUME_FILE).read_bytes())
    return int(saved["step"]), saved["accuracies"].tolist()


@contextmanager
def gradient_of(model: GrokkingTransformer, examples: Examples) -> Iterator[Callable[[], None]]:
    """A function that puts the full-batch gradient on `model`, by the fastest path that fits."""
    device = model.embed.weight.device
    if device.type == "cpu" and model.shape.layers <= MAX_LAYERS:
        with cores() as lent:
            yield FastGradient(model, examples, lent)
    else:
        tokens, answers = examples.tokens.to(device), examples.answers.to(device)
        yield lambda: torch.autograd.backward(F.cross_entropy(model(tokens), answers))


class Trainer:
    """A model, its optimizer, and the folder that they resume from."""

    def __init__(self, settings: GrokkingSettings, folder: Path, device: torch.device) -> None:
        self.settings, self.folder = settings, folder
        training = settings.training
        self.examples = split(settings.task)
        self.model = GrokkingTransformer(
            settings.task.modulus, settings.architecture, training.seed
        )
        self.model.to(device)
        self.parameters = list(self.model.parameters())
        self.optimizer = torch.optim.AdamW(
            self.parameters, training.rate, training.betas, weight_decay=training.decay, fused=True
        )
        self.step, self.accuracies = progress_so_far(folder)
        if self.step:
            self._restore()

    @property
    def end(self) -> int:
        return last_step(self.accuracies, self.settings.training, self.settings.stop)

    def train(self, on_step: Callable[[], None]) -> None:
        """Trains to the end, saving as it goes."""
        training = self.settings.training
        with gradient_of(self.model, self.examples["train"]) as backward:
            while self.step < self.end:
                self._set_rate()
                for _ in range(training.checkpoint_every):
                    self.update(backward)
                    on_step()
                if not all(weight.isfinite().all() for weight in self.parameters):
                    raise ProbekitError(
                        f"training diverged by step {self.step}; lower model.training.rate"
                    )
                if self.step % training.evaluate_every == 0:
                    self.accuracies.append(score(self.model, self.examples["test"]).accuracy)
                self._save()

    @torch.enable_grad()
    def update(self, backward: Callable[[], None]) -> None:
        """One optimizer step."""
        self.optimizer.zero_grad()
        backward()
        if self.settings.training.clip is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.training.clip)
        self.optimizer.step()
        self.step += 1

    def _set_rate(self) -> None:
        training = self.settings.training
        level = training.drop_rate_above
        dropped = level is not None and max(self.accuracies, default=0) > level
        self.optimizer.param_groups[0]["lr"] = training.rate / (10 if dropped else 1)

    def _save(self) -> None:
        # Weights first: the resume file must never name a step whose weights are missing.
        weights = safetensors.torch.save(
            self.model.state_dict(), {DESIGN_KEY: self.settings.design}
        )
        write_atomically(checkpoint_path(self.folder, self.step), weights)
        state = {
            f"{index}.{name}": self.optimizer.state[parameter][name]
            for index, parameter in enumerate(self.parameters)
            for name in ADAM_STATE
        }
        state["step"] = torch.tensor(self.step)
        state["accuracies"] = torch.tensor(self.accuracies, dtype=torch.float64)
        write_atomically(self.folder / RESUME_FILE, safetensors.torch.save(state))

    def _restore(self) -> None:
        weights = safetensors.torch.load_file(checkpoint_path(self.folder, self.step))
        self.model.load_state_dict(weights)
        saved = safetensors.torch.load((self.folder / RESUME_FILE).read_bytes())
        state = {
            index: {name: saved[f"{index}.{name}"] for name in ADAM_STATE}
            for index in range(len(self.parameters))
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
