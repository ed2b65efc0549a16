"""Data handling of the 0.3.x API."""
