# Forecast induction heads, over 46 tiny language models.
#
# The forecast study again, on a smaller scale, for induction heads: 46 tiny byte-level models.
model:
  adapter: huggingface
  text: {source: python, characters: 1000000}
  context: 48
  training:
    vocabulary: 256
    width: 48
    heads: 2
    mlp_width: 96
    repeat_share: 0.9
    batch_size: 16
    rate: 5e-3
    steps: 1200
    checkpoint_every: 40

study:
  seeds: 40
  configs:
    repeats: {}
    plain-text: {seeds: 6, set: {model.training.repeat_share: 0}} # Easy controls.

signals: [weight_norm, attention_entropy, head_scores]

analysis:
  capability: copying_acc
  threshold: {level: 0.3}

forecast: {test_share: 0.45}
