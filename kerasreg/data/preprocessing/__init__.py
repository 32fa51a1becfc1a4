"""Conversion of raw images, table cells and text to model inputs."""
