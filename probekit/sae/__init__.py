"""Sparse autoencoders: their settings, trainers, saved form and quality."""
