"""This adapter's own signals, sorted by whether they may be tested.

`fourier` and `circuit` read only the checkpoint at hand. `progress_measures` takes its key
frequencies from the final one, as the paper does, so it explains a run and is never tested.
"""

from functools import partial
from typing import Any

from probekit.errors import at
from probekit.signals import Context, Signal
from probekit.stats.schema import HINDSIGHT_PROBE, SPECTRUM_PROBE

from .architectures import OneLayerTransformer
from .circuit import measure as measure_circuit
from .fourier import OPERATIONS, Circuit, cyclic_order, frequency_norms, gini, key_frequencies
from .settings import GrokkingSettings

STRONGEST = 5


def _circuit(model: Any, keys: list[int]) -> Circuit:
    return Circuit(model.module, model.task, model.examples["all"], keys)


def _current(model: Any, _: Context) -> dict[str, float]:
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


def _spectra(model: Any, _: Context) -> dict[str, float]:
    maps = {"embed": model.module.embedding, "neuron_logit": model.module.neuron_logit_map}
    return {
        f"{name}_norm_{k}": norm
        for name, matrix in maps.items()
        for k, norm in enumerate(frequency_norms(matrix, model.task.modulus).tolist(), start=1)
    }


def _ablations(model: Any, _: Context) -> dict[str, float]:
    circuit = _circuit(model, [])
    return {
        f"ablated_loss_{k}": circuit.loss_without([k]) for k in range(1, circuit.modulus // 2 + 1)
    }


def _key_frequencies(model: Any, _: Context) -> dict[str, float]:
    found = key_frequencies(model.module, model.task.modulus)
    return {f"key_frequency_{place}": k for place, k in enumerate(found, start=1)}


def _progress(final_keys: dict[str, list[int]], model: Any, context: Context) -> dict[str, float]:
    """`final_keys` remembers a last checkpoint's key frequencies, so that it is loaded once."""
    if (last := context.last.weights_hash) not in final_keys:
        with at("the final checkpoint, which progress_measures needs"):
            final: Any = context.run.load(context.last)
        final_keys[last] = key_frequencies(final.module, model.task.modulus)
    circuit = _circuit(model, final_keys[last])
    fits = circuit.trig_variance_explained()
    return {
        "restricted_loss": circuit.restricted_loss(),
        "excluded_loss": circuit.excluded_loss(),
        "single_frequency_neurons": circuit.single_frequency_neurons(),
        "trig_variance_explained": fits.mean().item(),
        "least_trig_variance_explained": fits.min().item(),
    }


def signals_for(settings: GrokkingSettings) -> list[Signal]:
    is_one_layer = settings.architecture.kind == "one_layer"
    of_task = partial(Signal, depends_on="task")
    signals = [of_task("fourier", _current)] if cyclic_order(settings.task) is not None else []
    if is_one_layer and settings.task.operation in OPERATIONS:
        part = partial(of_task, part_of="progress_measures", probe=HINDSIGHT_PROBE)
        signals += [
            part("progress_measures", partial(_progress, {}), depends_on="last_checkpoint"),
            part("key_frequencies", _key_frequencies, last_only=True),
            part("spectra", _spectra, probe=SPECTRUM_PROBE),
            part("ablations", _ablations, probe=SPECTRUM_PROBE, last_only=True),
        ]
    if is_one_layer:
        signals.append(of_task("circuit", lambda m, _: measure_circuit(m.module, m.examples)))
    return signals
