"""Penalties, constraints and averages of the weights."""
