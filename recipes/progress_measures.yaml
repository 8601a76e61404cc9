# Nanda et al.'s progress measures.
#
# Nanda et al.: a one-layer transformer groks addition mod 113, and Fourier measures show the circuit
# forming while test accuracy is still flat.
#
# On their own model:   --model FILE --set model.task.split_seed=1
model:
  adapter: grokking
  task: {modulus: 113, train_share: 0.3, shuffle: python, split_seed: 0}
  architecture: {kind: one_layer, width: 128, heads: 4, mlp_width: 512}
  training:
    seed: 0
    rate: 1e-3
    decay: 1
    betas: [0.9, 0.98]
    warm_up: 10
    drop_rate_above: null
    evaluate_every: 200
    checkpoint_every: 200
  stop: {max_steps: 40000, settled_above: 0.99, settled_share: 0.3}

# `progress_measures` reads its key frequencies from the final checkpoint, so it is never tested.
# `fourier` reads them from the checkpoint at hand.
signals: [weight_norm, attention_entropy, fourier, progress_measures]
