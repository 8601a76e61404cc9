"""Where work runs, and whether it must. Nothing here knows what a stage computes."""
