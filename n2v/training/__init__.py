"""Planning a run, the one training loop, and its callbacks."""
