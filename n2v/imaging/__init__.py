"""An image in memory or on disk, as the rest of n2v sees it: its axes, its metadata, and its frames in time."""
