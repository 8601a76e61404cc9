# Every signal on 80 cheap grokking runs.
#
# Does anything lead grokking from run to run? Eighty cheap runs of one configuration, which differ
# in their initial weights and their split. Some never emerge, and are kept as censored.
model:
  adapter: grokking
  task: {modulus: 37, train_share: 0.38}
  architecture: {kind: one_layer, width: 64, heads: 4, mlp_width: 128}
  training:
    rate: 3e-3
    decay: 3
    betas: [0.9, 0.98]
    warm_up: 10
    drop_rate_above: null
    evaluate_every: 100
    checkpoint_every: 100
  stop: {max_steps: 6000, settled_above: 0.9, settled_share: 0.15}

study:
  seeds: 80
  seed_keys: [model.training.seed, model.task.split_seed]
  # For several configurations, add:   grid: {model.training.decay: [2, 3]}

signals: [weight_norm, attention_entropy, fourier, effective_rank, cka, graph_spectrum, task_graph,
  graph_distance, turnover, rates]

probes:
  sparse:
    site: blocks.0.hook_resid_post
    samples: 1169 # With those held out, all 37² pairs.
    held_out: 200
    checkpoints: {every: 2}
    seeds: 2
    sae: {features: 256, k: 8, steps: 200}
