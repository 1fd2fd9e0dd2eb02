"""Circuits as layers of a neural network. Only `torch` and `tensorflow` need a framework."""
