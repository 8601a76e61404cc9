# Kumar and Herlitz's graph of Pythia-410M.
#
# Kumar and Herlitz's baseline (their appendix A): the co-activation graph of Pythia-410M's final
# checkpoint. There is one checkpoint, so emergence can't be judged.
#
# The paper names no text. This reads the prose and code that ship with Python, and records their
# hash. For your own, give a file, a folder or a Hub dataset:   --set model.text.source=notes.txt
model:
  adapter: huggingface
  ref: EleutherAI/pythia-410m
  revision: main
  text: {source: python}
  context: 128

probes:
  # As in the paper. Our choices, where it is silent, are marked.
  paper:
    site: blocks.20.hook_resid_post # ours, for "layer 20"
    pooling: token
    drop_sinks: false
    samples: 2048 # ours
    held_out: 1024
    seeds: 1
    sae:
      kind: relu
      features: 8192
      l1: 0.01
      biases: false
      init: torch # ours
      epochs: 800
      batch_size: 1024
      rate: 1e-3
      decay: 1e-5
      clip: null
      patience: null
    graph:
      active_above: 0.01
      most_varying: 1024 # ours, for "a subset of 1,024"
      rule: {kind: jaccard, threshold: 0.01}
      drop_isolated: false
      communities: 10
    controls: [shuffle]
    graphml: true

  # The default method: TopK, chance-corrected edges, both controls, and no attention sinks.
  sparse:
    site: blocks.20.hook_resid_post
    samples: 49152
    held_out: 4096
    seeds: 3
    sae: {kind: topk, features: 2048, k: 32, steps: 800, batch_size: 512}
    graph: {communities: 10}
    graphml: true
