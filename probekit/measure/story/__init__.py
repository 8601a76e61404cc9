"""A probe's graph through training, as plain data for the page."""
