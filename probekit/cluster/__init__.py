"""Runs functions on a Ray cluster whose nodes share the store. It knows nothing of the stages."""
