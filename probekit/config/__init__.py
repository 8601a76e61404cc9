"""Reads and validates recipes. Nothing here imports torch, so errors come at once."""
