"""TopK SAEs trained by sparsify's own trainer."""

import contextlib
import io
import tempfile

import datasets
import torch
import transformers

with contextlib.redirect_stdout(io.StringIO()):
    from sparsify import SaeConfig, TrainConfig, Trainer

SEQUENCE = 64


class Table(transformers.PreTrainedModel):
    """sparsify reads only from a model. This one looks activations up, and costs it nothing."""

    def __init__(self, x):
        super().__init__(transformers.PreTrainedConfig())
        self.rows = torch.nn.Embedding.from_pretrained(x)

    def forward(self, input_ids):
        return self.rows(input_ids)


def sparsify(x, features, k, steps, batch_size, rate):
    """With Adam at `rate`; or with none, by its default optimizer at its default rate."""
    rows = torch.randint(len(x), (steps * batch_size // SEQUENCE, SEQUENCE))
    data = datasets.Dataset.from_dict({"input_ids": rows.numpy()}).with_format("torch")
    precision, silence = torch.get_float32_matmul_precision(), io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(silence),
        contextlib.redirect_stderr(silence),
    ):
        config = TrainConfig(
            SaeConfig(num_latents=features, k=k),
            batch_size=batch_size // SEQUENCE,
            hookpoints=["rows"],
            optimizer="adam" if rate else "signum",
            lr=rate,
            lr_warmup_steps=int(0.03 * steps),
            log_to_wandb=False,
            save_dir=folder,
        )
        trainer = Trainer(config, data, Table(x))
        trainer.save = lambda: None
        trainer.fit()
    torch.set_float32_matmul_precision(precision)
    if not rate:
        # Its schedule-free optimizer keeps the averaged weights aside until it is told this.
        trainer.optimizers[0].eval()
    return trainer.saes["rows"].requires_grad_(False)
