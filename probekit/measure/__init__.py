"""One run, from its checkpoints to its rows of the table. `measuring.py` has the order."""
