# Forecast grokking, over 534 cheap runs.
#
# Can a run's internals say, during the plateau, whether and when it will grok? This trains 534 cheap
# runs, fits a forecaster on some seeds of each configuration, and scores it once on the others.
model:
  adapter: grokking
  task: {modulus: 31}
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
  seeds: 72
  seed_keys: [model.training.seed, model.task.split_seed]
  configs:
    # In each of these, some seeds emerge within the budget and others don't: the hard controls.
    add-31-45: {set: {model.task.train_share: 0.45}}
    add-31-40: {set: {model.task.train_share: 0.40}}
    add-37-38: {set: {model.task: {modulus: 37, train_share: 0.38}}}
    sub-31-50: {set: {model.task: {operation: subtraction, modulus: 31, train_share: 0.5}}}
    sub-31-55:
      set:
        model.task: {operation: subtraction, modulus: 31, train_share: 0.55}
        model.training.decay: 2
    mul-37-40: {set: {model.task: {operation: multiplication, modulus: 37, train_share: 0.4}}}
    div-31-55:
      set:
        model.task: {operation: division, modulus: 31, train_share: 0.55}
        model.training.decay: 2
    # The easy controls, which their configuration gives away.
    no-decay: {seeds: 15, set: {model.task.train_share: 0.4, model.training.decay: 0}}
    random-labels: {seeds: 15, set: {model.task.train_share: 0.4, model.task.random_labels: true}}

signals: [weight_norm, attention_entropy, fourier, circuit]

analysis:
  capability: test_acc
  threshold: {level: 0.75}

forecast:
  test_share: 0.45 # The last 32 seeds of each configuration.
  hold_out:
    a configuration: [add-31-40]
    another configuration: [sub-31-55]
    multiplication: [mul-37-40]
    division: [div-31-55]
