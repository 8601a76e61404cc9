# A small model groks, in about a minute.
#
# A small transformer learns addition mod 47. It memorises the training pairs, sits on a plateau,
# and then groks. The default probe follows its last position throughout. Nothing is downloaded.
model:
  adapter: grokking
  task: {modulus: 47, train_share: 0.24}
  architecture: {layers: 1, width: 64, heads: 4, mlp_width: 128}
  training:
    seed: 0
    rate: 3e-3
    decay: 1
    betas: [0.9, 0.98]
    clip: 1
    drop_rate_above: 0.95
    evaluate_every: 100
    checkpoint_every: 100
  stop: {max_steps: 6000, settled_above: 0.9, settled_share: 0.2}

probes:
  sparse:
    site: blocks.0.hook_resid_post
    pooling: last
    samples: 1909 # With those held out, all 47² pairs.
    held_out: 300
    seeds: 3
    sae: {features: 256, k: 8, steps: 400}
    graphml: true
