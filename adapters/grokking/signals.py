"""This adapter's own signals, sorted by whether they may be tested.

`fourier` and `circuit` read only the checkpoint at hand. `progress_measures` takes its key
frequencies from the final one, as the paper does, so it explains a run and is never tested.
"""

from collections.abc import Callable
from typing import Any

from probekit.adapter import OwnSignal
from probekit.stats.schema import HINDSIGHT_PROBE, SPECTRUM_PROBE

from .architectures import OneLayerTransformer
from .circuit import measure as measure_circuit
from .fourier import OPERATIONS, Circuit, cyclic_order, frequency_norms, gini, key_frequencies
from .settings import GrokkingSettings

VERSION = 1
STRONGEST = 5


def names_for(settings: GrokkingSettings) -> list[str]:
    operation, is_one_layer = settings.task.operation, settings.architecture.kind == "one_layer"
    offered = {
        "fourier": cyclic_order(settings.task) is not None,
        "progress_measures": is_one_layer and operation in OPERATIONS,
        "circuit": is_one_layer,
    }
    return [name for name, fits in offered.items() if fits]


def _circuit(model: Any, keys: list[int]) -> Circuit:
    return Circuit(model.module, model.task, model.examples["all"], keys)


def _current(model: Any) -> dict[str, float]:
    module, order = model.module, cyclic_order(model.task)
    assert order is not None
    found = {"embed_gini": gini(frequency_norms(module.embedding[order], len(order)))}
    if not isinstance(module, OneLayerTransformer):
        return found
    norms = frequency_norms(module.neuron_logit_map[order], len(order))
    found["neuron_logit_gini"] = gini(norms)
    if model.task.operation not in OPERATIONS:
        return found
    # Early on, all frequencies pass the paper's bar, so the strongest few stand in for the keys.
    strongest = norms.argsort(descending=True)[: max(1, min(STRONGEST, len(norms) // 4))]
    seen = _circuit(model, (strongest + 1).tolist())
    return found | {
        "current_restricted_loss": seen.restricted_loss(),
        "current_excluded_loss": seen.excluded_loss(),
    }


def _spectra(model: Any) -> dict[str, float]:
    maps = {"embed": model.module.embedding, "neuron_logit": model.module.neuron_logit_map}
    return {
        f"{name}_norm_{k}": norm
        for name, matrix in maps.items()
        for k, norm in enumerate(frequency_norms(matrix, model.task.modulus).tolist(), start=1)
    }


def _ablations(model: Any) -> dict[str, float]:
    circuit = _circuit(model, [])
    return {
        f"ablated_loss_{k}": circuit.loss_without([k]) for k in range(1, circuit.modulus // 2 + 1)
    }


def own_signals(name: str, final: Callable[[], Any], final_hash: str) -> list[OwnSignal]:
    """`final` loads the last checkpoint."""
    if name == "fourier":
        return [OwnSignal(_current, (name, VERSION))]
    if name == "circuit":
        return [
            OwnSignal(lambda model: measure_circuit(model.module, model.examples), (name, VERSION))
        ]
    keys: list[int] = []

    def hindsight(model: Any) -> dict[str, float]:
        if not keys:
            keys.extend(key_frequencies(final().module, model.task.modulus))
        circuit = _circuit(model, keys)
        fits = circuit.trig_variance_explained()
        return {
            "restricted_loss": circuit.restricted_loss(),
            "excluded_loss": circuit.excluded_loss(),
            "single_frequency_neurons": circuit.single_frequency_neurons(),
            "trig_variance_explained": fits.mean().item(),
            "least_trig_variance_explained": fits.min().item(),
        }

    def final_keys(model: Any) -> dict[str, float]:
        found = key_frequencies(model.module, model.task.modulus)
        return {f"key_frequency_{place}": k for place, k in enumerate(found, start=1)}

    return [
        OwnSignal(hindsight, (name, VERSION, final_hash), HINDSIGHT_PROBE),
        OwnSignal(final_keys, ("key_frequencies", VERSION), HINDSIGHT_PROBE, last_only=True),
        OwnSignal(_spectra, ("spectra", VERSION), SPECTRUM_PROBE),
        OwnSignal(_ablations, ("ablations", VERSION), SPECTRUM_PROBE, last_only=True),
    ]
