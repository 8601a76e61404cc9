"""Reads the curves that people already have into the one tidy table. Imports no torch."""
