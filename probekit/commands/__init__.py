"""The commands besides `run`, each of which is also a Python call."""
