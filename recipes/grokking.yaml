# Kumar and Herlitz's main experiment.
#
# A two-layer transformer groks addition mod 97, and SAE co-activation graphs follow it through
# training.
#
# On their own checkpoints:   --model FOLDER
# In a tenth of the steps:    --set 'model.training={clip: 1, decay: 2, checkpoint_every: 25}'
# At that decay the model forgets its training set before it generalises, which theirs did not.
model:
  adapter: grokking
  task: {modulus: 97, train_share: 0.2, split_seed: 42} # 1,881 training pairs
  architecture: {layers: 2, width: 128, heads: 4, mlp_width: 256}
  training:
    seed: 0
    rate: 1e-3
    decay: 0.1
    drop_rate_above: 0.8
    evaluate_every: 1000
    clip: 1 # The paper states none. Without it, a loss spike can drop the model to chance.
    checkpoint_every: 250 # The one-run test needs over 100. The paper's probe takes every fourth.
  stop: {max_steps: 120000, settled_above: 0.8}

analysis:
  capability: test_acc
  rule: threshold # Both rules are reported; the verdict follows this one.
  threshold: {checkpoints: {at_least: 101}}
  jump: {size: 0.2, tolerance: 0.02, hold: 3, checkpoints: {at_least: 30, max_gap: 1000}}
  max_lag: 5

probes:
  # As in the paper and its authors' run.
  paper:
    site: blocks.1.hook_resid_post
    inputs: test
    pooling: mean
    samples: 1000
    spread_over: 1881
    held_out: 1000
    checkpoints: {at_least: 30, max_gap: 1000} # Every 1,000 steps, unless the run is short.
    seeds: 8
    sae:
      kind: relu
      features: 8192
      l1: 0.01
      biases: true
      init: xavier
      epochs: 100
      batch_size: 256
      rate: 1e-3
      decay: 1e-5
      clip: 1
      patience: 10
    graph:
      active_above: 0.01
      rule: {kind: cosine, threshold: 0.3}
    controls: [shuffle]

  # The default method: TopK, chance-corrected edges, and both controls.
  sparse:
    site: blocks.1.hook_resid_post
    pooling: last
    samples: 8409 # With those held out, all 97² pairs.
    held_out: 1000
    checkpoints: {at_least: 101}
    seeds: 4
    sae: {kind: topk, features: 512, k: 8, steps: 600}
    graphml: true
