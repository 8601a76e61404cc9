model:
  adapter: grokking
  training: {clip: 1, decay: 1, checkpoint_every: 50, evaluate_every: 500}
  stop: {multiple_of: 1500, min_steps: 6000}
probes:
  paper:
    site: blocks.1.hook_resid_post
    inputs: test
    pooling: mean
    samples: 1000
    spread_over: 1881
    held_out: 1000
    checkpoints: {at_least: 30}
    seeds: 8
    sae: {kind: relu}
    graph: {active_above: 0.01, rule: {kind: cosine, threshold: 0.3}}
    controls: [shuffle]
  sparse:
    site: blocks.1.hook_resid_post
    pooling: last
    samples: 8409
    held_out: 1000
    checkpoints: {at_least: 101}
    seeds: 4
    sae: {kind: topk, features: 512, k: 8, steps: 600}
    graphml: true
