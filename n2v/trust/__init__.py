"""Whether to trust a result: the verdict and the report. No TensorFlow."""
