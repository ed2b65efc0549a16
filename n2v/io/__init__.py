"""Lazy images with named axes, and the files that hold them. No TensorFlow."""
