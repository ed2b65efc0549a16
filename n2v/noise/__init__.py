"""Measuring noise, choosing the footprint, and judging a result. No TensorFlow."""
