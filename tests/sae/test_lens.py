import pytest
import sae_lens
import torch

from probekit import ProbekitError
from probekit.stages.samples import read_samples

pytestmark = pytest.mark.usefixtures("no_figures")
SITE = "blocks.1.hook_resid_post"


def save_sae(folder, width=32, **metadata):
    torch.manual_seed(0)
    metadata = sae_lens.saes.sae.SAEMetadata(**{"hook_name": "blocks.2.hook_resid_pre"} | metadata)
    sae = sae_lens.StandardSAE(sae_lens.StandardSAEConfig(width, 24, metadata=metadata))
    sae.save_model(folder)
    return sae, {"kind": "pretrained", "source": str(folder)}


@pytest.mark.parametrize("centred", [False, True])
def test_a_pretrained_sae_gets_the_activations_that_it_was_trained_on(
    tiny_language_model, run_checkpoints, tmp_path, centred
):
    sae, settings = save_sae(
        tmp_path, model_from_pretrained_kwargs={"center_writing_weights": centred}
    )
    result = run_checkpoints(
        tiny_language_model, probes__sparse__sae=settings, probes__sparse__seeds=3
    )
    ((job,),) = next(iter(result._saes.jobs.values())).values()
    x = read_samples(job.samples.entry).train
    codes = sae.encode(x - centred * x.mean(1, keepdim=True))
    assert job.site == "blocks.2.hook_resid_pre"
    torch.testing.assert_close(result.sae("sparse").encode(x), codes)
    assert result.metrics.query("metric == 'l0'")["value"].item() == pytest.approx(
        (codes > 0).sum().item() / len(x)
    )


def test_taking_off_the_mean_is_what_transformer_lens_centring_does(public_model):
    from transformer_lens.model_bridge import TransformerBridge

    import probekit

    public_model(ref := "openai-community/gpt2")
    bridge = TransformerBridge.boot_transformers(ref, device="cpu")
    bridge.enable_compatibility_mode()
    centred = bridge.run_with_cache("A few words here", prepend_bos=False)[1][SITE][0]
    raw = probekit.capture(ref, "A few words here", SITE)
    assert not torch.allclose(raw, centred, atol=0.01)
    torch.testing.assert_close(raw - raw.mean(1, keepdim=True), centred, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("width", "site", "message"),
    [(32, "blocks.0.hook_resid_post", "trained at blocks.2"), (8, SITE, "reads width 8")],
)
def test_a_pretrained_sae_of_another_site_is_refused(
    tiny_language_model, run_checkpoints, tmp_path, width, site, message
):
    with pytest.raises(ProbekitError, match=message):
        run_checkpoints(
            tiny_language_model,
            probes__sparse__sae=save_sae(tmp_path, width)[1],
            probes__sparse__site=site,
        )


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("gated", {"l1_coefficient": 0.1}),
        ("jumprelu", {"l0_coefficient": 0.1}),
        ("batchtopk", {"k": 8}),
    ],
)
def test_saelens_trains_its_other_architectures_the_same_each_time(
    tiny_language_model, run_checkpoints, architecture, options
):
    settings = {
        "kind": "saelens",
        "architecture": architecture,
        "features": 64,
        "steps": 150,
        "rate": 0.01,
        "options": options,
    }
    first, again = (
        run_checkpoints(tiny_language_model, probes__sparse__sae=settings).metrics for _ in range(2)
    )
    assert first.equals(again)
    assert first.query("metric == 'unexplained_variance'")["value"].item() < 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "gate"}, "did you mean gated"),
        ({"architecture": "gated", "options": {"k": 1}}, 'no option "k"'),
    ],
)
def test_wrong_saelens_settings_are_named(tiny_language_model, run_checkpoints, settings, message):
    with pytest.raises(ProbekitError, match=message):
        run_checkpoints(tiny_language_model, probes__sparse__sae={"kind": "saelens"} | settings)
