"""Patch sampling, masking and batches, for 2D and 3D alike. No TensorFlow."""
