"""The .n2v file, checkpoints, and the weights of n2v 0.3.x."""
