"""Techniques that learn from unlabeled data."""
