"""SAELens's SAEs as probes: pretrained ones, and its other architectures, which it trains."""

import dataclasses
import functools
import re
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from probekit.errors import ProbekitError, blaming, suggestion
from probekit.store import digest, tensor_digest

from .model import Autoencoder, sae_lens_library
from .settings import Pretrained, SaeLens
from .topk import shuffled_batches

# Centring the weights that write to the residual stream takes each token's mean off these sites.
CENTRED_SITE = re.compile(r"hook_(resid_\w+|attn_out|mlp_out|embed)$")
NORM_BATCHES = 20
# SAELens draws from torch's one global generator, and some of its SAEs keep state between
# `encode` and `decode`.
_ONE_AT_A_TIME = threading.RLock()


@dataclasses.dataclass(frozen=True)
class LensSAE(Autoencoder):
    module: Any
    """The `sae_lens.SAE`."""
    centre: bool = False

    @property
    def features(self) -> int:
        return int(self.module.cfg.d_sae)

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def directions(self) -> Tensor:
        decoder: Tensor = self.module.W_dec.detach()
        return decoder

    def _offset(self, x: Tensor) -> Tensor | float:
        return x.mean(-1, keepdim=True) if self.centre else 0.0

    @torch.no_grad()
    def encode(self, x: Tensor) -> Tensor:
        with _ONE_AT_A_TIME:
            codes: Tensor = self.module.encode(x - self._offset(x))
        return codes

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        x: Tensor = self.module.decode(codes)
        return x

    def reconstruct(self, x: Tensor) -> Tensor:
        with _ONE_AT_A_TIME:
            return self.decode(self.encode(x)) + self._offset(x)

    def to_sae_lens(self) -> Any:
        return self.module

    @property
    def site(self) -> str | None:
        """Where it was trained, if it says."""
        site: str | None = self.module.cfg.metadata.hook_name
        return site

    @functools.cached_property
    def content_hash(self) -> str:
        weights = (tensor.cpu() for tensor in self.module.state_dict().values())
        config = {k: v for k, v in self.module.cfg.to_dict().items() if k != "metadata"}
        return digest(tensor_digest(*weights), config | {"device": None}, self.centre)

    def check_fits(self, site: str, width: int | None) -> None:
        # A module path can't be compared with a name, so only its width is checked.
        names = {_as_input(each) for each in (site, self.site) if each and "hook_" in each}
        if len(names) > 1:
            raise ProbekitError(f"this SAE was trained at {self.site}, not at {site}")
        if width not in (None, self.module.cfg.d_in):
            raise ProbekitError(
                f"this SAE reads width {self.module.cfg.d_in}, but {site} has width {width}"
            )


def _as_input(site: str) -> str:
    """One block's output is the next one's input."""
    return re.sub(r"(\d+)\.hook_resid_post$", lambda m: f"{int(m[1]) + 1}.hook_resid_pre", site)


def load_trained(folder: Path, device: torch.device, centre: bool = False) -> LensSAE:
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        # It warns that the model's weights need processing, which `centre` sees to.
        warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
        return LensSAE(
            sae_lens_library().SAE.load_from_disk(folder, str(device), "float32").eval(), centre
        )


def load_pretrained(settings: Pretrained, device: torch.device) -> LensSAE:
    folder = Path(settings.source).expanduser()
    with blaming(f'can\'t load the SAE "{settings.source}"'):
        if folder.is_dir():
            module = load_trained(folder / (settings.id or ""), device).module
        elif settings.id is None:
            raise ProbekitError(f'no folder "{folder}"; for a SAELens release, give its `id` too')
        else:
            module = sae_lens_library().SAE.from_pretrained(
                settings.source, settings.id, str(device)
            )
    metadata = module.cfg.metadata
    if "transcoder" in module.cfg.architecture() or metadata.hook_name_out:
        raise ProbekitError("this is a transcoder; a probe needs an SAE")
    if module.cfg.normalize_activations == "expected_average_only_in":
        raise ProbekitError("this SAE needs its inputs scaled, and doesn't say by how much")
    centre = settings.centre
    if centre is None:
        processing = metadata.model_from_pretrained_kwargs or {}
        centre = bool(
            processing.get("center_writing_weights")
            and CENTRED_SITE.search(metadata.hook_name or "hook_resid_post")
        )
    return LensSAE(module.eval(), centre)


def training_config(settings: SaeLens, width: int, device: torch.device) -> Any:
    known = sae_lens_library().registry.SAE_TRAINING_CLASS_REGISTRY
    if settings.architecture not in known:
        hint = suggestion(settings.architecture, known)
        raise ProbekitError(f'SAELens trains no "{settings.architecture}"; {hint}')
    kind = known[settings.architecture][1]
    fixed = {"d_in": width, "d_sae": settings.features, "device": str(device)}
    free = {field.name for field in dataclasses.fields(kind)} - fixed.keys()
    for key in settings.options.keys() - free:
        raise ProbekitError(f'no option "{key}"; {suggestion(key, sorted(free))}')
    with blaming("SAELens refuses these options"):
        return kind(
            **{"normalize_activations": "expected_average_only_in"} | settings.options | fixed
        )


def train_into(
    folder: Path,
    x: Tensor,
    settings: SaeLens,
    seed: int,
    device: torch.device,
    on_steps: Callable[[int], None],
) -> None:
    library, generator = sae_lens_library(), torch.Generator().manual_seed(seed)
    config, size = training_config(settings, x.shape[1], device), min(settings.batch_size, len(x))
    batches = (x[rows].to(device) for rows in shuffled_batches(x, size, generator))
    schedule = library.config.SAETrainerConfig(
        settings.steps * size, size, settings.rate, settings.rate / 10, device=str(device)
    )
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        with blaming("SAELens can't train this SAE"):
            sae = library.TrainingSAE.from_dict(config.to_dict())
            trainer = library.SAETrainer(schedule, sae, batches)
            # The loop of `trainer.fit`, less its own progress bar.
            scale = None
            if config.normalize_activations == "expected_average_only_in":
                norms = torch.cat([next(batches).norm(dim=1) for _ in range(NORM_BATCHES)])
                scale = x.shape[1] ** 0.5 / norms.mean().item()
                trainer.activation_scaler.scaling_factor = scale
            for _ in range(settings.steps):
                trainer.maybe_reset_sparsity()
                trainer.step(next(batches))
                trainer.n_training_steps += 1
                on_steps(1)
            if scale is not None:
                sae.fold_activation_norm_scaling_factor(scale)
    if not all(weight.isfinite().all() for weight in sae.parameters()):
        raise ProbekitError("the SAE's training diverged; lower its rate")
    sae.save_inference_model(folder)
