# A small language model forms induction heads.
#
# A two-layer GPT-NeoX learns Python's prose and code, until induction heads form and it starts to
# copy from its context. It saves ordinary Hugging Face checkpoints, which are then probed like
# anyone's. Nothing is downloaded.
model:
  adapter: huggingface
  text: {source: python, characters: 4000000}
  context: 64
  scored_sequences: 32
  training:
    seed: 0
    vocabulary: 512
    layers: 2
    width: 64
    heads: 4
    mlp_width: 128
    # Three sequences in four say one passage over and over. On plain text alone, this model had
    # not begun to copy after 3,000 steps.
    repeat_share: 0.75
    batch_size: 32
    rate: 3e-3
    steps: 2400
    checkpoint_every: 20

analysis:
  capability: copying_acc # Of random tokens that the context has already said once.

signals: all

probes:
  sparse:
    site: blocks.1.hook_resid_post
    samples: 8192
    held_out: 1024
    seeds: 2
    sae: {features: 256, k: 8, steps: 400}
    graphml: true
