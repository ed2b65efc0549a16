"""Devices, layers and the gradient step: the only TensorFlow in n2v."""
