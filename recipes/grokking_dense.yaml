# Every signal on one long grokking run.
#
# Kumar and Herlitz's model and training, with gradients clipped, followed closely enough for the
# one-run test: every signal, at over a hundred checkpoints. It stays on its plateau, with the
# training set memorised, for about 30,000 steps.
#
# On their own 30 checkpoints:   --model FOLDER --set model.checkpoints=all
model:
  adapter: grokking
  training: {clip: 1, checkpoint_every: 100}
  checkpoints: {every: 3}

signals: all

probes:
  sparse:
    site: blocks.1.hook_resid_post
    pooling: last
    samples: 8409 # With those held out, all 97² pairs.
    held_out: 1000
    seeds: 2
    sae: {features: 512, k: 8, steps: 600}
