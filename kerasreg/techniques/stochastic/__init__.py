"""Noise on activations, connections and weights."""
