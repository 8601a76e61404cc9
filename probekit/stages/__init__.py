"""The stages of a run. `pipeline.py` calls them in order.

Each does only what the store lacks, and doesn't know where it runs.
"""
