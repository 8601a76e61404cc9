# Your own checkpoints, from a Hub id or a folder.
#
#   probekit run checkpoints --model REF
#
# REF is a Hub id, whose revisions are the series, or a folder of checkpoints. Start with --dry-run.
model:
  checkpoints: all # Or {count: 30, spacing: log}, {every: 4} or {first: 1000, last: 20000}.

probes:
  # The residual stream halfway up. `site: blocks.*.hook_resid_post` sweeps all layers.
  sparse:
    samples: 16384
    held_out: 2048
    shrink_to_fit: true
    seeds: 2
    sae: {features: 1024, k: 16, steps: 500}
