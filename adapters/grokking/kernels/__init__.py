"""Training steps written by hand for the CPU. The plain path is autograd, in `trainer.py`."""
