"""Axes, the lazy Image, readers and writers. No TensorFlow."""
