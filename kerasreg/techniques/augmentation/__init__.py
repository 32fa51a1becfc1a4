"""Transforms of the training inputs and targets."""
