"""Pixels that were not measured, and the detector's flaws: finding them, and keeping them from the network."""
