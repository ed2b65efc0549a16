"""What the 0.3.x API in ``models``, ``internals`` and ``utils`` stands on, and the files of its models."""
