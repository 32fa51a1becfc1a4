"""Checkpoints: loading, prediction and export."""
